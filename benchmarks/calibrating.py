"""The CPU time of `calibrate`, and the pass rate of `diagnose` on airframes from the hangar.

python -m benchmarks.calibrating [--airplanes 40]

Times are CPU seconds after imports. The long log is the default 60 s flight, repeated ten times.
"""

import argparse
import json
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from statistics import median

from benchmarks.command_runner import run_command
from hoverpilot.support.run_directory import Artifact, RunDirectory

HANGAR_FLAGS = ("--sim", "builtin", "--control-mode", "all", "--scenario", "hangar")
REPETITION_COUNT = 3


def measure_calibration_cpu_s(*flags: object) -> float:
    """Return the median CPU time of `calibrate` with `flags`."""
    durations_s = []
    for _ in range(REPETITION_COUNT):
        start_s = time.process_time()
        run_command("calibrate", "--force", *flags)
        durations_s.append(time.process_time() - start_s)
    return round(median(durations_s), 2)


def measure_timings() -> dict[str, float]:
    """Return the CPU times of calibrating from a flight, from its log and from a long log."""
    summary = json.loads(run_command("calibrate", *HANGAR_FLAGS, "--json"))
    log_path = RunDirectory(Path(summary["folder"])).get_artifact_path(Artifact.FLIGHT_LOG)
    header, *rows = log_path.read_text(encoding="utf-8").splitlines(keepends=True)
    Path("long.csv").write_text("".join([header, *10 * rows]), encoding="utf-8")
    return {
        "flying_and_fitting_60_s": measure_calibration_cpu_s(*HANGAR_FLAGS),
        "log_of_60_s": measure_calibration_cpu_s("--from-log", log_path),
        "log_of_600_s": measure_calibration_cpu_s("--from-log", "long.csv"),
    }


def find_failing_seeds(airplane_count: int) -> list[int]:
    """Return the seeds below `airplane_count` on whose airframes `diagnose` fails."""
    failing_seeds = []
    for seed in range(airplane_count):
        try:
            run_command("diagnose", *HANGAR_FLAGS, "--seed", seed)
        except SystemExit:
            failing_seeds.append(seed)
    return failing_seeds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--airplanes", type=int, default=40)
    airplane_count = parser.parse_args().airplanes
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        print(json.dumps(measure_timings()), flush=True)
        failing_seeds = find_failing_seeds(airplane_count)
    print(json.dumps({"diagnosed": airplane_count, "failed_seeds": failing_seeds}))
