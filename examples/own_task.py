"""Define and train a new task: climb to 4 m, then descend and hover at 1 m.

uv run python examples/own_task.py
"""

import hoverpilot

TASK = {
    "control_mode": "throttle",
    "stages": {"topped": "height_m > 3.9"},
    "observe": {
        "off_m": "height_m - (4 - 3 * topped)",
        "topped": True,
        "altitude_error_m": False,
        "integral_altitude_ms": False,
    },
    "reward": {
        "altitude": {"weight": -0.3, "expression": "abs(off_m)"},
        "topped": {"weight": 1, "expression": "topped"},  # or it would stay just below 3.9 m
    },
    "endings": {"too_high": "height_m > 6"},
    "measures": {"miss_m": "abs(height_m - 1)"},
    "judge_by": "miss_m",
    "scenario": "calm",
    "spreads": {"motor_lag_s": [0.1, 0.3]},
    "noise": {"position_m": 0.01},
}


def train_task(**settings):
    return hoverpilot.train(
        sim="builtin", policy_preset="mlp", timesteps=1_500_000, **TASK, **settings
    )


if __name__ == "__main__":
    result = train_task()
    print(f"Final height error: {result.trained['miss_m']:.2f} m")
