"""Train a task that ends in success: reach a random height from a random start, and stop there.

uv run python examples/reach_goal.py
"""

import hoverpilot

TASK = {
    "control_mode": "throttle",
    "scenario": "calm",
    "start": {"height_m": [4, 8], "speed_mps": [0, 1]},
    "goal": {"up_m": [-2, 2]},
    "endings": {
        "arrived": {
            "expression": "abs(altitude_error_m) < 0.1 and abs(climb_mps) < 0.1",
            "success": True,
        },
        "lost": "abs(altitude_error_m) > 4",
    },
    "reward": {"lost": {"weight": -10, "expression": "lost"}},  # 1 on the step of that ending
    "judge_by": "success_rate",
}


def main(timesteps=1_000_000, **settings):
    result = hoverpilot.train(
        sim="builtin", policy_preset="mlp", timesteps=timesteps, **TASK, **settings
    )
    before, after = result.untrained["success_rate"], result.trained["success_rate"]
    print(f"Success rate: {before:.0%} before training, {after:.0%} after")

    policy = hoverpilot.load_policy(result.checkpoint)
    env = policy.make_env()
    observation, info = env.reset(seed=0, options={"state": {"height": 6, "velocity_down": 2}})
    while "ending" not in info:
        observation, *_, info = env.step(policy.act(observation))
    print(f"From a descent at 2 m/s: {info['ending']}")


if __name__ == "__main__":
    main()
