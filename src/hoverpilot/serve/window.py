"""A window that shows a server's flight and acts as its transmitter.

A child process renders, so that rendering never delays a response. For each frame it sends a
`UserInput` and receives a `FrameData`.
"""

import _thread
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Self

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import BOUNDARY_RADIUS_M
from hoverpilot.rflink.frames import ChannelMapper
from hoverpilot.rflink.options import LinkOptions
from hoverpilot.serve.options import ServeOptions
from hoverpilot.serve.server import Server
from hoverpilot.serve.window_messages import FrameData, UserInput
from hoverpilot.sim.options import SimOptions
from hoverpilot.sim.twin import Twin
from hoverpilot.support.processes import PipeConnection, spawn_process
from hoverpilot.support.signals import ignore_stop_signals
from hoverpilot.task.modes import ControlModeName

STARTUP_TIMEOUT_S = 30.0
SHUTDOWN_TIMEOUT_S = 1.0

_MIN_ELAPSED_S = 1e-3


class Window:
    """Shows the flight of `server` inside a `with` block.

    If the user closes the window, `KeyboardInterrupt` is raised in the main thread.
    """

    def __init__(self, server: Server) -> None:
        if not find_spec("pygame"):
            raise HoverpilotError("--window needs pygame-ce; install hoverpilot[window].")
        self.server = server
        self.caption = ""
        """Text to show in the large font."""
        self._frame_count = 0
        self._open_time = 0.0
        self._last_frame_time = 0.0
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._exchange_messages, name="window", daemon=True)

    def __enter__(self) -> Self:
        self._process, self._frame_pipe, self._input_pipe = spawn_process(_run_display_process)
        startup_error = "the display process did not start"
        try:
            with suppress(EOFError):
                if self._input_pipe.poll(STARTUP_TIMEOUT_S):
                    startup_error = self._input_pipe.recv()
        finally:
            if startup_error:
                self._process.kill()
        if startup_error:
            raise HoverpilotError(f"Cannot open a window: {startup_error}; run this on a desktop.")
        self._open_time = time.perf_counter()
        self._thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop_event.set()
        self._process.join(SHUTDOWN_TIMEOUT_S)
        self._process.kill()
        self._thread.join()

    def get_link_options(self) -> LinkOptions:
        """Return a client's options for the server, including its channel map."""
        return self.server.link(
            **self.server.session.simulation.options.get_channel_map().model_dump()
        )

    @property
    def frames_per_s(self) -> float:
        """The mean frame rate since the window opened."""
        elapsed_s = max(self._last_frame_time - self._open_time, _MIN_ELAPSED_S)
        return round(self._frame_count / elapsed_s, 1)

    def _exchange_messages(self) -> None:
        """Apply each `UserInput` to the server and send back a `FrameData`, until closed."""
        simulation = self.server.session.simulation
        radio = ChannelMapper(simulation.options.get_channel_map())
        with suppress(EOFError, OSError), self._frame_pipe, self._input_pipe:
            while not self._stop_event.is_set():
                user_input: UserInput = self._input_pipe.recv()
                self.server.change(transmitter=radio.encode_channels(user_input.controls))
                if user_input.is_reset_requested:
                    self.server.press_space_bar()
                frame_data = FrameData(
                    flight_index=simulation.reset_count,
                    applied_controls=simulation.controls[:, 0].copy(),
                    state=self.server.state,
                    time_s=simulation.time_s,
                    arena_radius_m=0.0 if simulation.is_open_field else BOUNDARY_RADIUS_M,
                    caption=self.caption,
                )
                self._frame_pipe.send(frame_data)
                self._frame_count += 1
                self._last_frame_time = time.perf_counter()
        if not self._stop_event.is_set():
            _thread.interrupt_main()


@contextmanager
def open_simulator_window(
    options: SimOptions, control_mode: ControlModeName, twin: Twin | None
) -> Iterator[Window]:
    """Serve the built-in aircraft of `options` on a free port, and yield its open window.

    `twin` is the aircraft to use if `options` names no airframe file.
    """
    overrides = options.model_dump(
        include={*SimOptions.model_fields, "seed", "speed"}, exclude_none=True
    )
    serve_options = ServeOptions.parse(overrides | {"port": 0, "control_mode": control_mode})
    scenario = serve_options.build_scenario("calm", serve_options.load_twin() or twin)
    with Server(serve_options, scenario) as server, Window(server) as window:
        yield window


def _run_display_process(frame_pipe: PipeConnection, input_pipe: PipeConnection) -> None:
    """The child's entry point. SDL's environment must be set before pygame is imported."""
    ignore_stop_signals()
    os.environ.update(PYGAME_HIDE_SUPPORT_PROMPT="1", SDL_JOYSTICK_ALLOW_BACKGROUND_EVENTS="1")
    from hoverpilot.serve.display import run_display

    run_display(frame_pipe, input_pipe)
