"""A static test of whether a policy opposes errors, and equally in both directions."""

import numpy as np
import torch

from hoverpilot.flight.rotations import compute_hover_attitude
from hoverpilot.flight.state import START_HEIGHT_M, STEP_S, Floats, State, create_empty_state
from hoverpilot.learn.policies.policy import GaussianPolicy
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.tracker import FeatureTracker

MIN_EFFECTIVE_MARGIN = 0.2
"""The smallest restoring action, on [-1, 1], that counts as effective."""
_UP_TO_DOWN_SIGNS = [[1], [1], [-1]]


class RecoveryProbe:
    """Evaluates a policy at the probe errors of each axis of `task`, and at their negatives."""

    def __init__(self, task: TaskOptions) -> None:
        self._axes = task.mode.axes
        errors = [probe for axis in self._axes for probe in axis.probes]
        negated_errors = [{name: -value for name, value in error.items()} for error in errors]
        observations = _compute_observations(task, [{}, *errors, *negated_errors])
        self._observations = torch.from_numpy(observations)

    @torch.no_grad()
    def compute_metrics(self, policy: GaussianPolicy) -> dict[str, float]:
        """Return each channel's symmetry error and restoring margins.

        They are in action units, measured from the zero-error action on an axis with a trim.
        """
        case_count = len(self._observations)
        hidden_state = torch.zeros(case_count, policy.memory_size)
        episode_starts = torch.ones(case_count, dtype=torch.bool)
        means = policy.compute_mean(self._observations, hidden_state, episode_starts)[1].numpy()
        paired_means = means[1:].reshape(2, -1, len(self._axes))

        metrics: dict[str, float] = {}
        start_index = 0
        for action_index, axis in enumerate(self._axes):
            end_index = start_index + len(axis.probes)
            trim = 0.0 if axis.trim is None else means[0, action_index]
            axis_means = paired_means[:, start_index:end_index, action_index]
            actions, negated_error_actions = np.tanh(axis_means - trim)
            margins = np.concatenate([-actions, negated_error_actions])
            symmetry_error = abs(actions + negated_error_actions).max()
            effective_fraction = (margins >= MIN_EFFECTIVE_MARGIN).mean()
            metrics[f"{axis.channel}/symmetry_error"] = float(symmetry_error)
            metrics[f"{axis.channel}/minimum_restoring_margin"] = float(margins.min())
            metrics[f"{axis.channel}/effective_restoring_fraction"] = float(effective_fraction)
            start_index = end_index
        return metrics


def _compute_observations(task: TaskOptions, cases: list[dict[str, float]]) -> Floats:
    """Return observations of shape (cases, size). A case gives features by name; the rest are 0."""

    def stack_features(*names: str) -> Floats:
        return np.array([[case.get(name, 0.0) for case in cases] for name in names], np.float32)

    position_m = stack_features("position_long_m", "position_lat_m", "altitude_error_m")
    position_m = position_m * _UP_TO_DOWN_SIGNS
    velocity_mps = stack_features("velocity_long_mps", "velocity_lat_mps", "climb_mps")
    velocity_mps = velocity_mps * _UP_TO_DOWN_SIGNS
    angles_deg = stack_features("roll_error_deg", "lean_long_deg", "lean_lat_deg")
    roll_error_rad, *tilt_rad = np.radians(angles_deg)
    rates_dps = stack_features("roll_rate_dps", "pitch_rate_dps", "yaw_rate_dps")

    # The tracker differentiates positions, so it starts from the position one step earlier.
    tracker = FeatureTracker(task, len(cases))
    state = create_empty_state(len(cases))
    state[State.height] = START_HEIGHT_M
    state[State.north : State.down + 1] = position_m - STEP_S * velocity_mps
    state[State.qw : State.qz + 1] = compute_hover_attitude(0.0)[:, None]
    tracker.reset_columns(state, np.arange(len(cases)))

    state[State.dt] = STEP_S
    state[State.north : State.down + 1] = position_m
    state[State.qw : State.qz + 1] = compute_hover_attitude(-roll_error_rad, *tilt_rad)
    state[State.p : State.r + 1] = np.radians(rates_dps)
    controls = np.array(task.get_initial_controls(), np.float32)[:, None].repeat(len(cases), 1)
    return tracker.update(state, controls).observation
