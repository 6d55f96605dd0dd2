"""The equations of proximal policy optimization (Schulman et al., 2017).

`hoverpilot.learn.algorithms.ppo` applies them to a rollout.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hoverpilot.envs.protocol import Terminations
from hoverpilot.flight.state import Floats
from hoverpilot.learn.policies.policy import GaussianPolicy
from hoverpilot.learn.training_options import PpoOptions
from hoverpilot.task.rows import IS_TERMINAL, Termination

MIN_LEARNING_RATE_SCALE = 0.03


class Minibatch(NamedTuple):
    """Sequences of consecutive steps. Each tensor has shape (steps, sequences, ...).

    A padding step is true in `episode_starts` and false in `valid_mask`.
    """

    inputs: Tensor
    hidden_state: Tensor
    episode_starts: Tensor
    pre_tanh: Tensor
    old_log_prob: Tensor
    advantage: Tensor
    valid_mask: Tensor


def actor_loss(
    policy: GaussianPolicy, batch: Minibatch, options: PpoOptions
) -> tuple[Tensor, Tensor]:
    """Return the scalar loss, and the log probability ratios of shape (steps, sequences).

    The loss is the clipped surrogate loss, minus the entropy bonus, plus a penalty on the squared
    change of the mean action between consecutive steps of an episode.
    """
    mean, _ = policy.actor(batch.inputs, batch.hidden_state[0], batch.episode_starts)
    log_ratio = compute_log_prob(mean, policy.log_std, batch.pre_tanh) - batch.old_log_prob
    loss = compute_surrogate_loss(log_ratio, batch.advantage, options.clip_range)
    if options.entropy_weight:
        loss = loss - options.entropy_weight * policy.log_std.sum()
    if options.smoothing and len(mean) > 1:
        is_same_episode = (~batch.episode_starts[1:]).flatten().float()
        squared_changes = mean.diff(dim=0).square().flatten(0, 1)
        mean_squared_change = (is_same_episode @ squared_changes).sum() / len(is_same_episode)
        loss = loss + options.smoothing * mean_squared_change
    return loss, log_ratio.detach()


def compute_surrogate_loss(log_ratio: Tensor, advantage: Tensor, clip_range: float) -> Tensor:
    """Return the negative of the clipped surrogate objective, averaged over the steps."""
    ratio = log_ratio.exp()
    clipped_ratio = ratio.clamp(1 - clip_range, 1 + clip_range)
    return -torch.minimum(ratio * advantage, clipped_ratio * advantage).mean()


def compute_log_prob(mean: Tensor, log_std: Tensor, pre_tanh: Tensor) -> Tensor:
    """Return the Gaussian log density of `pre_tanh`, summed over the last (action) axis.

    The normalization constant and the Jacobian of tanh are omitted: both cancel in a ratio.
    """
    return (pre_tanh - mean).square() @ (-0.5 * torch.exp(-2 * log_std)) - log_std.sum()


def compute_advantages(
    reward: Floats,
    value: Floats,
    next_value: Floats,
    termination: Terminations,
    gamma: float,
    gae_lambda: float,
) -> Floats:
    """Return generalized advantage estimates. All arrays have shape (steps, aircraft).

    A failure or a success stops the bootstrap, any episode end stops the trace, and an
    interrupted step has an advantage of 0.
    """
    bootstrap_value = np.where(np.take(IS_TERMINAL, termination), 0, next_value)
    advantage = reward + gamma * bootstrap_value - value
    advantage[termination == Termination.interrupted] = 0
    trace_decay = np.float32(gamma * gae_lambda) * (termination == Termination.none)
    for step_index in reversed(range(len(advantage) - 1)):
        advantage[step_index] += trace_decay[step_index] * advantage[step_index + 1]
    return advantage.astype(np.float32, copy=False)


def estimate_kl_divergence(log_ratio: Floats) -> float:
    """Return the mean of (ratio - 1) - log(ratio), a non-negative estimate of KL(old, new)."""
    return float((np.expm1(log_ratio) - log_ratio).mean())


def compute_learning_rate_scale(progress_fraction: float) -> float:
    """Return the factor of every learning rate: a linear decay to `MIN_LEARNING_RATE_SCALE`."""
    return max(MIN_LEARNING_RATE_SCALE, 1 - progress_fraction)
