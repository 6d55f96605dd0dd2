"""The RealFlight Link server's thread, and its methods for injecting faults."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, Self

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import START_HEIGHT_M, FlightState, State
from hoverpilot.rflink.options import LinkOptions
from hoverpilot.serve.listener import Request, RequestListener
from hoverpilot.serve.options import FaultOptions, ServeOptions
from hoverpilot.serve.session import Session
from hoverpilot.serve.simulation import ServedPlant, Simulation
from hoverpilot.sim.conditions import Scenario

HOST = "127.0.0.1"

_POLL_INTERVAL_S = 0.02
_LIVENESS_CHECK_INTERVAL_S = 0.1
_SEGMENT_INTERVAL_S = 0.001
_MIN_SLEEP_S = 1e-9


class Server:
    """Listens from construction, and handles requests on a thread inside a `with` block.

    Args:
        options: The port, the aircraft, the timing and the faults.
        scenario: Overrides the scenario that `options` describes.
        lockstep: Advance by exactly `STEP_S` per exchange instead of in real time, for tests.
        plant: Overrides the aircraft that `options` and `scenario` describe.
    """

    def __init__(
        self,
        options: ServeOptions,
        scenario: Scenario | None = None,
        lockstep: bool = False,
        plant: ServedPlant | None = None,
    ) -> None:
        self.session = Session(Simulation(options, scenario, plant), lockstep)
        try:
            self._listener = RequestListener(HOST, options.port)
        except OSError as error:
            raise HoverpilotError(
                f"Cannot listen on port {options.port}, which RealFlight or another server may "
                "be using; choose another --port, or 0 for any free port."
            ) from error
        self.port = self._listener.port
        self._session_lock = threading.Lock()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._serve_requests, name="serve", daemon=True)
        self._outage_end_time = 0.0
        self._last_stall_time = time.perf_counter()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.stop()

    def wait_until_interrupted(self) -> None:
        """Block until `KeyboardInterrupt`, or raise `HoverpilotError` if the thread exits.

        Requests are not handled on the calling thread, where an interrupt could leak the lock.
        """
        while self._thread.is_alive():
            time.sleep(_LIVENESS_CHECK_INTERVAL_S)
        raise HoverpilotError("The server has stopped; start it again.")

    def stop(self) -> None:
        """Stop the thread, and close the sockets."""
        self._stop_event.set()
        self._thread.join()

    def link(self, **overrides: Any) -> LinkOptions:
        """Return a client's options for this server; `overrides` are other `LinkOptions` fields."""
        return LinkOptions(host=HOST, port=self.port, **overrides)

    @property
    def injected(self) -> bool:
        """Whether a client's controller is injected."""
        return self.session.is_injected

    @property
    def state(self) -> FlightState:
        """A copy of the true flight state, relative to the trainer's centre."""
        with self._lock_session() as session:
            return session.simulation.plant.state.copy()

    def summary(self) -> dict[str, float]:
        """Return the counters and the true position, as `serve` prints them on exit."""
        with self._lock_session() as session:
            simulation = session.simulation
            state = simulation.plant.state[:, 0].tolist()
            return {
                "exchanges": session.exchange_count,
                "injections": session.injection_count,
                "crashes": simulation.crash_count,
                "repositions": simulation.reset_count,
                "longest_gap_ms": round(1000 * session.max_exchange_interval_s, 1),
                "north_m": round(state[State.north], 3),
                "east_m": round(state[State.east], 3),
                "height_m": round(state[State.height], 3),
            }

    def change(self, **fault_options: Any) -> None:
        """Set fields of `FaultOptions`."""
        with self._lock_session() as session:
            overrides = FaultOptions.parse(fault_options).get_explicit_values()
            session.simulation.options = session.simulation.options.model_copy(update=overrides)

    def pause(self, paused: bool = True) -> None:
        """Pause or resume the physics. Exchanges still succeed, as with RealFlight's menu open."""
        with self._lock_session() as session:
            session.is_paused = paused

    def outage(self, seconds: float) -> None:
        """Close each connection without a response for `seconds` of real time."""
        self._outage_end_time = time.perf_counter() + seconds

    def restart(self) -> None:
        """Simulate a restart of RealFlight: drop the injection, zero the time, and reset."""
        with self._lock_session() as session:
            session.drop_injection()
            session.simulation.time_s = 0.0
            session.simulation.reset_aircraft()

    def drop_injection(self, silently: bool = False) -> None:
        """Make exchanges fail or, if `silently`, succeed with the controller-active flag false."""
        with self._lock_session() as session:
            session.drop_injection(silently)

    def press_space_bar(self, unseen: bool = False) -> None:
        """Reset the aircraft. If `unseen`, leave the reset flag false and advance by one frame."""
        with self._lock_session() as session:
            session.reset_aircraft(set_reset_flag=not unseen)
            if unseen:
                session.step_frame(1 / session.simulation.options.frame_rate_hz)

    def displace(
        self, along_m: float = 0.0, height_m: float = START_HEIGHT_M, lean_deg: float = 0.0
    ) -> None:
        """Teleport the aircraft to `height_m`, at rest.

        `along_m` is its offset from the centre and `lean_deg` its tilt, both toward the initial
        heading of the belly.
        """
        self.place(self.session.simulation.compute_displaced_state(along_m, height_m, lean_deg))

    def place(self, state: FlightState) -> None:
        """Teleport the aircraft to `state`, of shape (len(State), 1)."""
        with self._lock_session() as session:
            session.simulation.plant.place(state)
            session.was_teleported = True

    @contextmanager
    def _lock_session(self) -> Iterator[Session]:
        """Yield the session, locked and advanced to the current time."""
        with self._session_lock:
            self.session.advance_to_current_time()
            yield self.session

    def _serve_requests(self) -> None:
        with closing(self._listener):
            while not self._stop_event.is_set():
                request = self._listener.receive_request(_POLL_INTERVAL_S)
                if request is None:
                    with self._session_lock:
                        self.session.advance_to_current_time()
                    continue
                with request.connection, suppress(OSError):
                    if time.perf_counter() >= self._outage_end_time:
                        self._send_response(request)

    def _send_response(self, request: Request) -> None:
        """Execute `request`, and send its response with the configured transport faults."""
        with self._session_lock:
            response = self.session.handle_request(request.envelope)
            options = self.session.simulation.options
            rng = self.session.rng
            is_delayed = rng.random() < options.late_share
            is_truncated = rng.random() < options.cut_share
            is_split = rng.random() < options.split_share
            split_index = 1 + int(rng.random() * (len(response) - 1))
        if is_delayed:
            self._sleep_unless_stopped(options.late_s)
        if options.stall_s and time.perf_counter() - self._last_stall_time > options.stall_every_s:
            self._last_stall_time = time.perf_counter()
            self._sleep_unless_stopped(options.stall_s)
        connection = request.connection
        if is_truncated:
            connection.sendall(response[:split_index])
        elif is_split:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.sendall(response[:split_index])
            time.sleep(_SEGMENT_INTERVAL_S)
            connection.sendall(response[split_index:])
        else:
            connection.sendall(response)

    def _sleep_unless_stopped(self, duration_s: float) -> None:
        deadline = time.perf_counter() + duration_s
        while not self._stop_event.is_set():
            remaining_s = deadline - time.perf_counter()
            if remaining_s <= _MIN_SLEEP_S:
                return
            time.sleep(min(remaining_s, _POLL_INTERVAL_S))
