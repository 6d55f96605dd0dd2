"""Hover accuracy on unknown airplanes behind `serve`, after `calibrate`, `train` and `play`.

python -m benchmarks.twins [--seeds 0 20] [--jsbsim aerobat3d.xml]

The seeds draw airplanes from the hangar; the defaults were tuned on seeds from 100 up. A JSBSim
aircraft is flown on full and on quarter throws, with 20 ms of delay. Client and server share a
simulated clock, so frames are uneven but take no wall time.
"""

import argparse
import json
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.command_runner import parse_flight_log_path, run_command
from hoverpilot.flight.log import read_flight_log
from hoverpilot.flight.state import State
from hoverpilot.serve.options import ServeOptions
from hoverpilot.serve.server import HOST, Server
from tests.helpers.simulated_clock import install_simulated_clock

MODE_FLAGS = ("--control-mode", "all")
TRAINING_FLAGS = ("--sim", "builtin", "--policy-preset", "mlp", "--airframe", "airframe.toml")
MAX_RADIAL_P95_M = 0.03
MAX_MEAN_CONTROL_CHANGE = 0.005


def run_trial(serve_options: ServeOptions) -> dict[str, Any]:
    """Calibrate, train and play one airplane. As in `evaluate`, score the flight's second half."""
    with install_simulated_clock(), Server(serve_options) as server:
        address_flags = ("--host", HOST, "--port", server.port)
        output = run_command("calibrate", *MODE_FLAGS, *address_flags, "--json", "--force")
        calibration = json.loads(output)
        run_command("train", *MODE_FLAGS, *TRAINING_FLAGS, "--save-path", "twin.pt", "--force")
        output = run_command("play", *address_flags, "--checkpoint", "twin.pt")
    log = read_flight_log(parse_flight_log_path(output))
    radial_m = np.hypot(log.state[State.north], log.state[State.east], dtype=float)
    second_half = slice(len(radial_m) // 2, None)
    radial_p95_m = np.percentile(radial_m[second_half], 95).item()
    control_change = abs(np.diff(log.controls[:, second_half])).mean().item()
    crash_count = output.count("early")
    return {
        "passed": crash_count == 0
        and radial_p95_m <= MAX_RADIAL_P95_M
        and control_change <= MAX_MEAN_CONTROL_CHANGE,
        "radial_p95_m": round(radial_p95_m, 4),
        "stick_change": round(control_change, 5),
        "with_the_start_m": round(np.percentile(radial_m, 95).item(), 4),
        "crashes": crash_count,
        "elevator_power_dps2": calibration["airframe"]["elevator_power_dps2"],
        "prediction_error": max(
            error["share"] for error in calibration["prediction_error"].values()
        ),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 20), metavar=("FIRST", "STOP"))
    parser.add_argument("--jsbsim", type=lambda text: Path(text).resolve())
    arguments = parser.parse_args()
    airplanes = [{"scenario": "hangar", "seed": seed} for seed in range(*arguments.seeds)]
    for throws in (1.0, 0.25) if arguments.jsbsim else ():
        airplanes.append({"jsbsim": arguments.jsbsim, "throws": throws, "delay_s": 0.02, "seed": 0})
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for airplane in airplanes:
            try:
                result = run_trial(ServeOptions(port=0, control_mode="all", **airplane))
            except SystemExit as error:
                result = {"passed": False, "error": str(error)}
            print(json.dumps(airplane | result, default=lambda path: path.name), flush=True)
