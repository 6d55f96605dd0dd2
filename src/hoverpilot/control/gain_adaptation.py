"""Reduction of a channel's gains while its control chatters.

Control increments that alternate in sign indicate amplified sensor noise or a limit cycle. The
channel's gain is divided by (1 + gain_reduction), where

    d(gain_reduction)/dt = (chatter - 1 - (velocity_error / threshold)^4) / adaptation_s
    chatter = -increment * previous_increment / chatter_threshold^2

The velocity term restores the gain when it has become too low to hold the position.
"""

from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.geometry import clip
from hoverpilot.control.parameters import GainAdaptationParameters

MAX_GAIN_REDUCTION = 1.5
MIN_CHATTER = -1.0
MAX_CHATTER = 9.0
MAX_VELOCITY_TERM = 30.0


class GainAdaptationState:
    """The state of one channel. It is retained from one flight to the next."""

    gain_reduction: float
    previous_control: float
    previous_increment: float


@compile_in_kernels
def update_gain_reduction(
    adaptation: GainAdaptationState,
    control: float,
    velocity_error_mps: float,
    is_enabled: bool,
    dt: float,
    parameters: GainAdaptationParameters,
) -> None:
    """Record the applied `control`, and adapt `gain_reduction` if `is_enabled`."""
    increment = control - adaptation.previous_control
    if is_enabled:
        chatter = -increment * adaptation.previous_increment / parameters.chatter_threshold**2
        velocity_term = (velocity_error_mps / parameters.velocity_error_threshold_mps) ** 4
        drive = clip(chatter, MIN_CHATTER, MAX_CHATTER) - 1 - min(velocity_term, MAX_VELOCITY_TERM)
        gain_reduction = adaptation.gain_reduction + drive * dt / parameters.adaptation_s
        adaptation.gain_reduction = clip(gain_reduction, 0.0, MAX_GAIN_REDUCTION)
    adaptation.previous_control = control
    adaptation.previous_increment = increment
