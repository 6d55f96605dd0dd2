"""A bank of candidate actuator models for one channel.

Each model is a pure delay followed by a first-order lag:

    d(output)/dt = (control(t - delay) - output) / time_constant

The effectiveness estimator fits all of them, and weights them by their residuals.
"""

import math
from typing import Annotated

import numpy as np

from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.records import Array
from hoverpilot.flight.channels import CHANNELS

# Each model's (delay, time constant) in milliseconds.
_SERVO_MODELS_MS = [(0, 18), (10, 35), (28, 36), (40, 58), (62, 48), (75, 80), (52, 18), (15, 75)]
_MOTOR_MODELS_MS = [
    (0, 45),
    (15, 90),
    (45, 110),
    (45, 170),
    (20, 240),
    (50, 320),
    (55, 50),
    (10, 150),
]
_MODELS_MS = np.array(
    [_MOTOR_MODELS_MS if channel == "throttle" else _SERVO_MODELS_MS for channel in CHANNELS]
)
MODEL_COUNT = len(_SERVO_MODELS_MS)
DELAYS_S = _MODELS_MS[:, :, 0] / 1000
"""Shape (CHANNEL_COUNT, MODEL_COUNT)."""
TIME_CONSTANTS_S = _MODELS_MS[:, :, 1] / 1000
"""Shape (CHANNEL_COUNT, MODEL_COUNT)."""
LAGS_S = DELAYS_S + TIME_CONSTANTS_S
"""Each model's total lag."""

HISTORY_LENGTH = 6
MAX_DELAY_STEPS = HISTORY_LENGTH - 1.001
"""Keeps the interpolation of a delayed control inside the history."""
TRANSIENT_DURATION_S = 3.0
"""After this time the initial transient is negligible, and is not computed."""


class ActuatorModelState:
    """The state of all models of one channel, in units of control."""

    control_history: Annotated[Array[float], HISTORY_LENGTH]
    """The most recent controls, newest first."""
    output: Annotated[Array[float], MODEL_COUNT]
    """The output at the end of the last step."""
    mean_output: Annotated[Array[float], MODEL_COUNT]
    """The mean output over the last step."""
    pending_impulse_s: Annotated[Array[float], MODEL_COUNT]
    """The integral of all future output, if the control were 0 from now on."""
    initial_transient: Annotated[Array[float], MODEL_COUNT]
    """The remaining fraction of the actuator's unknown offset at the start of the flight."""


@compile_in_kernels
def reset_actuator_models(models: ActuatorModelState, control: float) -> None:
    """Put every model into the steady state for `control`."""
    for index in range(HISTORY_LENGTH):
        models.control_history[index] = control
    for model in range(MODEL_COUNT):
        models.output[model] = control


@compile_in_kernels
def advance_actuator_models(
    models: ActuatorModelState, channel: int, control: float, dt: float, elapsed_s: float
) -> None:
    """Apply `control` for a step of `dt` seconds that ends `elapsed_s` into the flight."""
    history = models.control_history
    for index in range(HISTORY_LENGTH - 1, 0, -1):
        history[index] = history[index - 1]
    history[0] = control

    for model in range(MODEL_COUNT):
        delay_s = DELAYS_S[channel, model]
        time_constant_s = TIME_CONSTANTS_S[channel, model]

        delay_steps = min(delay_s / dt, MAX_DELAY_STEPS)
        whole_steps = int(delay_steps)
        newer_control = history[whole_steps]
        older_control = history[whole_steps + 1]
        fraction = delay_steps - whole_steps
        delayed_control = newer_control + fraction * (older_control - newer_control)

        # A cubic approximation of exp(step_ratio), which is faster than the library function.
        step_ratio = dt / time_constant_s
        exponential = 1 + step_ratio * (1 + step_ratio * (0.5 + step_ratio / 5))
        output_change = (delayed_control - models.output[model]) * (1 - 1 / exponential)
        models.output[model] += output_change
        models.mean_output[model] = delayed_control - output_change / step_ratio

        # The impulse that is stored in the lag, and the impulse that is still in the delay line.
        impulse = time_constant_s * models.output[model]
        impulse += (delay_s - whole_steps * dt) * newer_control
        for index in range(whole_steps):
            impulse += dt * history[index]
        models.pending_impulse_s[model] = impulse

        transient = 0.0
        if elapsed_s < TRANSIENT_DURATION_S:
            transient = math.exp(min(delay_s + dt / 2 - elapsed_s, 0.0) / time_constant_s)
        models.initial_transient[model] = transient
