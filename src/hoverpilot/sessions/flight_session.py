"""A continuous flight of one aircraft, which restarts after each crash or interruption."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

from hoverpilot.control.autopilot import Autopilot
from hoverpilot.envs.live import LiveCore
from hoverpilot.envs.protocol import Terminations
from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.flight.state import STEP_S, Floats, Mask, State
from hoverpilot.pilot.control_loop import Callback, ControlLoop
from hoverpilot.pilot.episodes import get_interruption_reason
from hoverpilot.pilot.options import SessionOptions
from hoverpilot.pilot.policies import Policy
from hoverpilot.sessions.event_log import EventLog, open_logged_flight
from hoverpilot.sessions.flight_setup import describe_aircraft
from hoverpilot.sessions.status_panel import PanelRows, show_panel
from hoverpilot.support.signals import begin_shutdown
from hoverpilot.task.rows import IS_FAILURE, Termination

if TYPE_CHECKING:
    from hoverpilot.serve.window import Window

EPISODE_DURATION_S = 60
"""The task's time limit. The flight continues across it."""
MAX_PACING_BACKLOG_S = 0.1
"""After a stall, such as a compilation, pacing makes up at most this much wall time."""


class RealTimePacer(Callback):
    """Sleeps after each step, so that the simulation runs at `real_time_factor` times real time."""

    def __init__(self, real_time_factor: float) -> None:
        self._step_period_s = STEP_S / real_time_factor
        self._deadline_s = 0.0

    def after_step(self, loop: ControlLoop, terminations: Terminations) -> Terminations:
        now_s = time.perf_counter()
        self._deadline_s = max(self._deadline_s + self._step_period_s, now_s - MAX_PACING_BACKLOG_S)
        time.sleep(max(self._deadline_s - now_s, 0))
        return terminations


class FlightSession(Callback):
    """Runs a control loop of one aircraft, and tracks its time, faults and active channels.

    Attributes:
        autopilot: The autopilot of the loop's environment, if it has one.
        link: The plant of a real-time backend, or None for the built-in simulator.
        active_channels: The task's channels, except those whose axis the trainer locks.
        channels_known: Whether the detection of `active_channels` has finished.
        elapsed_s: The physics time of all steps so far.
        is_finished: Set it to end the session after the current step.
    """

    def __init__(
        self,
        control_loop: ControlLoop,
        options: SessionOptions,
        event_log: EventLog,
        window: Window | None = None,
    ) -> None:
        self.control_loop = control_loop
        self.core = control_loop.core
        self.options = options
        self.event_log = event_log
        self.window = window
        self.autopilot: Autopilot | None = getattr(control_loop.env, "autopilot", None)
        live_core = self.core if isinstance(self.core, LiveCore) else None
        self.link = live_core.link if live_core else None
        # Only an autopilot can adapt to locked channels, so the monitor is unused without one.
        self._channel_monitor = live_core.channel_monitor if live_core and self.autopilot else None
        self.active_channels: tuple[Channel, ...] = self.core.task.mode.channels
        self.channels_known = not (self.link and self.autopilot)
        self.elapsed_s = 0.0
        self.crash_count = 0
        self.interruption_count = 0
        self.is_finished = False
        self._was_recovering = False
        self._deferred_setpoint: Floats | None = None
        """A resumed flight's setpoint, while a recovery from the interruption overwrites it."""
        self.core.plant.is_continuous = True
        self.core.set_command()
        if self._channel_monitor:
            self._channel_monitor.tolerates_locked_channels = True

    @property
    def is_recovering(self) -> bool:
        """Whether an autopilot is performing an upset recovery or a take-off."""
        return bool(self.autopilot and self.autopilot.get_status().is_recovering[0])

    def run(self, callbacks: Sequence[Callback], get_panel_rows: Callable[[], PanelRows]) -> None:
        """Fly until Ctrl-C, `options.duration_s` or `is_finished`. Call it once.

        `callbacks` are added to the control loop, nested inside the session's own.
        `get_panel_rows` provides the status panel, and is called from another thread.
        """
        loop = self.control_loop
        if self.options.real_time_factor and not self.link:
            loop.add_callbacks(RealTimePacer(self.options.real_time_factor))
        loop.add_callbacks(self, *callbacks)
        with suppress(KeyboardInterrupt), ExitStack() as cleanup:
            cleanup.enter_context(show_panel(get_panel_rows))
            cleanup.callback(begin_shutdown)
            while not self.is_finished:
                loop.reset()
                loop.run_until(lambda: self.is_finished or loop.terminations[0])
                self._record_termination(int(loop.terminations[0]))

    def _record_termination(self, termination: int) -> None:
        if IS_FAILURE[termination]:
            self.crash_count += 1
            self.log_message("Crashed.", fault=True)
            self.check_channels()
        elif termination == Termination.interrupted:
            self.interruption_count += 1
            self.log_message(f"Starting again, because {get_interruption_reason(self.core)}.")

    def log_message(self, message: str, fault: bool = False) -> None:
        """Log `message` with the elapsed time. A `fault` is also saved in the run's record."""
        self.event_log.log_message(f"{self.elapsed_s:6.1f} s  {message}", fault)

    def check_channels(self) -> None:
        """Raise `HoverpilotError` if the recent steps show that channels are swapped."""
        if self._channel_monitor:
            self._channel_monitor.stop_if_swapped()

    def after_reset(self, loop: ControlLoop, reset_mask: Mask) -> None:
        """Give a resumed flight its previous heading reference and setpoint."""
        if self.autopilot and self.core.resumed:
            self.autopilot.set_reference_heading(self.core.features.reference_heading)
            if self.is_recovering and not self._was_recovering:
                self._deferred_setpoint = self.core.resume_command
        elif reset_mask[0]:
            self._deferred_setpoint = None

    def before_step(self, loop: ControlLoop) -> None:
        """Restore a deferred setpoint once the recovery has ended."""
        self._was_recovering = self.is_recovering
        if self._deferred_setpoint is not None and not self._was_recovering:
            self.core.command[:] = self._deferred_setpoint
            self._deferred_setpoint = None

    def after_step(self, loop: ControlLoop, terminations: Terminations) -> Terminations:
        """Advance `elapsed_s`, update the active channels, and apply the duration limit."""
        self.elapsed_s += self.core.plant.state.item(State.dt) or STEP_S
        if self._channel_monitor and self.autopilot:
            self.channels_known = not self._channel_monitor.is_checking
            self._update_active_channels(self.autopilot, self._channel_monitor.locked_channels)
        duration_s = self.options.duration_s
        if duration_s and self.elapsed_s + STEP_S / 2 > duration_s:
            self.is_finished = True
        return terminations

    def _update_active_channels(
        self, autopilot: Autopilot, locked_channels: Sequence[Channel]
    ) -> None:
        """Make `autopilot` hold a constant control on each of `locked_channels`."""
        task = self.core.task
        active_channels = tuple(name for name in task.mode.channels if name not in locked_channels)
        if active_channels == self.active_channels:
            return
        self.active_channels = active_channels
        autopilot.set_active_channels(active_channels)
        fixed_controls = np.array(task.get_initial_controls())
        fixed_controls[CHANNELS.index("aileron")] = 0
        for channel, control in zip(CHANNELS, fixed_controls, strict=True):
            if channel not in active_channels:
                autopilot.set_hover_trim(channel, control)
        message = f"Flying the {', '.join(active_channels)}"
        if locked_channels:
            message += f"; the trainer holds the {', '.join(locked_channels)}"
        self.log_message(f"{message}.")


@contextmanager
def open_flight_session(
    policy: Policy,
    options: SessionOptions,
    run_label: str,
    metadata: Mapping[str, object],
    log_message: Callable[[str], object],
) -> Iterator[FlightSession]:
    """Yield a session that flies `policy`; see `open_logged_flight` for the other parameters.

    A policy that can recover starts from any state, with no boundary and no minimum height.
    With `options.window`, the session flies over a link to the window's own server.
    """
    overrides: dict[str, object] = {"episode_s": EPISODE_DURATION_S, "noise": {}}
    if policy.can_recover:
        overrides |= {"anywhere": True, "arena_radius_m": 0, "endings": {"too_low": False}}
    with ExitStack() as resources:
        window = None
        if options.window:
            from hoverpilot.serve.window import open_simulator_window  # slow to import

            window = resources.enter_context(
                open_simulator_window(options, policy.task.control_mode, policy.twin)
            )
            metadata = {**metadata, "aircraft": describe_aircraft(policy, options)}
            flight_settings = options.model_dump(include={"duration_s", "elevator_fixed_throttle"})
            options = SessionOptions(**window.get_link_options().model_dump() | flight_settings)
        control_loop, event_log = resources.enter_context(
            open_logged_flight(policy, options, run_label, metadata, log_message, **overrides)
        )
        yield FlightSession(control_loop, options, event_log, window)
