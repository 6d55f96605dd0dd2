"""The entry point of `design-reward`."""

import json

from hoverpilot.lab.reward_design.options import DesignRewardArguments


def run_design_reward(arguments: DesignRewardArguments) -> None:
    """Run or resume a reward search, and print its result."""
    from hoverpilot.lab.reward_design.workflow import design_reward  # imports torch

    summary = design_reward(arguments, arguments.print_message)
    if arguments.json_:
        print(json.dumps(summary))
