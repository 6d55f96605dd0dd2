"""The `evaluate` command."""

import json

from hoverpilot.learn.evaluation_options import EvaluateArguments


def run_evaluate(arguments: EvaluateArguments) -> None:
    """Evaluate the policies and their baseline, and print the results."""
    from hoverpilot.learn.policy_evaluation import (
        evaluate_policies,
        format_evaluation,
        serialize_evaluation,
    )

    results = evaluate_policies(arguments)
    if arguments.json_:
        print(json.dumps(serialize_evaluation(arguments, results), indent=2))
    else:
        print(format_evaluation(arguments, results))
