"""The metrics by which flights are evaluated and ranked, and their formatting.

A `table` argument is a stack of feature tables, with shape (rows, time, aircraft). A `crashed`
argument is a mask with shape (aircraft,).
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, Protocol

import numpy as np

from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.flight.state import BOUNDARY_RADIUS_M, STEP_S, Floats, Mask
from hoverpilot.task.expressions import Program
from hoverpilot.task.modes import ControlMode
from hoverpilot.task.rows import FIRST_REGISTER_ROW, SUCCESS_CODES, Feature, Memory
from hoverpilot.task.table_entry import TableEntry

SATURATION_THRESHOLD = 0.95
"""A control of larger magnitude counts as saturated."""
OSCILLATION_WINDOW_STEPS = round(1 / STEP_S)
SURVIVAL_RATE_RESOLUTION = 0.05
"""Survival rates are rounded to a multiple of this for ranking."""
CRASH_PENALTY_M = 10 * BOUNDARY_RADIUS_M
ROLL_ERROR_DEG_PER_M = 180
RECOVERED_EXPRESSION = "(radial_m < 0.5) * (abs(altitude_error_m) < 0.5) * (tilt_deg < 30)"

Aggregation = Literal["mean", "p95", "max", "min", "final", "since"]
"""The reduction of a flight's values to one number. `mean` and `p95` exclude the settling time.
`since` is the time from which the value stays above 0."""


class MetricTerm(TableEntry):
    """A custom metric: an expression, aggregated over each flight."""

    expression: str
    over: Aggregation = "mean"
    higher_is_better: bool = False


class MetricTask(Protocol):
    """The members of `TaskOptions` on which metrics depend. They are documented there."""

    @property
    def mode(self) -> ControlMode: ...

    @property
    def has_success_termination(self) -> bool: ...

    def create_program_with_terminations(self) -> Program: ...

    def get_metric_terms(self) -> dict[str, MetricTerm]: ...

    def get_ranking_metric(self) -> str | None: ...


class Metric(NamedTuple):
    """The definition of a built-in metric."""

    label: str
    format_string: str
    channels: tuple[Channel, ...] = CHANNELS
    """The metric applies only if at least one of these channels is active."""
    per_flight: tuple[str, Aggregation] | None = None
    """The expression and aggregation, if it is computed per flight and averaged over survivors."""


_METRES = "{:.3f} m"
_DEGREES = "{:.1f} deg"
_PERCENT = "{:.1%}"
_TILT: tuple[Channel, ...] = ("elevator", "rudder")
_CLIMB: tuple[Channel, ...] = ("throttle",)
_ROLL: tuple[Channel, ...] = ("aileron",)
_POSITION: tuple[Channel, ...] = ("elevator", "throttle", "rudder")
METRICS = {
    "survival_rate": Metric("survival", _PERCENT),
    "success_rate": Metric("success", _PERCENT),
    "radial_p95_m": Metric("radial p95", _METRES, _TILT),
    "longitudinal_p95_m": Metric("longitudinal p95", _METRES, ("elevator",)),
    "lateral_p95_m": Metric("lateral p95", _METRES, ("rudder",)),
    "altitude_p95_m": Metric("altitude p95", _METRES, _CLIMB),
    "tilt_p95_deg": Metric("tilt p95", _DEGREES, _TILT),
    "roll_error_p95_deg": Metric("roll p95", _DEGREES, _ROLL),
    "roll_rate_p95_dps": Metric("roll rate p95", "{:.1f} deg/s", _ROLL),
    "radial_mean_m": Metric("mean radial", _METRES, _TILT),
    "radial_max_m": Metric("largest radial", _METRES, _TILT),
    "tilt_mean_deg": Metric("mean tilt", _DEGREES, _TILT),
    "target_tilt_mean_deg": Metric("mean target tilt", _DEGREES, _TILT),
    "stick_change_mean": Metric("stick change", "{:.4f}"),
    "stick_saturation": Metric("stick saturation", _PERCENT),
    "stick_swing": Metric("stick swing", "{:.3f}"),
    "recovery_s": Metric("recovery", "{:.1f} s", _POSITION, (RECOVERED_EXPRESSION, "since")),
    "recovered_rate": Metric("recovered", _PERCENT, _POSITION, (RECOVERED_EXPRESSION, "final")),
    "roll_total_deg": Metric("total roll", "{:+.0f} deg", _ROLL, ("roll_total_deg", "final")),
    "peak_altitude_m": Metric(
        "peak above the origin", "{:+.2f} m", _CLIMB, ("altitude_error_m + command_up_m", "max")
    ),
    "peak_radial_m": Metric("peak radial", _METRES, _TILT, ("radial_m", "max")),
    "final_radial_m": Metric("final radial", _METRES, _TILT, ("radial_m", "final")),
    "final_altitude_m": Metric(
        "final altitude", "{:+.3f} m", _CLIMB, ("altitude_error_m", "final")
    ),
    "final_speed_mps": Metric("final speed", "{:.2f} m/s", _TILT, ("speed_mps", "final")),
    "final_roll_rate_dps": Metric(
        "final roll rate", "{:+.1f} deg/s", _ROLL, ("roll_rate_dps", "final")
    ),
}
_PRIMARY_METRICS = (
    "survival_rate",
    "radial_p95_m",
    "altitude_p95_m",
    "roll_error_p95_deg",
    "recovery_s",
    "stick_change_mean",
    "stick_swing",
)


class _PercentileMetric(NamedTuple):
    """The 95th percentile of a feature's magnitude, over all steps and aircraft."""

    feature: Feature
    crash_penalty: float
    """Replaces every value of a crashed aircraft, if the metric applies to the control mode."""


_PERCENTILE_METRICS = {
    "radial_p95_m": _PercentileMetric(Feature.radial_m, BOUNDARY_RADIUS_M),
    "longitudinal_p95_m": _PercentileMetric(Feature.forward_m, BOUNDARY_RADIUS_M),
    "lateral_p95_m": _PercentileMetric(Feature.right_m, BOUNDARY_RADIUS_M),
    "altitude_p95_m": _PercentileMetric(Feature.altitude_error_m, BOUNDARY_RADIUS_M),
    "tilt_p95_deg": _PercentileMetric(Feature.tilt_deg, 90.0),
    "roll_error_p95_deg": _PercentileMetric(Feature.roll_error_deg, 180.0),
    "roll_rate_p95_dps": _PercentileMetric(Feature.roll_rate_dps, 180.0),
}


def is_metric_applicable(name: str, mode: ControlMode) -> bool:
    """Return False for a built-in metric of axes that are all locked in `mode`."""
    return name not in METRICS or not set(METRICS[name].channels).isdisjoint(mode.channels)


def compute_penalized_errors(table: Floats, mode: ControlMode, crashed: Mask) -> dict[str, Floats]:
    """Return each percentile metric's absolute errors, (time, aircraft), with crash penalties."""
    errors = {}
    for name, metric in _PERCENTILE_METRICS.items():
        errors[name] = abs(table[metric.feature])
        if is_metric_applicable(name, mode):
            errors[name][:, crashed] = metric.crash_penalty
    return errors


def _compute_p95(values: Floats) -> Floats:
    """Return the 95th percentile along the first axis, by the nearest rank."""
    rank = round(0.95 * (len(values) - 1))
    return np.partition(values, rank, axis=0)[rank]


def _select_survivors(crashed: Mask) -> Mask:
    """Return a mask of the aircraft that did not crash, or of all aircraft if every one did."""
    return crashed if crashed.all() else ~crashed


def compute_step_metrics(
    table: Floats, mode: ControlMode, crashed: Mask | None = None
) -> dict[str, float]:
    """Return the metrics that pool all steps, and so do not require complete flights.

    The control metrics and the mean tilts exclude crashed aircraft.
    """
    if crashed is None:
        crashed = np.zeros(table.shape[2], bool)
    errors = compute_penalized_errors(table, mode, crashed)
    survivors = _select_survivors(crashed)

    def get_magnitudes(features: list[Feature]) -> Floats:
        return abs(table[features][:, :, survivors])

    target_tilts = get_magnitudes([Feature.target_long_deg, Feature.target_lat_deg])
    controls = get_magnitudes([Feature[channel] for channel in mode.channels])
    control_changes = get_magnitudes([Feature[f"{channel}_change"] for channel in mode.channels])
    metrics = {name: _compute_p95(values.ravel()) for name, values in errors.items()} | {
        "radial_mean_m": errors["radial_p95_m"].mean(),
        "radial_max_m": errors["radial_p95_m"].max(),
        "tilt_mean_deg": get_magnitudes([Feature.tilt_deg]).mean(),
        "target_tilt_mean_deg": np.hypot(*target_tilts).mean(),
        "stick_change_mean": control_changes.mean(),
        "stick_saturation": (controls > SATURATION_THRESHOLD).mean(),
    }
    return {name: float(value) for name, value in metrics.items()}


def evaluate_expression(expression: str, table: Floats, task: MetricTask) -> Floats:
    """Return the values of `expression`, with the shape of one row of `table`."""
    from hoverpilot.task.kernel import apply_operation  # Deferred, because it imports Numba.

    program = task.create_program_with_terminations()
    result_row = program.add_expression(expression)
    registers: dict[int, Floats] = {}

    def get_row(index: int) -> Floats:
        return registers[index] if index in registers else table[index].flatten()

    for row, (opcode, left, right, constant) in enumerate(program.operations, FIRST_REGISTER_ROW):
        registers[row] = np.empty(table[0].size, np.float32)
        apply_operation(int(opcode), get_row(left), get_row(right), constant, registers[row])
    return get_row(result_row).reshape(table.shape[1:])


def _compute_control_oscillation(table: Floats, mode: ControlMode) -> Floats:
    """Return each aircraft's largest amplitude of any active control about its moving average.

    Subtracting the moving average removes the trim. The amplitude is sqrt(2) times the RMS.
    """
    controls = table[[Feature[channel] for channel in mode.channels]]
    window = min(OSCILLATION_WINDOW_STEPS, table.shape[1])
    cumulative_sums = np.pad(np.cumsum(controls, 1, np.float64), ((0, 0), (1, 0), (0, 0)))
    averages = (cumulative_sums[:, window:] - cumulative_sums[:, :-window]) / window
    deviations = controls[:, window // 2 :][:, : averages.shape[1]] - averages
    return np.sqrt(2 * np.square(deviations).mean(1)).max(0).astype(np.float32)


def _aggregate_expression(
    expression: str, aggregation: Aggregation, table: Floats, task: MetricTask, settling_steps: int
) -> Floats:
    """Return the `aggregation` of `expression` over time, with shape (aircraft,)."""
    if aggregation == "final":
        return evaluate_expression(expression, table[:, -1:], task)[-1]
    values = evaluate_expression(expression, table, task)
    match aggregation:
        case "mean":
            return values[settling_steps:].mean(0)
        case "p95":
            return _compute_p95(values[settling_steps:])
        case "max":
            return values.max(0)
        case "min":
            return values.min(0)
        case "since":  # If the last value is not positive, this is the flight's duration.
            elapsed_s = table[Feature.time_s] - table[Feature.time_s, 0] + STEP_S
            return np.where(values > 0, 0, elapsed_s).max(0)


def compute_per_flight_metrics(
    table: Floats, task: MetricTask, settling_steps: int = 0
) -> dict[str, Floats]:
    """Return the built-in and custom metrics that have one value per aircraft.

    Means, percentiles and the control oscillation exclude the first `settling_steps`.
    """
    settling_steps = min(settling_steps, table.shape[1] - 1)
    terms = {name: metric.per_flight for name, metric in METRICS.items() if metric.per_flight}
    terms |= {name: (term.expression, term.over) for name, term in task.get_metric_terms().items()}
    metrics = {"stick_swing": _compute_control_oscillation(table[:, settling_steps:], task.mode)}
    for name, (expression, aggregation) in terms.items():
        metrics[name] = _aggregate_expression(expression, aggregation, table, task, settling_steps)
    return metrics


def detect_successes(table: Floats) -> Mask:
    """Return which aircraft reached a success termination, with shape (aircraft,)."""
    return (table[Memory.ending] >= SUCCESS_CODES.start).any(0)


def compute_flight_metrics(
    table: Floats, task: MetricTask, crashed: Mask, settling_steps: int = 0
) -> dict[str, float]:
    """Return every metric. In `table`, a flight that ended early must repeat its last values."""
    settled_table = table[:, min(settling_steps, table.shape[1] - 1) :]
    metrics = {"survival_rate": 1 - float(crashed.mean())}
    if task.has_success_termination:
        metrics["success_rate"] = float(detect_successes(table).mean())
    metrics |= compute_step_metrics(settled_table, task.mode, crashed)
    for name, values in compute_per_flight_metrics(table, task, settling_steps).items():
        metrics[name] = float(values[_select_survivors(crashed)].mean())
    return metrics


def compute_hover_error(metrics: Mapping[str, float]) -> float:
    """Return the default ranking score: a sum of crash, position and roll errors, in metres."""
    return (
        CRASH_PENALTY_M * (1 - metrics["survival_rate"])
        + metrics["radial_p95_m"]
        + metrics["altitude_p95_m"]
        + metrics["roll_error_p95_deg"] / ROLL_ERROR_DEG_PER_M
    )


def _is_higher_better(name: str, task: MetricTask) -> bool:
    custom_term = task.get_metric_terms().get(name)
    if custom_term:
        return custom_term.higher_is_better
    return name in ("survival_rate", "success_rate", "recovered_rate")


def compute_ranking_key(metrics: Mapping[str, float], task: MetricTask) -> tuple[float, ...]:
    """Return a sort key that is lowest for the best policy.

    The key is the rounded crash rate and then the task's ranking metric, or the hover error if the
    task has no ranking metric.
    """
    name = task.get_ranking_metric()
    if name is None:
        return (compute_hover_error(metrics),)
    cost = abs(metrics[name]) if name in METRICS else metrics[name]
    if _is_higher_better(name, task):
        cost = -cost
    crash_rate_bin = round((1 - metrics["survival_rate"]) / SURVIVAL_RATE_RESOLUTION)
    return float(crash_rate_bin), np.inf if np.isnan(cost) else cost


def get_primary_metric_names(task: MetricTask) -> list[str]:
    """Return the metrics for a summary: the applicable primary, custom and ranking metrics."""
    names = [name for name in _PRIMARY_METRICS if is_metric_applicable(name, task.mode)]
    if task.has_success_termination:
        names.append("success_rate")
    names.extend(task.get_metric_terms())
    if ranking_metric := task.get_ranking_metric():
        names.append(ranking_metric)
    return list(dict.fromkeys(names))


def get_metric_label(name: str) -> str:
    """Return the display label of a built-in metric, or the name of a custom one."""
    return METRICS[name].label if name in METRICS else name


def _is_determined_by_crashes(name: str, value: float, survival_rate: float) -> bool:
    """Return whether `value` results from crash penalties or only from crashed aircraft."""
    if name in _PERCENTILE_METRICS:
        return survival_rate < 1 and value == _PERCENTILE_METRICS[name].crash_penalty
    if name in ("radial_mean_m", "radial_max_m"):
        return survival_rate < 1 and value > 0
    return survival_rate == 0 and name != "survival_rate"


def format_metric(name: str, metrics: Mapping[str, float]) -> str:
    """Return `metrics[name]` with its unit, or "crashed" if crashes determine the value."""
    if name not in metrics:  # Older runs lack the newer metrics.
        return "not measured"
    value = metrics[name]
    if _is_determined_by_crashes(name, value, metrics.get("survival_rate", 1)):
        return "crashed"
    format_string = METRICS[name].format_string if name in METRICS else "{:.4g}"
    text = format_string.format(value)
    recovered_rate = metrics.get("recovered_rate", 1)
    if name == "recovery_s" and recovered_rate < 1:
        return f"over {text}" if recovered_rate else "never"
    return text
