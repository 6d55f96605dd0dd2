from hoverpilot.task.options import TaskOptions
from hoverpilot.view.progress import TrainingProgress
from hoverpilot.view.tables import format_metrics_table

TRAINING_METRICS = {"flight/radial_p95_m": 2.58, "episodes/survival_rate": 0.9}


def create_evaluation(radial_m, survival_rate=1.0):
    return {"evaluation/radial_p95_m": radial_m, "evaluation/survival_rate": survival_rate}


def test_progress_prefers_evaluation_metrics_and_labels_training_metrics(capsys):
    progress = TrainingProgress(100, 0, False, TaskOptions())
    updates = [
        (0, create_evaluation(6.0, 0.0)),
        (10, TRAINING_METRICS),
        (10, create_evaluation(6.0, 0.5)),
        (50, TRAINING_METRICS),
        (100, TRAINING_METRICS),
        (100, create_evaluation(0.36)),
    ]
    for steps, metrics in updates:
        progress.update(steps, metrics)
    progress.close()
    assert capsys.readouterr().err.splitlines() == [
        " 10%  10 steps, with exploration noise: survival 90.0%, radial p95 2.580 m",
        " 50%  50 steps; at 10: survival 50.0%, radial p95 crashed",
        "100%  100 steps: survival 100.0%, radial p95 0.360 m",
    ]


def test_metrics_table_omits_locked_axes_and_marks_crash_penalties():
    metrics = {"survival_rate": 0.0, "altitude_p95_m": 6.0, "roll_error_p95_deg": 180.0}
    table = format_metrics_table({"untrained": metrics}, TaskOptions(control_mode="throttle"))
    assert "altitude p95 crashed" in " ".join(table.split())
    assert "roll" not in table
