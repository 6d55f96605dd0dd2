"""Output-error identification: regularized least squares on the simulator's predictions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from hoverpilot.calibration.priors import DEFAULT_PARAMETERS, NONLINEAR_PRIORS, Prior, build_priors
from hoverpilot.calibration.segments import OUTPUT_CHANNELS, Segments
from hoverpilot.flight.channels import Channel
from hoverpilot.flight.state import Doubles
from hoverpilot.sim.airframe import Airframe, get_field_limits

_HORIZON_FRACTIONS = (0.25, 0.6, 1.0, 1.0)
"""The part of each segment that each pass fits. Poor initial estimates diverge over long horizons,
and the last pass only updates the weights."""
_MAX_EVALUATION_COUNT = 15
_COST_TOLERANCE = 1e-3
_FINITE_DIFFERENCE_STEP = 0.01
"""In z-scores; far above float32's rounding error."""
_MIN_OUTPUT_ERRORS = np.array([0.1, 0.05, 0.002, 0.05, 0.002, 0.002])
"""For each of `OUTPUT_CHANNELS`, the RMS error below which its weight stops growing."""
_MAX_ERROR = 1e6
_MIN_OUTPUT_CHANGE = 1e-9
_WIND_LIMITS_MPS = (-20, 20)


@dataclass
class AirframeFit:
    """Parameter estimates, as z-scores of their priors.

    Attributes:
        active_channels: The channels whose axes are not locked.
        priors: The fitted parameters, in the order of the arrays.
        z_scores: The estimates.
        standard_errors: Their standard errors, in z-scores.
    """

    active_channels: Collection[Channel]
    priors: dict[str, Prior]
    z_scores: Doubles
    standard_errors: Doubles

    def get_estimates(self) -> dict[str, tuple[float, float]]:
        """Return the value and standard error of each fitted `Airframe` field, in its units."""
        estimates = {}
        for (name, prior), z_score, z_error in zip(
            self.priors.items(), self.z_scores, self.standard_errors, strict=True
        ):
            value = float(prior.compute_value(z_score))
            standard_error = z_error * prior.standard_deviation
            if prior.is_logarithmic:
                standard_error *= value
            estimates[name] = (value, standard_error)
        return {name: estimates[name] for name in Airframe.model_fields if name in estimates}

    def predict_outputs(self, segments: Segments) -> Doubles:
        """Return the prediction of `segments.measured` by the current estimates."""
        return self.predict_batch(segments, self.z_scores[None])[0]

    def predict_batch(self, segments: Segments, z_score_sets: Doubles) -> Doubles:
        """Return a prediction of `segments.measured` for each row of `z_score_sets`."""
        set_count = len(z_score_sets)
        parameters = {name: np.full(set_count, value) for name, value in DEFAULT_PARAMETERS.items()}
        for (name, prior), z_scores in zip(self.priors.items(), z_score_sets.T, strict=True):
            parameters[name] = prior.compute_value(z_scores)
        return segments.simulate_outputs(parameters, self.active_channels)


class _LeastSquaresProblem:
    """The residuals of one pass: the weighted prediction errors, followed by the z-scores.

    Each output is weighted by the inverse of its RMS error at the start of the pass, and so that
    each segment counts as one observation.
    """

    def __init__(self, fit: AirframeFit, segments: Segments) -> None:
        self._fit = fit
        self._segments = segments
        self._output_mask = np.isin(list(OUTPUT_CHANNELS.values()), list(fit.active_channels))
        rms_errors = _compute_rms(_compute_errors(fit.predict_outputs(segments), segments))
        sample_count = segments.measured.shape[1]
        self._weights = 1 / (np.maximum(rms_errors, _MIN_OUTPUT_ERRORS) * np.sqrt(sample_count))

    def compute_residuals(self, z_scores: Doubles) -> Doubles:
        return np.concatenate([self._compute_weighted_errors(z_scores[None])[0], z_scores])

    def compute_jacobian(self, z_scores: Doubles) -> Doubles:
        """Return the forward differences of the residuals, from one batch of simulations."""
        identity = np.eye(len(z_scores))
        offsets = np.vstack([np.zeros(len(z_scores)), _FINITE_DIFFERENCE_STEP * identity])
        errors = self._compute_weighted_errors(z_scores + offsets)
        return np.vstack([(errors[1:] - errors[0]).T / _FINITE_DIFFERENCE_STEP, identity])

    def _compute_weighted_errors(self, z_score_sets: Doubles) -> Doubles:
        """Return a row of the active outputs' weighted errors for each row of `z_score_sets`."""
        predicted = self._fit.predict_batch(self._segments, z_score_sets)
        errors = _compute_errors(predicted, self._segments) * self._weights[:, None, None]
        return errors[:, self._output_mask].reshape(len(z_score_sets), -1)


def fit_airframe(
    segments: Segments,
    active_channels: Collection[Channel],
    initial_estimates: Mapping[str, float],
    include_nonlinear: bool,
) -> AirframeFit:
    """Fit the simulator's parameters to `segments`.

    Args:
        segments: The training data.
        active_channels: The channels whose axes are not locked.
        initial_estimates: The prior medians that differ from the default airframe's.
        include_nonlinear: Also fit `NONLINEAR_PRIORS`.
    """
    priors = build_priors(initial_estimates, active_channels)
    if include_nonlinear:
        priors |= NONLINEAR_PRIORS
    lower, upper = np.array([_compute_bounds(name, prior) for name, prior in priors.items()]).T
    z_scores = np.clip(0.0, lower + _FINITE_DIFFERENCE_STEP, upper - _FINITE_DIFFERENCE_STEP)
    fit = AirframeFit(active_channels, priors, z_scores, np.ones(len(priors)))
    for fraction in _HORIZON_FRACTIONS:
        problem = _LeastSquaresProblem(fit, segments.truncate_horizon(fraction))
        result = least_squares(
            problem.compute_residuals,
            fit.z_scores,
            problem.compute_jacobian,
            (lower, upper),
            ftol=_COST_TOLERANCE,
            max_nfev=_MAX_EVALUATION_COUNT,
        )
        fit.z_scores = result.x
    fit.standard_errors = _compute_standard_errors(result.jac, result.fun, len(segments))
    return fit


def compute_prediction_errors(segments: Segments, predicted: Doubles) -> tuple[Doubles, Doubles]:
    """Return each output's RMS error, and that error relative to the output's RMS change."""
    rms_errors = _compute_rms(_compute_errors(predicted, segments))
    rms_changes = _compute_rms(segments.measured - segments.measured[:, :1])
    return rms_errors, rms_errors / np.maximum(rms_changes, _MIN_OUTPUT_CHANGE)


def _compute_bounds(name: str, prior: Prior) -> list[float]:
    """Return the z-scores of the minimum and maximum of the parameter `name`."""
    limits = get_field_limits(name) if name in Airframe.model_fields else _WIND_LIMITS_MPS
    return [prior.compute_z_score(limit) for limit in limits]


def _compute_errors(predicted: Doubles, segments: Segments) -> Doubles:
    """Return the prediction errors. Those of a diverged simulation are large but finite."""
    errors = np.nan_to_num(predicted - segments.measured, nan=_MAX_ERROR)
    return errors.clip(-_MAX_ERROR, _MAX_ERROR)


def _compute_rms(values: Doubles) -> Doubles:
    """Return the RMS of each output of the (outputs, samples, segments) `values`."""
    return np.sqrt(np.mean(values**2, (1, 2)))


def _compute_standard_errors(jacobian: Doubles, residuals: Doubles, segment_count: int) -> Doubles:
    """Return the cluster-robust (sandwich) standard errors, with one cluster for each segment."""
    parameter_count = jacobian.shape[1]
    gradients = (jacobian * residuals[:, None])[:-parameter_count]
    segment_gradients = gradients.reshape(-1, segment_count, parameter_count).sum(0)
    gradient_covariance = segment_gradients.T @ segment_gradients + np.eye(parameter_count)
    inverse_hessian = np.linalg.inv(jacobian.T @ jacobian)
    return np.sqrt((inverse_hessian @ gradient_covariance @ inverse_hessian).diagonal())
