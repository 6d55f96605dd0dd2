"""Online estimation of one channel's control effectiveness, lag and trim.

The model, with all signals normalized to the dynamic pressure of a hover, is

    acceleration = effectiveness * actuator(control) + weathervane * cross_flow - damping * rate
                   + bias

1. All signals are band-pass filtered, which removes the bias: trim offsets and steady wind.
2. The model is fitted by least squares with exponential forgetting (`regression`), once for each
   candidate actuator (`actuator_models`).
3. The fits are averaged with the weights (signal energy / residual energy)^4.
4. A t test decides whether the sign of the effectiveness changes, so reversed channels are found.
5. The trim follows from low-pass filtered signals:

       trim = actuator(control) - acceleration / effectiveness

The filter passes high frequencies, where a strong, slow actuator resembles a weak, fast one. The
ratio of the effectiveness to the lag is therefore more accurate than either value.

Step 5 is the incremental part of incremental nonlinear dynamic inversion; see `control_allocation`.
Paparazzi's `stabilization_indi_simple.c` also estimates the effectiveness in flight, by least mean
squares and with a known actuator.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from hoverpilot.control.actuator_models import (
    LAGS_S,
    MODEL_COUNT,
    TIME_CONSTANTS_S,
    ActuatorModelState,
    advance_actuator_models,
    reset_actuator_models,
)
from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.conventions import AILERON, RUDDER, THROTTLE, TILT_CHANNELS
from hoverpilot.control.geometry import clip
from hoverpilot.control.motion import MotionState
from hoverpilot.control.parameters import EstimatorParameters
from hoverpilot.control.records import Array
from hoverpilot.control.regression import (
    ACCELERATION,
    CONTROL,
    CROSS_FLOW,
    RATE,
    SIGNAL_COUNT,
    TRANSIENT,
    accumulate_gram_matrix,
    solve_regression,
)
from hoverpilot.flight.state import GRAVITY_MPS2

# Limits of the magnitude of the effectiveness, by channel.
MIN_EFFECTIVENESS = np.array([0.4, 0.4, 4.0, 0.4])
INITIAL_EFFECTIVENESS = np.array([400.0, 400.0, 30.0, 400.0])
"""High, so that the first controls are small. It is the upper limit until a fit is significant."""
MAX_EFFECTIVENESS = np.array([3000.0, 3000.0, 30.0, 3000.0])
MIN_GROUND_ROLL_EFFECTIVENESS = 5.0

INITIAL_MODEL = 3
"""The actuator model whose lag is assumed at the start of a flight."""
TYPICAL_MODEL = 2
"""The actuator model whose input energy decides whether old samples are forgotten."""
MAX_SAMPLE_COUNT = 100
FITTED_DEGREES_OF_FREEDOM = 3
NOISE_FILTER_S = 2.0
MAX_NOISE_TRIM_FILTER_S = 0.3
HOVER_TRIM_FILTER_S = 1.0
MAX_WEATHERVANE_PRIOR_EFFECTIVENESS = 40.0
"""The weathervane prior grows with the effectiveness, up to this effectiveness."""
COUPLING_PRIOR = 0.5
"""Prior standard deviation of the aileron's and the throttle's `cross_flow` coefficient."""
MAX_DAMPING_PER_S = 30.0
MAX_PERCUSSION_DISTANCE_M = 0.8
MAX_REVERSAL_THRESHOLD = 30.0
"""Upper limit of the significance threshold in the sign reversal score."""
MIN_CONTROL_MARGIN = 0.2
RECOVERY_DATA_RETENTION = 0.1
THROTTLE_REVERSAL_PERIOD_S = 2.5


class EstimatorState:
    """The estimates for one channel, followed by the estimator's internal state."""

    effectiveness: float
    """Acceleration per unit of control in a hover. Negative if the channel is reversed."""
    t_statistic: float
    """The magnitude of the fitted effectiveness divided by its standard error."""
    sign_reversal_score: float
    """0 if the fit agrees with the sign of `effectiveness`; near 1 if the sign is about to flip."""
    lag_s: float
    """The actuator's delay plus its time constant."""
    trim: float
    """The control at which the acceleration would be zero now."""
    hover_trim: float
    """The mean of `trim` in a steady hover. It is retained from one flight to the next."""
    pending_rate_change: float
    """The change of rate that the controls already sent will still cause, in rad/s or m/s."""
    weathervane: float
    """Acceleration per m/s of cross flow."""
    damping_per_s: float
    """Deceleration per unit of rate."""
    percussion_distance_m: float
    """How far the centre of percussion, which this surface does not accelerate, lies ahead."""
    mean_cross_flow: float
    """The normalized cross flow, filtered like `trim`."""
    mean_rate: float
    """The normalized rate, filtered like `trim`."""

    effectiveness_limit: float
    """The current upper limit of the magnitude of `effectiveness`."""
    sample_count: int
    """The number of samples with a positive weight, up to `MAX_SAMPLE_COUNT`."""
    residual_energy: float
    noise_variance: float
    previous_acceleration: float
    previous_acceleration_change: float
    actuators: ActuatorModelState
    trim_signals: Annotated[Array[float], SIGNAL_COUNT, MODEL_COUNT]
    """The regression signals after the trim filter."""
    low_passed_signals: Annotated[Array[float], SIGNAL_COUNT, MODEL_COUNT]
    signal_baselines: Annotated[Array[float], SIGNAL_COUNT, MODEL_COUNT]
    """The state of the high-pass stage, which is subtracted from `low_passed_signals`."""
    signals: Annotated[Array[float], SIGNAL_COUNT, MODEL_COUNT]
    """The regression signals of the last step: raw at first, then band-pass filtered."""
    gram_matrix: Annotated[Array[float], SIGNAL_COUNT, SIGNAL_COUNT, MODEL_COUNT]
    low_passed_lateral_acceleration: float
    lateral_acceleration_baseline: float
    angular_correlation: float
    """The sum of control times angular acceleration, over the excited samples."""
    lateral_correlation: float
    """The sum of control times lateral acceleration, over the excited samples."""


class Measurement(NamedTuple):
    """One channel's motion over one step, normalized to the dynamic pressure of a hover."""

    acceleration: float
    rate: float
    cross_flow: float
    """The main disturbance: yaw acceleration for the aileron, axial airspeed for the throttle."""
    lateral_acceleration: float


class _WeightedSums(NamedTuple):
    """Sums over the actuator models, each term multiplied by the model's weight."""

    weight: float
    effectiveness: float
    weathervane: float
    damping: float
    input_energy: float
    residual_energy: float
    lag_s: float
    trim_control: float
    band_passed_control: float
    pending_impulse_s: float
    transient_acceleration: float
    transient_rate_change: float


@compile_in_kernels
def reset_estimator(estimator: EstimatorState, channel: int) -> None:
    """Start a flight, retaining only `hover_trim` and the sign of the effectiveness."""
    reset_actuator_models(estimator.actuators, estimator.hover_trim)
    estimator.effectiveness_limit = INITIAL_EFFECTIVENESS[channel]
    estimator.effectiveness = math.copysign(estimator.effectiveness_limit, estimator.effectiveness)
    estimator.t_statistic = 0.0
    estimator.sign_reversal_score = 0.0
    estimator.lag_s = LAGS_S[channel, INITIAL_MODEL]
    estimator.trim = estimator.hover_trim
    estimator.pending_rate_change = 0.0
    estimator.weathervane = 0.0
    estimator.damping_per_s = 0.0
    estimator.percussion_distance_m = 0.0
    estimator.sample_count = 0
    estimator.residual_energy = 0.0
    estimator.noise_variance = 0.0
    estimator.gram_matrix[:] = 0.0
    estimator.angular_correlation = 0.0
    estimator.lateral_correlation = 0.0


@compile_in_kernels
def compute_measurement(motion: MotionState, channel: int) -> Measurement:
    """Return the measurement of `channel` for the last step of `motion`."""
    if channel == THROTTLE:
        return Measurement(motion.thrust_mps2 - GRAVITY_MPS2, 0.0, motion.axial_airspeed_mps, 0.0)
    # Control moments scale with the dynamic pressure; the other moments scale with the airspeed.
    pressure_scale = 1 / motion.pressure_ratio
    airspeed_scale = 1 / math.sqrt(motion.pressure_ratio)
    channel_motion = motion.channels[channel]
    cross_flow = airspeed_scale * channel_motion.mean_cross_flow_mps
    if channel == AILERON:  # a side force on the fin causes roll as well as yaw
        cross_flow = pressure_scale * motion.channels[RUDDER].acceleration_rps2
    return Measurement(
        pressure_scale * channel_motion.acceleration_rps2,
        airspeed_scale * channel_motion.mean_rate_rps,
        cross_flow,
        pressure_scale * channel_motion.lateral_acceleration_mps2,
    )


@compile_in_kernels
def update_estimator(
    estimator: EstimatorState,
    channel: int,
    control: float,
    measurement: Measurement,
    sample_weight: float,
    is_excited: bool,
    dt: float,
    elapsed_s: float,
    parameters: EstimatorParameters,
) -> None:
    """Update all estimates of `channel` with one step.

    Args:
        control: The control that was applied during the step.
        measurement: The motion during the step.
        sample_weight: 1 in a hover, and less where the model is inaccurate. With 0 the sample is
            left out of the regression, but still updates the trim.
        is_excited: Whether the control varied independently of the disturbances.
        dt: The duration of the step in seconds.
        elapsed_s: The time from the start of the flight to the end of the step.
    """
    advance_actuator_models(estimator.actuators, channel, control, dt, elapsed_s)
    _update_noise_variance(estimator, measurement.acceleration, dt)
    _filter_signals(estimator, channel, measurement, dt, elapsed_s, parameters)

    if sample_weight > 0:
        estimator.sample_count = min(estimator.sample_count + 1, MAX_SAMPLE_COUNT)
    forgetting_factor = _compute_forgetting_factor(estimator, dt, parameters)
    accumulate_gram_matrix(
        estimator.gram_matrix, estimator.signals, sample_weight, forgetting_factor
    )

    degrees_of_freedom = clip(
        float(estimator.sample_count - FITTED_DEGREES_OF_FREEDOM),
        1e-6,
        parameters.max_degrees_of_freedom,
    )
    sums = _fit_models(estimator, channel, degrees_of_freedom, parameters)
    estimator.lag_s = sums.lag_s / sums.weight
    estimator.residual_energy = sums.residual_energy / sums.weight
    estimator.weathervane = max(sums.weathervane / sums.weight, 0.0)
    estimator.damping_per_s = clip(sums.damping / sums.weight, 0.0, MAX_DAMPING_PER_S)

    threshold = _compute_significance_threshold(estimator, channel, sample_weight, dt, parameters)
    _update_effectiveness(estimator, channel, sums, degrees_of_freedom, threshold, parameters)
    _update_trim(estimator, channel, sums, parameters)
    _update_percussion_distance(estimator, sums, is_excited and sample_weight == 1, parameters)


@compile_in_kernels
def _update_noise_variance(estimator: EstimatorState, acceleration: float, dt: float) -> None:
    """Estimate the variance of the white noise in `acceleration`.

    Consecutive differences of white noise have a covariance of minus its variance, whereas those
    of the true acceleration are small.
    """
    change = acceleration - estimator.previous_acceleration
    variance = 0.0
    if estimator.sample_count > 2:
        variance = -change * estimator.previous_acceleration_change
    estimator.noise_variance += (variance - estimator.noise_variance) * dt / NOISE_FILTER_S
    estimator.previous_acceleration = acceleration
    estimator.previous_acceleration_change = change


@compile_in_kernels
def _filter_signals(
    estimator: EstimatorState,
    channel: int,
    measurement: Measurement,
    dt: float,
    elapsed_s: float,
    parameters: EstimatorParameters,
) -> None:
    """Advance the trim filter and the band-pass filter, and set `signals` to the latter's output.

    Each filter is initialized with its first input.
    """
    signals = estimator.signals
    for model in range(MODEL_COUNT):
        signals[TRANSIENT, model] = estimator.actuators.initial_transient[model]
        signals[CROSS_FLOW, model] = measurement.cross_flow
        signals[RATE, model] = measurement.rate
        signals[CONTROL, model] = estimator.actuators.mean_output[model]
        signals[ACCELERATION, model] = measurement.acceleration

    trim_filter_s = parameters.trim_filter_lags * estimator.lag_s + parameters.surface_trim_filter_s
    if channel == THROTTLE:
        trim_filter_s = parameters.throttle_trim_filter_s
    noise = math.sqrt(max(estimator.noise_variance, 0.0))
    noise_filter_s = parameters.noise_trim_filter_s * 10 * noise / abs(estimator.effectiveness)
    trim_filter_s += min(noise_filter_s, MAX_NOISE_TRIM_FILTER_S)

    is_first_step = elapsed_s <= dt
    is_first_sample = estimator.sample_count == 0
    trim_gain = 1.0 if is_first_step else dt / (dt + trim_filter_s)
    low_pass_gain = 1.0 if is_first_sample else dt / (dt + parameters.low_pass_s)
    baseline_gain = 1.0 if is_first_sample else dt / (dt + parameters.high_pass_s)

    trim_signals = estimator.trim_signals
    low_passed = estimator.low_passed_signals
    baselines = estimator.signal_baselines
    for signal in range(SIGNAL_COUNT):
        for model in range(MODEL_COUNT):
            index = (signal, model)
            trim_signals[index] += trim_gain * (signals[index] - trim_signals[index])
            low_passed[index] += low_pass_gain * (signals[index] - low_passed[index])
            baselines[index] += baseline_gain * (low_passed[index] - baselines[index])
            signals[index] = low_passed[index] - baselines[index]
    estimator.mean_cross_flow = trim_signals[CROSS_FLOW, 0]
    estimator.mean_rate = trim_signals[RATE, 0]

    estimator.low_passed_lateral_acceleration += low_pass_gain * (
        measurement.lateral_acceleration - estimator.low_passed_lateral_acceleration
    )
    estimator.lateral_acceleration_baseline += baseline_gain * (
        estimator.low_passed_lateral_acceleration - estimator.lateral_acceleration_baseline
    )


@compile_in_kernels
def _compute_forgetting_factor(
    estimator: EstimatorState, dt: float, parameters: EstimatorParameters
) -> float:
    """Return 1 while the input energy is low, to prevent covariance windup without excitation."""
    required_energy = parameters.min_acceleration_energy / estimator.effectiveness**2
    threshold = min(required_energy, parameters.max_input_energy) + parameters.min_input_energy
    if estimator.gram_matrix[CONTROL, CONTROL, TYPICAL_MODEL] > threshold:
        return 1 - dt / parameters.forgetting_s
    return 1.0


@compile_in_kernels
def _fit_models(
    estimator: EstimatorState,
    channel: int,
    degrees_of_freedom: float,
    parameters: EstimatorParameters,
) -> _WeightedSums:
    """Solve the regression for each actuator model, and sum the results weighted by their fit."""
    # A ridge term is the residual variance divided by the coefficient's prior variance.
    residual_variance = estimator.residual_energy / max(degrees_of_freedom, 1.0) + 1e-6
    cross_flow_prior = COUPLING_PRIOR
    if channel in TILT_CHANNELS:
        magnitude = min(abs(estimator.effectiveness), MAX_WEATHERVANE_PRIOR_EFFECTIVENESS)
        cross_flow_prior = parameters.weathervane_prior_s_per_m * magnitude
    cross_flow_ridge = residual_variance / cross_flow_prior**2 + 1e-6
    rate_ridge = residual_variance / parameters.damping_prior_per_s**2 + 1e-6
    signal_energy = estimator.gram_matrix[ACCELERATION, ACCELERATION, 0] + 1e-9

    total_weight = effectiveness = weathervane = damping = input_energy = residual_energy = 0.0
    lag_s = trim_control = band_passed_control = pending_impulse_s = 0.0
    transient_acceleration = transient_rate_change = 0.0
    for model in range(MODEL_COUNT):
        fit = solve_regression(estimator.gram_matrix, model, cross_flow_ridge, rate_ridge)
        model_residual = fit.residual_energy + parameters.residual_floor * signal_energy
        weight = (signal_energy / model_residual) ** 4
        total_weight += weight
        effectiveness += weight * fit.control_coefficient
        weathervane += weight * fit.cross_flow_coefficient
        damping -= weight * fit.rate_coefficient
        input_energy += weight * fit.input_energy
        residual_energy += weight * model_residual
        lag_s += weight * LAGS_S[channel, model]
        trim_control += weight * estimator.trim_signals[CONTROL, model]
        band_passed_control += weight * estimator.signals[CONTROL, model]
        pending_impulse_s += weight * estimator.actuators.pending_impulse_s[model]
        transient = weight * fit.transient_coefficient * estimator.trim_signals[TRANSIENT, model]
        transient_acceleration += transient
        transient_rate_change += transient * TIME_CONSTANTS_S[channel, model]
    return _WeightedSums(
        total_weight,
        effectiveness,
        weathervane,
        damping,
        input_energy,
        residual_energy,
        lag_s,
        trim_control,
        band_passed_control,
        pending_impulse_s,
        transient_acceleration,
        transient_rate_change,
    )


@compile_in_kernels
def _compute_significance_threshold(
    estimator: EstimatorState,
    channel: int,
    sample_weight: float,
    dt: float,
    parameters: EstimatorParameters,
) -> float:
    """Return the t statistic above which the fitted sign is accepted."""
    if channel == THROTTLE:
        threshold = parameters.throttle_significance
        min_observation_s = parameters.throttle_min_observation_s
    else:
        threshold = parameters.surface_significance
        min_observation_s = parameters.surface_min_observation_s
    if sample_weight != 1:
        threshold += parameters.recovery_significance_margin
    # With few samples the regression overfits, and the t statistic is too high.
    observation_s = estimator.sample_count * dt * sample_weight + 1e-3
    return threshold + (min_observation_s / observation_s) ** 5


@compile_in_kernels
def _update_effectiveness(
    estimator: EstimatorState,
    channel: int,
    sums: _WeightedSums,
    degrees_of_freedom: float,
    significance_threshold: float,
    parameters: EstimatorParameters,
) -> None:
    """Update `effectiveness`, `t_statistic` and `sign_reversal_score` from the fit."""
    fitted = sums.effectiveness / sums.weight
    residual_energy = sums.residual_energy + 1e-6 * sums.weight
    standard_error = math.sqrt(residual_energy / (sums.input_energy * degrees_of_freedom))
    estimator.t_statistic = abs(fitted) / standard_error

    if channel == THROTTLE:
        # Thrust-to-weight ratios vary little, so use the posterior mean of a Gaussian prior.
        prior = parameters.throttle_prior_mps2
        fit_weight = 1 / (1 + (standard_error / parameters.throttle_prior_deviation_mps2) ** 2)
        magnitude = prior + fit_weight * (abs(fitted) - prior)
    else:
        magnitude = abs(fitted) + parameters.standard_error_margin * standard_error
        if estimator.t_statistic > parameters.limit_release_t_statistic:
            estimator.effectiveness_limit = MAX_EFFECTIVENESS[channel]
    magnitude = clip(magnitude, MIN_EFFECTIVENESS[channel], estimator.effectiveness_limit)

    is_significant = estimator.t_statistic > significance_threshold
    sign = fitted if is_significant else estimator.effectiveness
    estimator.effectiveness = math.copysign(magnitude, sign)

    estimator.sign_reversal_score = 0.0
    if fitted * estimator.effectiveness < 0:
        threshold = min(significance_threshold, MAX_REVERSAL_THRESHOLD)
        estimator.sign_reversal_score = estimator.t_statistic / threshold


@compile_in_kernels
def _update_trim(
    estimator: EstimatorState, channel: int, sums: _WeightedSums, parameters: EstimatorParameters
) -> None:
    """Update `trim` and `pending_rate_change`.

    The motor's initial transient decays without any control, so it is counted as a pending change
    of rate instead of as a trim offset.
    """
    transient_scale = 0.0
    if channel == THROTTLE:
        transient_scale = parameters.transient_compensation / sums.weight
    acceleration = estimator.trim_signals[ACCELERATION, 0]
    acceleration -= transient_scale * sums.transient_acceleration
    estimator.trim = sums.trim_control / sums.weight - acceleration / estimator.effectiveness

    impulse_above_trim = sums.pending_impulse_s / sums.weight - estimator.lag_s * estimator.trim
    estimator.pending_rate_change = (
        estimator.effectiveness * impulse_above_trim + transient_scale * sums.transient_rate_change
    )


@compile_in_kernels
def _update_percussion_distance(
    estimator: EstimatorState,
    sums: _WeightedSums,
    use_sample: bool,
    parameters: EstimatorParameters,
) -> None:
    """Estimate -(lateral acceleration) / (angular acceleration) caused by the surface.

    The control is the instrumental variable. Under feedback it is correlated with the gusts, so
    `use_sample` must be true only while the channel is excited.
    """
    if use_sample:
        instrument = sums.band_passed_control * (1 / sums.weight)
        lateral_acceleration = (
            estimator.low_passed_lateral_acceleration - estimator.lateral_acceleration_baseline
        )
        estimator.angular_correlation += instrument * estimator.signals[ACCELERATION, 0]
        estimator.lateral_correlation += instrument * lateral_acceleration
    prior_m = min(
        parameters.lateral_acceleration_prior_mps2 / abs(estimator.effectiveness),
        parameters.max_percussion_prior_m,
    )
    prior_weight = 1e-9  # so small that the prior applies only until there is data
    numerator = (
        prior_m * prior_weight - estimator.lateral_correlation * estimator.angular_correlation
    )
    distance_m = numerator / (estimator.angular_correlation**2 + prior_weight)
    estimator.percussion_distance_m = clip(distance_m, 0.0, MAX_PERCUSSION_DISTANCE_M)


@compile_in_kernels
def update_hover_trim(estimator: EstimatorState, dt: float) -> None:
    """Move `hover_trim` toward `trim`. Call it on each step of a steady hover."""
    gain = min(dt / HOVER_TRIM_FILTER_S, 1.0)
    estimator.hover_trim += (clip(estimator.trim, -1.0, 1.0) - estimator.hover_trim) * gain


@compile_in_kernels
def discount_samples(estimator: EstimatorState) -> None:
    """Reduce the weight of all past samples. Those of a recovery describe a hover poorly."""
    for row in range(SIGNAL_COUNT):
        for column in range(SIGNAL_COUNT):
            for model in range(MODEL_COUNT):
                estimator.gram_matrix[row, column, model] *= RECOVERY_DATA_RETENTION


@compile_in_kernels
def decay_effectiveness_limit(
    estimator: EstimatorState, dt: float, parameters: EstimatorParameters
) -> None:
    """Lower a surface's assumed effectiveness during the ground roll, where it is unobservable.

    The deflection therefore grows until the nose rises.
    """
    limit = estimator.effectiveness_limit * (1 - dt / parameters.ground_roll_decay_s)
    estimator.effectiveness_limit = max(limit, MIN_GROUND_ROLL_EFFECTIVENESS)


@compile_in_kernels
def alternate_unobserved_sign(estimator: EstimatorState, dt: float, elapsed_s: float) -> None:
    """Flip the throttle's sign periodically while the aircraft has never left the floor.

    The floor hides the response to the throttle, so a reversed throttle is found only by trial.
    """
    is_period_end = elapsed_s % THROTTLE_REVERSAL_PERIOD_S > THROTTLE_REVERSAL_PERIOD_S - dt
    if estimator.sample_count == 0 and is_period_end:
        estimator.effectiveness = -estimator.effectiveness


@compile_in_kernels
def compute_available_acceleration(estimator: EstimatorState) -> float:
    """Return the acceleration that the channel can produce in both directions in a hover."""
    return abs(estimator.effectiveness) * max(1 - abs(estimator.trim), MIN_CONTROL_MARGIN)
