"""The arguments of `sweep` and `compare`."""

from pathlib import Path
from typing import Annotated

from hoverpilot.lab.jobs import WorkerOptions
from hoverpilot.sim.conditions import ScenarioName
from hoverpilot.support.options import JsonOption, Positional


class SweepArguments(WorkerOptions):
    file: Annotated[Path, Positional]
    """A sweep file, such as examples/sweeps/elevator-presets.toml."""
    output: Path | None = None
    """The directory for the runs (default: under runs/, named after the file)."""
    force: bool = False
    """Retrain the runs whose settings have changed."""


class CompareArguments(JsonOption):
    runs: Annotated[tuple[Path, ...], Positional]
    """A sweep's directory, run directories, or their parent directories."""
    scenario: ScenarioName | None = None
    """Evaluate each run's last checkpoint in this scenario, on the aircraft of `evaluate`
    (default: use the last 10% of its training)."""
    measure: str | None = None
    """The metric that ranks the variants: any measure, or with --scenario an expression (default:
    the runs' judge_by, or radial_p95_m)."""
    baseline: str | None = None
    """The variant that the others are compared with (default: the sweep's, or the first)."""
    upper_bound: str | None = None
    """A variant that no other should outperform (default: the sweep's, if it has one)."""
    vary: tuple[str, ...] = ()
    """Settings that are intended to differ, and by which the runs are grouped into variants."""
    output: Path | None = None
    """Also draw a plot, into this .png, .svg or .pdf file."""
    force: bool = False
    """Overwrite --output if it exists."""
