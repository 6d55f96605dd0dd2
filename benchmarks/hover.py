"""The hover precision and the duration of the default training.

python -m benchmarks.hover all [PRESET]   # all channels, with mlp or PRESET: five seeds
python -m benchmarks.hover modes          # every control mode with `none`, untrained and trained
"""

import sys
import tempfile
import time

from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.trainer import train
from hoverpilot.pilot.evaluation import fly_fleet
from hoverpilot.sim.airframe import Airframe
from hoverpilot.sim.conditions import CONTROL_POWER_FIELDS, scenario
from hoverpilot.task.modes import CONTROL_MODES

METRIC_NAMES = (
    "survival_rate",
    "radial_p95_m",
    "altitude_p95_m",
    "roll_error_p95_deg",
    "stick_change_mean",
)
AWKWARD_AIRFRAME = Airframe(
    **{name: 0.7 * getattr(Airframe(), name) for name in CONTROL_POWER_FIELDS},
    servo_lag_s=0.07,
    delay_s=0.02,
    elevator_push_mps2=0.5,
    rudder_push_mps2=0.5,
)
"""The Hover Trainer's airplane, with weaker, slower and non-minimum-phase control surfaces."""


def _train_policy(**settings):
    with tempfile.TemporaryDirectory() as directory:
        start_time_s = time.perf_counter()
        result = train(sim="builtin", quiet=True, tensorboard_log_dir=directory, **settings)
        print(settings, f"{time.perf_counter() - start_time_s:.1f} s", flush=True)
        return load_checkpoint(result.checkpoint).policy()


def _print_metrics(label, policy, conditions):
    metrics = fly_fleet(policy, conditions).measures()
    columns = (f"{key} {metrics[key]:.4f}" for key in METRIC_NAMES)
    print(f"  {label:<10}", *columns, flush=True)


def measure_all_channels(preset="mlp"):
    for seed in range(5):
        policy = _train_policy(control_mode="all", policy_preset=preset, seed=seed)
        for name in ("calm", "varied", "gusty", "upset"):
            _print_metrics(name, policy, scenario(name))
        _print_metrics("awkward", policy, scenario("calm", AWKWARD_AIRFRAME))


def measure_each_mode():
    for mode in CONTROL_MODES:
        policy = _train_policy(control_mode=mode)
        _print_metrics("untrained", policy.create_untrained(), scenario("calm"))
        _print_metrics("trained", policy, scenario("calm"))


if __name__ == "__main__":
    {"all": measure_all_channels, "modes": measure_each_mode}[sys.argv[1]](*sys.argv[2:])
