"""Train the elevator hover with Stable-Baselines3, and evaluate it like a hoverpilot policy.

uv run python examples/stable_baselines3_hover.py
"""

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import hoverpilot
from hoverpilot.envs.sb3 import HoverVecEnv
from hoverpilot.sim.conditions import scenario

ENV_COUNT = 32


def evaluate_model(model):
    """Fly `model` without exploration noise, and return its main metrics as text."""

    def compute_actions(observations):
        actions, _ = model.predict(observations, deterministic=True)
        return actions

    flights = hoverpilot.fly_fleet(compute_actions, scenario("calm"), control_mode="elevator")
    metrics = flights.measures()
    return f"survival {metrics['survival_rate']:.0%}, radial p95 {metrics['radial_p95_m']:.2f} m"


def main(timesteps=300_000):
    env = HoverVecEnv(ENV_COUNT, control_mode="elevator", episode_s=12)
    env = VecNormalize(env, norm_obs=False)
    settings = {"n_steps": 128, "batch_size": 512, "n_epochs": 4, "learning_rate": 1e-3}
    model = PPO("MlpPolicy", env, policy_kwargs={"log_std_init": -1.0}, seed=0, **settings)
    print("Before:", evaluate_model(model))
    model.learn(timesteps)
    print("After:", evaluate_model(model))


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
