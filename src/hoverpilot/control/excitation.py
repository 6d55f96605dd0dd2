"""The square wave that is added to each control to make its effectiveness observable.

The excitation runs at the start of a flight, after lift-off and after a recovery. It lasts
`min_duration_s`, and continues on each channel until the estimate is significant.
"""

from typing import Annotated

import numpy as np

from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.conventions import CHANNEL_COUNT, THROTTLE
from hoverpilot.control.geometry import clip
from hoverpilot.control.parameters import ExcitationParameters
from hoverpilot.control.records import Array

PERIODS_S = np.array([0.2, 0.32, 0.4, 0.25])
"""By channel. They differ, so that the channels' signals are uncorrelated."""
INITIAL_PHASE = 0.25
"""In periods. The first pulse has half the width, so that the rate oscillates about zero."""
MAX_EXTENSION_S = 3.0

# The amplitude limit ramps up from the start of the flight.
INITIAL_MAX_AMPLITUDE = 0.1
MAX_AMPLITUDE_RAMP_PER_S = 2.0
MAX_AMPLITUDE = 0.5


class ExcitationState:
    """The state of one aircraft. Arrays are indexed by channel."""

    end_s: float
    """The flight time at which the minimum duration ends."""
    mean_square_deflection: Annotated[Array[float], CHANNEL_COUNT]
    """Of the applied control from the hover trim."""
    is_excited: Annotated[Array[bool], CHANNEL_COUNT]
    """Whether the last control varied independently of the disturbances."""


@compile_in_kernels
def start_excitation(
    excitation: ExcitationState, elapsed_s: float, parameters: ExcitationParameters
) -> None:
    """Excite all channels from the flight time `elapsed_s` on."""
    excitation.end_s = elapsed_s + parameters.min_duration_s


@compile_in_kernels
def record_deflection(
    excitation: ExcitationState,
    channel: int,
    deflection: float,
    dt: float,
    parameters: ExcitationParameters,
) -> None:
    """Update the mean square deflection of `channel` with one step."""
    difference = deflection**2 - excitation.mean_square_deflection[channel]
    excitation.mean_square_deflection[channel] += difference * dt / parameters.oscillation_filter_s


@compile_in_kernels
def update_excitation_flag(
    excitation: ExcitationState, channel: int, elapsed_s: float, parameters: ExcitationParameters
) -> None:
    """Set `is_excited` during the minimum duration, and during a sustained large oscillation.

    Such an oscillation results from a wrong percussion distance, and provides data to correct it.
    """
    threshold = parameters.oscillation_threshold**2
    is_oscillating = excitation.mean_square_deflection[channel] > threshold
    excitation.is_excited[channel] = elapsed_s < excitation.end_s or is_oscillating


@compile_in_kernels
def is_excitation_required(
    excitation: ExcitationState,
    t_statistic: float,
    elapsed_s: float,
    parameters: ExcitationParameters,
) -> bool:
    """Return whether a channel whose estimate has `t_statistic` needs the square wave."""
    extension_s = MAX_EXTENSION_S if t_statistic < parameters.target_t_statistic else 0.0
    return elapsed_s - excitation.end_s < extension_s


@compile_in_kernels
def add_square_wave(
    control: float,
    channel: int,
    effectiveness: float,
    elapsed_s: float,
    is_recovering: bool,
    parameters: ExcitationParameters,
) -> float:
    """Return `control` plus the square wave of `channel` at the flight time `elapsed_s`.

    In a hover, `control` is first limited so that saturation cannot remove the wave.
    """
    acceleration = parameters.surface_amplitude_rps2
    if channel == THROTTLE:
        acceleration = parameters.throttle_amplitude_mps2
    max_amplitude = min(INITIAL_MAX_AMPLITUDE + MAX_AMPLITUDE_RAMP_PER_S * elapsed_s, MAX_AMPLITUDE)
    amplitude = clip(acceleration / abs(effectiveness), parameters.min_amplitude, max_amplitude)
    if not is_recovering:
        control = clip(control, amplitude - 1, 1 - amplitude)
    phase = (elapsed_s / PERIODS_S[channel] + INITIAL_PHASE) % 1
    return control + amplitude if phase < 0.5 else control - amplitude
