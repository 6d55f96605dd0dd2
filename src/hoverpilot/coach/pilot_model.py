"""Assessment of the student: reaction delay, loop gain, error pattern, and each rescue's cause."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from hoverpilot.coach.input_history import ORIENTATIONS, PilotInputHistory, compute_moving_sum
from hoverpilot.coach.reaction_model import MIN_SAMPLE_COUNT, Gains, estimate_reaction
from hoverpilot.control.conventions import ELEVATOR, RUDDER, THROTTLE
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import STEP_S, Doubles, Mask

DEFAULT_DELAY_STEPS = round(0.2 / STEP_S)
"""The reaction delay that is assumed if none is identified."""
DIVERGENCE_ANGLE_RAD = np.radians(4)
DIVERGENCE_HORIZON_S = 0.3
"""An axis diverges if its error is growing, and will exceed the angle within this time."""
MIN_DIVERGING_STEPS = 25
PRE_RESCUE_STEPS = 30
FULL_DEFLECTION = 0.95

# The thresholds above which an error pattern is reported.
MAX_DELAY_S = 0.35
MAX_LOOP_GAIN = 2.9
MAX_IDLE_FRACTION = 0.35
MAX_WRONG_WAY_FRACTION = 0.6
MAX_UNCORRELATED_STICK_SPEED_PER_S = 1.0

# The thresholds above which an input in the `PRE_RESCUE_STEPS` is reported as a rescue's cause.
RESCUE_IDLE_FRACTION = 0.6
RESCUE_STICK_TRAVEL = 1.0
RESCUE_WRONG_WAY_FRACTION = 1 / 3


class Rescue(NamedTuple):
    time_s: float
    hazard_name: str


class AircraftEstimates(NamedTuple):
    """The autopilot's (channel,) estimates, as in `Autopilot.get_status`."""

    effectiveness: Doubles
    lag_s: Doubles
    hover_trim: Doubles


class _Responses(NamedTuple):
    """A classification of the student's inputs. Arrays are (channel, step) unless stated."""

    deflection: Doubles
    """The control minus the hover trim."""
    is_diverging: Mask
    is_wrong_way: Mask
    """The axis diverges, and a moving stick increases its error."""
    is_idle: Mask
    """(step,): no stick moves, and none is held at full deflection against a divergence."""


def _select_assessed_channels(channels: list[int]) -> list[int]:
    """Return the elevator and rudder among `channels`, or all of them if it has neither."""
    return [channel for channel in channels if channel in (ELEVATOR, RUDDER)] or channels


def _classify_responses(
    history: PilotInputHistory, channels: list[int], hover_trim: Doubles, delay_steps: int
) -> _Responses:
    """Compare each control with the errors that the student saw `delay_steps` earlier."""
    angle, rate = np.roll(history.errors[:2], delay_steps + 1, axis=-1)
    # An airplane with weak controls is unrecoverable at a small tilt, so near a rescue any
    # growing error is a divergence.
    is_takeover = np.diff(history.is_student_flying.astype(int), append=1) < 0
    is_near_rescue = compute_moving_sum(is_takeover, PRE_RESCUE_STEPS) > 0
    is_large = abs(angle + DIVERGENCE_HORIZON_S * rate) > DIVERGENCE_ANGLE_RAD
    is_diverging = history.is_student_flying & (is_large | is_near_rescue) & (angle * rate > 0)
    deflection = history.controls - hover_trim[:, None]
    is_full_correction = (
        (abs(history.controls) > FULL_DEFLECTION) & (deflection * angle < 0) & is_diverging
    )
    is_idle = history.detect_idle_steps(channels)
    is_idle &= ~is_full_correction[_select_assessed_channels(channels)].any(axis=0)
    is_wrong_way = (deflection * angle > 0) & is_diverging & ~is_idle
    return _Responses(deflection, is_diverging, is_wrong_way, is_idle)


def _compute_fraction(mask: Mask, condition: Mask) -> float | None:
    """Return the mean of `mask` where `condition` holds, or None with too few such steps."""
    if condition.sum() < MIN_DIVERGING_STEPS:
        return None
    return round(float(mask[condition].mean()), 3)


def _compute_loop_gain(
    gains: Gains, estimates: AircraftEstimates, delay_steps: int
) -> float | None:
    """Return the fraction of a rate error that the student's input cancels within the loop's delay.

    It is the maximum over the channels of the median over the orientations, or None without gains.
    """
    rate_change_per_control = abs(estimates.effectiveness) * (
        delay_steps * STEP_S + estimates.lag_s
    )
    rate_gains: dict[int, list[float]] = {}
    for (channel, _), (_, rate_gain, *_) in gains.items():
        rate_gains.setdefault(channel, []).append(abs(rate_gain))
    loop_gains = [
        rate_change_per_control[channel] * np.median(values)
        for channel, values in rate_gains.items()
    ]
    return round(float(max(loop_gains)), 2) if loop_gains else None


def _compute_wrong_way_fractions(
    history: PilotInputHistory, responses: _Responses, channels: list[int]
) -> dict[str, dict[str, float | None]]:
    """Return the fraction of corrections with the wrong sign, by orientation and channel name."""
    fractions: dict[str, dict[str, float | None]] = {}
    for orientation, orientation_name in enumerate(ORIENTATIONS):
        is_in_orientation = history.orientation == orientation
        if is_in_orientation.any():
            is_correcting = responses.is_diverging & ~responses.is_idle & is_in_orientation
            fractions[orientation_name] = {
                CHANNELS[channel]: _compute_fraction(
                    responses.is_wrong_way[channel], is_correcting[channel]
                )
                for channel in channels
            }
    return fractions


def _describe_reversals(
    wrong_way_fractions: dict[str, dict[str, float | None]], gains: Gains, channels: list[int]
) -> list[str]:
    """List each channel and orientation with mostly wrong-way inputs or with negative gains."""
    reversals = []
    for channel, (orientation, orientation_name) in product(channels, enumerate(ORIENTATIONS)):
        fraction = wrong_way_fractions.get(orientation_name, {}).get(CHANNELS[channel]) or 0
        angle_gain, rate_gain, *_ = gains.get((channel, orientation), (0, 0))
        if fraction > MAX_WRONG_WAY_FRACTION or max(angle_gain, rate_gain) < 0:
            reversals.append(f"the {CHANNELS[channel]} when {orientation_name}")
    return reversals


def _describe_rescue(
    rescue: Rescue, history: PilotInputHistory, responses: _Responses, channels: list[int]
) -> dict[str, Any]:
    """Return the debrief's entry for `rescue`, with the student's input just before it."""
    assessed_channels = _select_assessed_channels(channels)
    end_step = max(round(rescue.time_s / STEP_S), 1)
    steps = slice(max(end_step - PRE_RESCUE_STEPS, 0), end_step)
    stick_travel = np.ptp(history.controls[channels, steps], axis=1)
    wrong_way_fractions = responses.is_wrong_way[assessed_channels, steps].mean(axis=1)
    is_throttle_low = THROTTLE in channels and responses.deflection[THROTTLE, steps].mean() < 0
    if responses.is_idle[steps].mean() > RESCUE_IDLE_FRACTION:
        student_action = "held the sticks still"
    elif stick_travel.max() > RESCUE_STICK_TRAVEL:
        student_action = f"swung the {CHANNELS[channels[stick_travel.argmax()]]}"
    elif rescue.hazard_name == "sinking" and is_throttle_low:
        student_action = "gave too little throttle"
    elif wrong_way_fractions.max() > RESCUE_WRONG_WAY_FRACTION:
        channel = assessed_channels[wrong_way_fractions.argmax()]
        student_action = f"pushed the {CHANNELS[channel]} the wrong way"
    else:
        student_action = "responded too little or too late"
    return {
        "time_s": rescue.time_s,
        "danger": rescue.hazard_name,
        "orientation": ORIENTATIONS[history.orientation[steps][-1]],
        "you": student_action,
    }


def assess_pilot(
    history: PilotInputHistory,
    channels: list[int],
    estimates: AircraftEstimates,
    rescues: list[Rescue],
) -> dict[str, Any]:
    """Return the debrief's fields about the student, who flew the channel indices `channels`.

    The `habit` field is the first error pattern that is detected, or None.
    """
    assessed_channels = _select_assessed_channels(channels)
    delay_steps, gains = estimate_reaction(history, assessed_channels) or (None, {})
    assumed_delay_steps = delay_steps or DEFAULT_DELAY_STEPS
    responses = _classify_responses(history, channels, estimates.hover_trim, assumed_delay_steps)
    loop_gain = _compute_loop_gain(gains, estimates, assumed_delay_steps)
    is_diverging = responses.is_diverging[assessed_channels].any(axis=0)
    idle_fraction = _compute_fraction(responses.is_idle, is_diverging)
    wrong_way_fractions = _compute_wrong_way_fractions(history, responses, assessed_channels)
    reversals = _describe_reversals(wrong_way_fractions, gains, assessed_channels)
    controls = history.controls[assessed_channels]
    stick_speed_per_s = abs(np.diff(controls, append=controls[:, -1:])).mean() / STEP_S

    is_detected = {
        "frozen": (idle_fraction or 0) > MAX_IDLE_FRACTION,
        "flailing": (
            delay_steps is None
            and stick_speed_per_s > MAX_UNCORRELATED_STICK_SPEED_PER_S
            and history.is_student_flying.sum() > MIN_SAMPLE_COUNT
        ),
        "late": (delay_steps or 0) * STEP_S > MAX_DELAY_S,
        "over-controlling": (loop_gain or 0) > MAX_LOOP_GAIN,
        "reversed": bool(reversals),
    }
    return {
        "habit": next((pattern for pattern in is_detected if is_detected[pattern]), None),
        "delay_s": None if delay_steps is None else round(delay_steps * STEP_S, 2),
        "over_control": loop_gain,
        "frozen_share": idle_fraction,
        "wrong_way": wrong_way_fractions,
        "reversed": reversals,
        "rescues": [_describe_rescue(rescue, history, responses, channels) for rescue in rescues],
    }
