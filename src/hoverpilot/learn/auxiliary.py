"""The base class of a plugin's trainable addition to a run."""

import torch
from torch import nn

from hoverpilot.learn.rollout import Rollout


class Auxiliary(nn.Module):
    """Shapes a rollout's reward or trains on the rollout, with its own optimizer."""

    optimizer: torch.optim.Optimizer
    needs_privileged_state = False
    """Whether rollouts must contain the observation group `privileged`."""
    completed_steps = 0
    """The run's step count before the current rollout. The learner sets it."""

    def shape_rewards(self, rollout: Rollout) -> None:
        """Modify `rollout.reward` in place, before the policy update."""

    def learn(self, rollout: Rollout) -> dict[str, float]:
        """Train on `rollout` after the policy update, and return the metrics to log."""
        return {}
