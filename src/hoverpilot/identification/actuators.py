"""The actuator model of identification: a transport delay followed by a first-order lag."""

import math

import numpy as np

from hoverpilot.flight.state import Doubles, FlightState, Floats, State
from hoverpilot.support.kernels import kernel

_MIN_STEP_S = 1e-9


type ActuatorTiming = tuple[float, float]
"""The transport delay and the time constant of an actuator, in seconds."""


@kernel
def _filter_controls(
    times_s: Doubles, controls: Doubles, delay_s: float, lag_s: float, mean_outputs: Doubles
) -> None:
    """Write each actuator's mean output over each step, integrated exactly, to `mean_outputs`.

    `controls[row, step]` is constant from `times_s[step - 1]` to `times_s[step]`.
    """
    for row in range(len(controls)):
        output = controls[row, 0]
        time_s = times_s[0] - delay_s
        input_step = 0
        for step in range(1, len(times_s)):
            integral = 0.0
            step_end_s = times_s[step] - delay_s
            while time_s < step_end_s:
                while times_s[input_step] <= time_s:
                    input_step += 1
                interval_end_s = min(step_end_s, times_s[input_step])
                control = controls[row, input_step]
                change = (control - output) * (1.0 - math.exp((time_s - interval_end_s) / lag_s))
                integral += control * (interval_end_s - time_s) - lag_s * change
                output += change
                time_s = interval_end_s
            mean_outputs[row, step] = integral / max(times_s[step] - times_s[step - 1], _MIN_STEP_S)


def simulate_actuators(
    state: FlightState, controls: Floats | Doubles, timing: ActuatorTiming
) -> Doubles:
    """Return the mean actuator output over each step of the recording `state`.

    `controls` and the result are (signals, steps).
    """
    times_s = np.cumsum(state[State.dt], dtype=float)
    mean_outputs = np.zeros(controls.shape)
    _filter_controls(times_s, np.ascontiguousarray(controls, float), *timing, mean_outputs)
    return mean_outputs


def compile_kernels() -> None:
    """Compile the filter now, so that compilation does not stall a real-time flight."""
    _filter_controls(np.zeros(1), np.zeros((1, 1)), 0.0, 1.0, np.zeros((1, 1)))
