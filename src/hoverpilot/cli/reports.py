"""The `report` and `replay` commands."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from hoverpilot.support.files import check_output_path
from hoverpilot.support.options import JsonOption, Options, Positional
from hoverpilot.support.run_directory import Artifact, RunDirectory


class ReportArguments(JsonOption):
    run: Annotated[Path, Positional]
    """The directory of a training run, finished or not, or of `play`, `fly` or `coach`."""
    output: Path | None = None
    """The file to write (default: report.html in the run directory, which is replaced)."""
    force: bool = False
    """Overwrite --output if it exists."""


def run_report(arguments: ReportArguments) -> None:
    """Write a run's report and any outdated debrief page, and print their findings."""
    from hoverpilot.view.runs import read_run

    run = read_run(arguments.run)
    directory = RunDirectory(arguments.run)
    report_path = arguments.output or directory.get_artifact_path(Artifact.REPORT)
    check_output_path(report_path, arguments.force or arguments.output is None)
    from hoverpilot.view.report import write_report

    assessment = write_report(run, report_path)
    debrief_path, debrief_lines = _update_debrief_page(directory, run.play_record)
    if arguments.json_:
        page_paths = {"report": str(report_path)}
        if debrief_path:
            page_paths["debrief"] = str(debrief_path)
        print(json.dumps(page_paths | assessment.to_dict()))
        return
    lines = [
        f"{assessment.headline}.",
        *assessment.findings.values(),
        *dict.fromkeys(run.play_record.get("diagnoses", ())),
        *run.play_record.get("scores", ()),
        f"Report: {report_path}",
    ]
    if debrief_path:
        lines += ["", *debrief_lines, f"Debrief: {debrief_path}"]
    print(*lines, sep="\n")


def _update_debrief_page(
    directory: RunDirectory, play_record: dict[str, Any]
) -> tuple[Path | None, list[str]]:
    """Write a coached session's debrief page, if it is missing or older than its data.

    Returns:
        The page's path and its findings, or None and no findings for any other run.
    """
    if not play_record:  # A training run, for which the imports below would only cost time.
        return None, []
    from hoverpilot.coach.debrief import has_debrief, load_debrief
    from hoverpilot.view.debrief import format_findings, write_debrief

    if not has_debrief(directory.path, play_record):
        return None, []
    debrief, log = load_debrief(directory.path, play_record)
    page_path = directory.get_artifact_path(Artifact.DEBRIEF_PAGE)
    data_modified_time = directory.get_artifact_path(Artifact.DEBRIEF).stat().st_mtime
    if not page_path.is_file() or page_path.stat().st_mtime < data_modified_time:
        write_debrief(debrief, log)
    return page_path, format_findings(debrief)


class ReplayArguments(Options):
    log: Annotated[Path, Positional]
    """A flight log, or a run directory."""
    output: Path | None = None
    """A .gif or .mp4 file (default: a GIF beside the log)."""
    start_s: float = 0.0
    """The time in the log at which to start; a negative time is relative to its end."""
    duration_s: Annotated[float, Field(gt=0, le=600)] | None = None
    """The duration to render, at most 600 (default: up to 60)."""
    force: bool = False
    """Overwrite the output if it exists."""


def run_replay(arguments: ReplayArguments) -> None:
    """Render a flight log as a video."""
    from hoverpilot.flight.log import find_flight_log
    from hoverpilot.view.replay import write_replay

    log_path = find_flight_log(arguments.log)
    output_path = arguments.output or log_path.with_suffix(".gif")
    check_output_path(output_path, arguments.force, ".gif", ".mp4")
    write_replay(log_path, output_path, arguments.start_s, arguments.duration_s)
    print(f"Replay: {output_path}")
