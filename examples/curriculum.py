"""Train with callbacks: a wind curriculum, an early stop and an external log.

uv run python examples/curriculum.py
"""

import csv

import hoverpilot

MAX_WIND_MPS = 3.0
WIND_INCREMENT_MPS = 0.5


class WindCurriculum(hoverpilot.TrainingCallback):
    """Start in still air, and add wind whenever nine in ten episodes survive."""

    def on_training_start(self, context):
        context.set_conditions(wind_mps=context.state.setdefault("wind_mps", 0.0))

    def on_update(self, context, metrics):
        if metrics.get("episodes/survival_rate", 0) >= 0.9:
            wind_mps = min(context.state["wind_mps"] + WIND_INCREMENT_MPS, MAX_WIND_MPS)
            context.state["wind_mps"] = wind_mps
            context.set_conditions(wind_mps=wind_mps)


class EarlyStopping(hoverpilot.TrainingCallback):
    """Stop once an evaluation holds the position to within `max_error_m`."""

    def __init__(self, max_error_m):
        self.max_error_m = max_error_m

    def on_evaluation(self, context, metrics):
        if metrics["radial_p95_m"] <= self.max_error_m:
            context.request_stop()


class CsvLogger(hoverpilot.TrainingCallback):
    """Append the step count, the wind and the mean reward of each update to a file."""

    def on_update(self, context, metrics):
        row = [context.steps, context.state["wind_mps"], metrics["reward/total"]]
        with (context.run_directory / "curriculum.csv").open("a", newline="") as file:
            csv.writer(file).writerow(row)


def train_policy(max_error_m=0.8, **settings):
    callbacks = [WindCurriculum(), EarlyStopping(max_error_m), CsvLogger()]
    defaults = {"sim": "builtin", "policy_preset": "mlp", "wind_mps": MAX_WIND_MPS}
    return hoverpilot.train(callbacks=callbacks, **defaults | settings)


if __name__ == "__main__":
    result = train_policy(evaluations=10)
    print(f"{result.trained['radial_p95_m']:.2f} m after {result.steps:,} steps")
