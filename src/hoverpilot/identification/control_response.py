"""Estimate the effect of each control on each axis, by equation-error regression.

Each axis's acceleration is regressed on all four actuator outputs and on its aerodynamic terms:

    acceleration = prop_wash * (gains . centred_controls + bias) + coefficients . aerodynamic_terms

The controls may come from any source, so pulse tests, logs and crashed policies share this.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from hoverpilot.flight.state import GRAVITY_MPS2, Doubles, State
from hoverpilot.identification.actuators import ActuatorTiming, simulate_actuators
from hoverpilot.identification.kinematics import (
    CHANNEL_COUNT,
    compute_axis_rates,
    compute_body_frame,
)
from hoverpilot.identification.step_selection import UsableSteps

NOMINAL_EFFECTIVENESS = np.array([154.0, 70.0, 11.0, 70.0])
"""For each channel, a typical acceleration per unit of control: deg/s^2, or m/s^2 of climb."""
MIN_STEP_COUNT = 20
COARSE_TIMINGS: list[ActuatorTiming] = list(product((0.0, 0.04, 0.08), (0.02, 0.05, 0.12, 0.25)))

_MARGIN_STANDARD_ERRORS = 8.0
"""Large, because the residuals of neighbouring steps are strongly correlated."""
_MIN_RESIDUAL_FRACTION = 0.002
"""Of the nominal effectiveness."""
_RIDGE_PENALTY = 1e-6
_MIN_PROP_WASH = 0.1
_MAX_DECAY_EXPONENT = 50
_BIAS_INDEX = CHANNEL_COUNT
"""The regressors are the four controls, the bias, and then the aerodynamic terms."""
_VELOCITY = slice(State.velocity_north, State.velocity_down + 1)


class ControlResponse(NamedTuple):
    """The regression result of one axis. Accelerations are in deg/s^2, or m/s^2 of climb.

    Attributes:
        gains: For each control, the acceleration per unit in a hover.
        gain_margins: For each control, the half-width of its gain's confidence interval.
        independent_excitation: For each control, the RMS that no other regressor explains.
        residual_rms: The unexplained acceleration.
        trims: For each control, the value at which it alone cancels the axis's acceleration.
        timing: The actuator timing of this regression.
        control_acceleration: For each step, the acceleration without the aerodynamic terms,
            scaled to a hover. NaN on unusable steps.
    """

    gains: Doubles
    gain_margins: Doubles
    independent_excitation: Doubles
    residual_rms: float
    trims: Doubles
    timing: ActuatorTiming
    control_acceleration: Doubles


class _AxisSignals(NamedTuple):
    """The measurements of one axis, with a column for each usable step."""

    acceleration: Doubles
    prop_wash: Doubles
    """The dynamic pressure relative to a hover, which scales the controls' effect."""
    aerodynamic_terms: Doubles


def _compute_axis_signals(steps: UsableSteps) -> list[_AxisSignals]:
    """Return the signals of each axis, evaluated at the midpoint of each usable step."""
    before = steps.state[:, steps.columns - 1].astype(float)
    after = steps.state[:, steps.columns].astype(float)
    midpoint = (before + after) / 2
    body_frame = (compute_body_frame(before) + compute_body_frame(after)) / 2

    gravity = [[0.0], [0.0], [GRAVITY_MPS2]]
    specific_force = (after - before)[_VELOCITY] / after[State.dt] - gravity
    thrust_to_weight = (body_frame[0] * specific_force).sum(0) / GRAVITY_MPS2
    prop_wash = np.maximum(thrust_to_weight, _MIN_PROP_WASH)
    airspeed_ratio = np.sqrt(prop_wash)

    axial_speed, right_speed, belly_speed = (body_frame * midpoint[_VELOCITY]).sum(1)
    roll_rate, pitch_rate, _, yaw_rate = compute_axis_rates(midpoint)
    roll_rate_rps = midpoint[State.p]
    rate_changes = compute_axis_rates(after) - compute_axis_rates(before)
    roll_acceleration, pitch_acceleration, _, yaw_acceleration = rate_changes / after[State.dt]
    climb_acceleration = GRAVITY_MPS2 * (thrust_to_weight - 1)

    # Damping and cross flow; then, for pitch and yaw, inertial and gyroscopic coupling.
    roll_terms = [airspeed_ratio * roll_rate, airspeed_ratio * right_speed]
    pitch_terms = [airspeed_ratio * pitch_rate, airspeed_ratio * belly_speed]
    pitch_terms += [roll_rate_rps * yaw_rate, yaw_rate]
    yaw_terms = [airspeed_ratio * yaw_rate, airspeed_ratio * right_speed]
    yaw_terms += [roll_rate_rps * pitch_rate, pitch_rate]
    return [
        _AxisSignals(roll_acceleration, prop_wash, np.array(roll_terms)),
        _AxisSignals(pitch_acceleration, prop_wash, np.array(pitch_terms)),
        _AxisSignals(climb_acceleration, np.ones_like(prop_wash), np.array([axial_speed])),
        _AxisSignals(yaw_acceleration, prop_wash, np.array(yaw_terms)),
    ]


class _ResponseRegression:
    """The regressions of one recording, with the data that they share."""

    def __init__(self, steps: UsableSteps) -> None:
        self._steps = steps
        self._signals = _compute_axis_signals(steps)
        self._mean_controls = steps.controls[:, steps.columns].mean(1, dtype=float)
        self._flight_step_counts = np.diff(steps.flight_offsets, append=len(steps.columns))
        times_s = np.cumsum(steps.state[State.dt], dtype=float)[steps.columns]
        start_times_s = times_s[steps.flight_offsets].repeat(self._flight_step_counts)
        self._flight_times_s = times_s - start_times_s

    def fit_axes(self, timing: ActuatorTiming) -> list[ControlResponse]:
        """Return the response of each axis, assuming `timing`."""
        steps = self._steps
        actuator_outputs = simulate_actuators(steps.state, steps.controls, timing)
        centred_controls = actuator_outputs[:, steps.columns] - self._mean_controls[:, None]
        return [self._fit_axis(axis, timing, centred_controls) for axis in range(CHANNEL_COUNT)]

    def _fit_axis(
        self, axis: int, timing: ActuatorTiming, centred_controls: Doubles
    ) -> ControlResponse:
        """Solve the ridge regression of `axis`."""
        acceleration, prop_wash, aerodynamic_terms = self._signals[axis]
        rows = np.vstack([prop_wash * centred_controls, prop_wash, aerodynamic_terms, acceleration])
        _, lag_s = timing
        self._remove_initial_transients(rows, prop_wash, lag_s)
        regressors = rows[:-1]
        target = rows[-1]
        inverse_gram = np.linalg.inv(
            regressors @ regressors.T + _RIDGE_PENALTY * np.eye(len(regressors))
        )
        coefficients = inverse_gram @ (regressors @ target)
        gains = coefficients[:CHANNEL_COUNT]
        bias = coefficients[_BIAS_INDEX]
        aerodynamic_acceleration = coefficients[_BIAS_INDEX + 1 :] @ aerodynamic_terms

        residual_rms = math.sqrt(np.mean((target - coefficients @ regressors) ** 2))
        noise_rms = max(residual_rms, _MIN_RESIDUAL_FRACTION * NOMINAL_EFFECTIVENESS[axis])
        unit_standard_errors = np.sqrt(abs(inverse_gram.diagonal()[:CHANNEL_COUNT]))
        control_acceleration = np.full(self._steps.state.shape[1], np.nan)
        control_acceleration[self._steps.columns] = (
            acceleration - aerodynamic_acceleration
        ) / prop_wash
        return ControlResponse(
            gains=gains,
            gain_margins=_MARGIN_STANDARD_ERRORS * noise_rms * unit_standard_errors,
            independent_excitation=1 / (unit_standard_errors * math.sqrt(len(target))),
            residual_rms=residual_rms,
            trims=self._mean_controls - bias / np.where(gains, gains, np.inf),
            timing=timing,
            control_acceleration=control_acceleration,
        )

    def _remove_initial_transients(self, rows: Doubles, prop_wash: Doubles, lag_s: float) -> None:
        """Project the decay of each flight's unknown initial actuator state out of `rows`."""
        offsets = self._steps.flight_offsets
        exponents = np.minimum(self._flight_times_s / lag_s, _MAX_DECAY_EXPONENT)
        transient = prop_wash * np.exp(-exponents)
        amplitudes = np.add.reduceat(rows * transient, offsets, 1)
        amplitudes /= np.add.reduceat(transient * transient, offsets)
        rows -= transient * amplitudes.repeat(self._flight_step_counts, 1)


def measure_responses(
    steps: UsableSteps, timings: Sequence[ActuatorTiming] = COARSE_TIMINGS
) -> list[ControlResponse]:
    """Return the response of each axis, at the one of `timings` with the smallest residual.

    With fewer than `MIN_STEP_COUNT` usable steps, the gains are zero and their margins infinite.
    """
    if len(steps.columns) < MIN_STEP_COUNT:
        unknown_response = ControlResponse(
            gains=np.zeros(CHANNEL_COUNT),
            gain_margins=np.full(CHANNEL_COUNT, np.inf),
            independent_excitation=np.zeros(CHANNEL_COUNT),
            residual_rms=np.inf,
            trims=np.zeros(CHANNEL_COUNT),
            timing=timings[0],
            control_acceleration=np.full(steps.state.shape[1], np.nan),
        )
        return [unknown_response] * CHANNEL_COUNT
    regression = _ResponseRegression(steps)
    best_responses = regression.fit_axes(timings[0])
    for timing in timings[1:]:
        for axis, response in enumerate(regression.fit_axes(timing)):
            if response.residual_rms < best_responses[axis].residual_rms:
                best_responses[axis] = response
    return best_responses
