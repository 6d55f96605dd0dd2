"""The lifetime of the injected controller, which replaces the user's transmitter."""

import math
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from hoverpilot.errors import HoverpilotError
from hoverpilot.rflink.client import DEFAULT_RETRY_POLICY, SHORT_RETRY_POLICY, Client, RetryPolicy
from hoverpilot.rflink.codec import Reply
from hoverpilot.rflink.errors import (
    ControllerConflictError,
    LinkError,
    NotInjectedError,
    SoapFaultError,
)
from hoverpilot.support.signals import call_on_exit, defer_interrupts

REINJECTION_INTERVAL_S = 1.0
"""The minimum time between injections. A tight loop of them is suspected of freezing RealFlight."""
OTHER_CLIENT_TIMEOUT_S = 0.2
"""A client that is still running injects its controller again within this time."""
CONFLICT_LOSS_COUNT = 3
CONFLICT_WINDOW_S = 10.0
"""`CONFLICT_LOSS_COUNT` lost injections within this time indicate another client."""

# Constants of the Windows function SetProcessInformation.
_CURRENT_PROCESS_HANDLE = -1
_PROCESS_POWER_THROTTLING = 4
_THROTTLING_STATE_VERSION = 1
_THROTTLE_EXECUTION_SPEED = 0b001
_THROTTLE_TIMER_RESOLUTION = 0b100


def remove_stale_controller(client: Client) -> bool:
    """Remove the controller that a killed program left, and return whether there was one.

    Raises:
        ControllerConflictError: The controller belongs to a program that is still running.
    """
    was_injected = False
    with suppress(SoapFaultError):
        was_injected = client.restore(SHORT_RETRY_POLICY)
    if was_injected:
        time.sleep(OTHER_CLIENT_TIMEOUT_S)
        if not client.inject(SHORT_RETRY_POLICY):
            raise ControllerConflictError("another program is flying the aircraft")
        client.restore(SHORT_RETRY_POLICY)
    return was_injected


def _disable_power_throttling() -> None:
    """Stop Windows from slowing this process and its timers while RealFlight has the focus."""
    if sys.platform == "win32":
        import ctypes

        process = ctypes.c_void_p(_CURRENT_PROCESS_HANDLE)
        set_information = ctypes.windll.kernel32.SetProcessInformation
        # Windows 10 rejects the timer resolution flag.
        for control_mask in (
            _THROTTLE_EXECUTION_SPEED | _THROTTLE_TIMER_RESOLUTION,
            _THROTTLE_EXECUTION_SPEED,
        ):
            state = (ctypes.c_ulong * 3)(_THROTTLING_STATE_VERSION, control_mask, 0)
            if set_information(process, _PROCESS_POWER_THROTTLING, state, ctypes.sizeof(state)):
                break


class ControllerInjection:
    """Holds control of RealFlight from `acquire` until `release` or the exit of the process.

    A SOAP fault proves that the injection is lost. The value of `Reply.controller_active` in the
    Hover Trainer is unknown, so a false value never ends a flight. It causes one reinjection
    after each change from true to false, and after each reset of the aircraft.

    Args:
        client: The connection to RealFlight.
        log_message: Receives a line if control cannot be returned.
    """

    def __init__(self, client: Client, log_message: Callable[[str], None]) -> None:
        self.client = client
        self.reinjection_count = 0
        self._log_message = log_message
        self._loss_times: list[float] = []
        self._is_acquired = False
        self._is_flag_check_armed = False
        self._reinjected_at = -math.inf
        self._exit_hooks = ExitStack()
        self._release_lock = threading.Lock()  # prevents an exit while another thread restores

    def acquire(self) -> None:
        """Inject the controller, and register its release at exit."""
        _disable_power_throttling()
        remove_stale_controller(self.client)
        self._is_acquired = True  # a failed call may still have injected
        self._exit_hooks.enter_context(call_on_exit(self.release))
        self.client.inject()

    def exchange(
        self, channels: tuple[float, ...], retry_policy: RetryPolicy = DEFAULT_RETRY_POLICY
    ) -> Reply:
        """Call `Client.exchange`, and inject again if the injection was lost."""
        initial_reinjection_count = self.reinjection_count
        while True:
            self._check_acquired()
            try:
                reply = self.client.exchange(channels, retry_policy)
            except NotInjectedError:
                self._record_loss()
            except SoapFaultError:  # older builds may report the loss with another fault
                if self.reinjection_count > initial_reinjection_count:
                    raise
            else:
                self._is_flag_check_armed |= bool(reply.controller_active)
                is_loss_suspected = reply.controller_active is False and self._is_flag_check_armed
                if not is_loss_suspected or self._get_cooldown_s() > 0:
                    return reply
            self._reinject(retry_policy)

    def handle_aircraft_reset(self) -> None:
        """Expect the loss of the injection, which some installations drop at a reset."""
        self._loss_times.clear()
        self._is_flag_check_armed = True

    def release(self) -> None:
        """Return control to the transmitter. This is idempotent, and raises no `LinkError`."""
        with defer_interrupts(), self._release_lock:
            if not self._is_acquired:
                return
            self._is_acquired = False
            try:
                self.client.restore(SHORT_RETRY_POLICY)
            except LinkError as error:
                self._log_message(
                    f"Could not return control ({error}). If the transmitter has no effect, "
                    "run `hoverpilot-ppo restore`."
                )
        self._exit_hooks.close()

    def _check_acquired(self) -> None:
        if not self._is_acquired:
            raise HoverpilotError("Control has been released; reset before flying again.")

    def _record_loss(self) -> None:
        now = time.perf_counter()
        self._loss_times = [
            lost_at for lost_at in self._loss_times if now - lost_at < CONFLICT_WINDOW_S
        ]
        self._loss_times.append(now)
        if len(self._loss_times) >= CONFLICT_LOSS_COUNT:
            raise ControllerConflictError("another program keeps taking control")

    def _get_cooldown_s(self) -> float:
        """Return the time until another reinjection is allowed."""
        return max(self._reinjected_at + REINJECTION_INTERVAL_S - time.perf_counter(), 0.0)

    def _reinject(self, retry_policy: RetryPolicy) -> None:
        time.sleep(self._get_cooldown_s())
        self._check_acquired()
        self._reinjected_at = time.perf_counter()
        self._is_flag_check_armed = False
        with suppress(SoapFaultError):
            self.client.restore(retry_policy)
        self.client.inject(retry_policy)
        self.reinjection_count += 1
        if not self._is_acquired:  # another thread released in the meantime
            self.client.restore(SHORT_RETRY_POLICY)
