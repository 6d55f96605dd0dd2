"""Train with your own algorithm: REINFORCE, on the built-in collectors.

uv run python examples/own_algorithm.py
"""

import numpy as np
import torch

import hoverpilot


class Reinforce(hoverpilot.Algorithm):
    """One policy-gradient step for each rollout. The baseline is the mean over the aircraft."""

    name = "reinforce"

    def __init__(self, policy, plan):
        self.policy = policy
        self.gamma = plan.settings.ppo.gamma
        self.optimizer = torch.optim.Adam(policy.actor.parameters(), lr=0.1)

    def get_optimizers(self):
        return {"actor": self.optimizer}

    def update_policy(self, rollout, progress_fraction, rng):
        returns = rollout.reward.copy()  # (steps, aircraft)
        continues = rollout.termination == 0
        for step in reversed(range(len(returns) - 1)):
            returns[step] += self.gamma * continues[step] * returns[step + 1]
        advantage = returns - returns.mean(axis=1, keepdims=True)
        advantage /= advantage.std() + np.float32(1e-8)

        arrays = (rollout.inputs, rollout.hidden_state[0], rollout.episode_starts)
        mean, _ = self.policy.actor(*map(torch.from_numpy, arrays))
        distribution = torch.distributions.Normal(mean, self.policy.log_std.detach().exp())
        log_prob = distribution.log_prob(torch.from_numpy(rollout.pre_tanh)).sum(-1)
        loss = -(log_prob * torch.from_numpy(advantage)).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": loss.item()}


def train_policy(**settings):
    return hoverpilot.train(algorithm=Reinforce, sim="builtin", **settings)


if __name__ == "__main__":
    result = train_policy()
    print(f"{result.untrained['radial_p95_m']:.2f} m before training")
    print(f"{result.trained['radial_p95_m']:.2f} m after")
