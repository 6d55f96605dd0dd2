"""Diagnosis of a flight that reaches no hover, from its recent states and controls."""

from collections import deque
from collections.abc import Collection
from itertools import product

import numpy as np

from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.flight.state import GRAVITY_MPS2, Event, FlightState, Floats, State
from hoverpilot.identification.channel_check import ChannelFinding, check_channels
from hoverpilot.identification.kinematics import THROTTLE_INDEX, compute_body_frame

HISTORY_STEP_COUNT = 1500
MIN_SAMPLE_COUNT = 10
MIN_AIRBORNE_HEIGHT_M = 1.0
MIN_TAXI_SPEED_MPS = 0.2
MAX_ROTATION_SPEED_MPS = 12.0
"""An airplane that is still on the ground at a higher speed does not lack thrust."""
MIN_OPEN_THROTTLE = 0.3
"""On the control's scale of -1 to 1, so 65%."""
MIN_THRUST_TO_WEIGHT = 0.25
"""An engine that delivers less at open throttle is considered stopped."""
MAX_DELAY_S = 0.06
MAX_SERVO_LAG_S = 0.15
"""Beyond these, the delay or the servos' time constant is reported as the cause."""
CANDIDATE_DELAYS_S = (0.0, 0.02, 0.04, 0.06, 0.08, 0.1, 0.12, 0.16)
CANDIDATE_LAGS_S = (0.02, 0.04, 0.08, 0.14, 0.25, 0.5)
CANDIDATE_TIMINGS = list(product(CANDIDATE_DELAYS_S, CANDIDATE_LAGS_S))
"""The (delay, time constant) pairs that are fitted. A coarser grid confuses the two."""


class HoverFailureAnalyzer:
    """Records one aircraft's latest steps, and names the cause for which they hold evidence."""

    def __init__(self) -> None:
        self._rows: deque[Floats] = deque(maxlen=HISTORY_STEP_COUNT)

    def record_step(self, state: FlightState, controls: Floats) -> None:
        """Store a state and the (4, 1) controls that led to it."""
        self._rows.append(np.concatenate([state[:, 0], controls[:, 0]]))

    def diagnose(self, active_channels: Collection[Channel], link_delay_s: float) -> str:
        """Return the cause and its fix. `link_delay_s` is the measured round trip, or 0."""
        state, controls = np.split(np.array(self._rows).T, [len(State)])
        interruption_count = np.count_nonzero(state[State.event] == Event.interrupted)
        crash_count = np.count_nonzero(state[State.event] == Event.crashed)
        if state[State.height].max() < MIN_AIRBORNE_HEIGHT_M:
            return _describe_failed_takeoff(state, controls)
        if link_delay_s > MAX_DELAY_S:
            return (
                f"The link's delay of {1000 * link_delay_s:.0f} ms is too long; use a cable or "
                "one computer, and close busy programs."
            )
        findings = check_channels(state, controls, active_channels, CANDIDATE_TIMINGS)
        if cause := _describe_swap(findings):
            return cause
        if "throttle" in active_channels and (cause := _describe_missing_thrust(state, controls)):
            return cause
        if cause := _describe_slow_response(findings):
            return cause
        if interruption_count > 1 and interruption_count > crash_count:
            return (
                f"It was interrupted {interruption_count} times, by resets or by the link; "
                "`hoverpilot-ppo doctor` measures the link."
            )
        return "This pilot cannot hold this airplane; try another --checkpoint, or calmer air."


def _describe_failed_takeoff(state: FlightState, controls: Floats) -> str:
    max_speed_mps = np.hypot(state[State.velocity_north], state[State.velocity_east]).max()
    max_throttle = f"{(controls[THROTTLE_INDEX].max() + 1) / 2:.0%}"
    if max_speed_mps < MIN_TAXI_SPEED_MPS:
        return (
            f"The take-off failed: the airplane did not move at {max_throttle} throttle; start "
            "its engine, release any brake, and check that the throttle is not reversed."
        )
    if max_speed_mps > MAX_ROTATION_SPEED_MPS:
        return (
            f"The take-off failed: the elevator did not raise the nose at {max_speed_mps:.0f} m/s; "
            "`diagnose` tests every channel in the Hover Trainer."
        )
    return (
        f"The take-off failed: the airplane reached {max_speed_mps:.1f} m/s at {max_throttle} "
        f"throttle, but stayed below {MIN_AIRBORNE_HEIGHT_M:g} m; take off by hand and start "
        "`fly` in the air, or choose an airplane with more thrust and elevator throw."
    )


def _describe_swap(findings: list[ChannelFinding]) -> str | None:
    for finding in findings:
        if (
            finding.is_conclusive
            and finding.status == "swapped"
            and finding.control_index is not None
        ):
            return (
                f"The {finding.channel} responds to the {CHANNELS[finding.control_index]} stick; "
                "give --channel-order, which `diagnose` finds in the Hover Trainer."
            )
    return None


def _describe_missing_thrust(state: FlightState, controls: Floats) -> str | None:
    """Estimate the thrust as the specific force along the nose, in the air at open throttle."""
    is_usable = (state[State.dt] > 0) & (state[State.event] == Event.none)
    is_usable &= state[State.height] > MIN_AIRBORNE_HEIGHT_M
    is_usable &= controls[THROTTLE_INDEX] > MIN_OPEN_THROTTLE
    columns = np.flatnonzero(is_usable[1:]) + 1
    if len(columns) < MIN_SAMPLE_COUNT:
        return None
    velocity = state[State.velocity_north : State.velocity_down + 1]
    specific_force = (velocity[:, columns] - velocity[:, columns - 1]) / state[State.dt, columns]
    specific_force[2] -= GRAVITY_MPS2
    nose = compute_body_frame(state[:, columns])[0]
    thrust_to_weight = float(np.median((nose * specific_force).sum(0))) / GRAVITY_MPS2
    if thrust_to_weight > MIN_THRUST_TO_WEIGHT:
        return None
    return (
        f"The engine gives no thrust at open throttle ({max(thrust_to_weight, 0):.0%} of the "
        "weight); start it, and check its fuel or battery and any throttle cut."
    )


def _describe_slow_response(findings: list[ChannelFinding]) -> str | None:
    """Use the median fitted timing of the control surfaces; the motor is slow by nature."""
    timings = [
        finding.response.timing
        for finding in findings
        if finding.is_conclusive
        and finding.is_controllable
        and finding.axis_index != THROTTLE_INDEX
    ]
    if not timings:
        return None
    delay_s, lag_s = np.median(timings, axis=0)
    if lag_s > MAX_SERVO_LAG_S:
        return (
            f"The servos are too slow, with a time constant of about {1000 * lag_s:.0f} ms; "
            "raise the model's servo speed, or choose another airplane."
        )
    if delay_s > MAX_DELAY_S:
        return (
            f"The controls act after a delay of about {1000 * delay_s:.0f} ms, which is too long; "
            "raise the simulator's frame rate, and close busy programs."
        )
    return None
