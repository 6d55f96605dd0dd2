"""Distil the autopilot into a recurrent network, then fine-tune that network with PPO.

uv run python examples/distillation.py
"""

import hoverpilot


def train_student(distillation_steps=1_000_000, fine_tuning_steps=1_000_000, **settings):
    student = hoverpilot.train(
        sim="builtin",
        control_mode="all",
        policy_preset="gru",
        teacher="autopilot",
        timesteps=distillation_steps,
        **settings,
    )
    fine_tuned = hoverpilot.train(
        sim="builtin", init_from=student.checkpoint, timesteps=fine_tuning_steps, **settings
    )
    return student, fine_tuned


if __name__ == "__main__":
    for name, result in zip(("Distilled", "Fine-tuned"), train_student(), strict=True):
        print(f"{name}: radial p95 {result.trained['radial_p95_m']:.2f} m, {result.checkpoint}")
