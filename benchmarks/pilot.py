"""The shipped pilot and the classical autopilot, on hangar airplanes that training never sampled.

python -m benchmarks.pilot [CHECKPOINT] [--aircraft N] [--only ROW ...]
"""

import argparse

import hoverpilot
from hoverpilot.pilot.universal import AutopilotPolicy, shipped
from hoverpilot.task.options import TaskOptions
from tests.helpers.hangar_evaluation import TEST_CONDITIONS, evaluate_policy


def load_named_policy(name):
    """Return the policy `shipped` or `classical`, or else the one in the file `name`."""
    if name == "shipped":
        return shipped()
    if name == "classical":
        return AutopilotPolicy(TaskOptions(control_mode="all"))
    return hoverpilot.load_policy(name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", nargs="*", default=["shipped", "classical"])
    parser.add_argument("--aircraft", type=int, default=1024)
    parser.add_argument("--only", nargs="+", choices=TEST_CONDITIONS, default=TEST_CONDITIONS)
    arguments = parser.parse_args()
    policies = {name: load_named_policy(name) for name in arguments.policy}
    for condition_name in arguments.only:
        for policy_name, policy in policies.items():
            metrics = evaluate_policy(policy, condition_name, arguments.aircraft)
            cells = [f"{name} {value:.4f} " for name, value in metrics.items()]
            print(f"{condition_name:18}{policy_name[-12:]:13}", *cells, flush=True)


if __name__ == "__main__":
    main()
