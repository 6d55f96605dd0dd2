"""Train your own recurrent actor and feedforward critic, then fly the checkpoint.

uv run python examples/own_networks.py
"""

import torch
from torch import nn

import hoverpilot


class RecurrentActor(nn.Module):
    """Maps one step's inputs and hidden state to the mean action and the next hidden state."""

    memory_size = 32

    def __init__(self, input_size, action_size):
        super().__init__()
        self.cell = nn.GRUCell(input_size, self.memory_size)
        self.head = nn.Linear(input_size + self.memory_size, action_size)

    def forward(self, inputs, hidden_state):
        hidden_state = self.cell(inputs, hidden_state)
        return self.head(torch.cat([inputs, hidden_state], -1)), hidden_state


def create_critic(input_size):
    return nn.Sequential(
        nn.Linear(input_size, 64), nn.ELU(), nn.Linear(64, 64), nn.ELU(), nn.Linear(64, 1)
    )


def train_policy(**settings):
    return hoverpilot.train(actor=RecurrentActor, critic=create_critic, sim="builtin", **settings)


if __name__ == "__main__":
    result = train_policy(scenario="varied", timesteps=2_000_000)
    report = hoverpilot.evaluate(result.checkpoint, scenario="varied")  # needs no class
    print(f"{report['radial_p95_m']:.2f} m, {report['survival_rate']:.0%} survive")
