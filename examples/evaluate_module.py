"""Evaluate a torch module on your own task: hold a height of 3 m.

uv run python examples/evaluate_module.py
"""

import torch
from torch import nn

import hoverpilot

TASK = {
    "control_mode": "throttle",
    "observe": {
        "height_error_m": "height_m - 3",
        "altitude_error_m": False,
        "integral_altitude_ms": False,
    },
    "measures": {"miss_m": "abs(height_error_m)"},
    "judge_by": "miss_m",
}


class HeightController(nn.Module):
    """A proportional-derivative controller. It returns the throttle, on [-1, 1]."""

    def forward(self, observations):
        climb_mps = observations[:, :1]
        height_error_m = observations[:, -1:]
        return torch.tanh(0.1 - 0.5 * climb_mps - height_error_m)


def evaluate_controller(**settings):
    return hoverpilot.evaluate(HeightController(), **TASK, **settings)


if __name__ == "__main__":
    report = evaluate_controller()
    print(
        f"Height error: {report['miss_m']:.2f} m; hands off: {report['baseline']['miss_m']:.2f} m"
    )
