"""The success rate of each real-time command when it joins a running `serve`.

python -m benchmarks.first_session [COMMAND ...] [--cases 640]

Each command joins at 20 times, in 8 modes, with and without a working reset, and at 30 and 200
frames per second, on a simulated clock. Fewer cases are distributed evenly over those. The command
`start` stops before the first step, which all commands but `doctor` reach through the same code.
"""

import argparse
import json
import tempfile
from contextlib import chdir
from itertools import product

from hoverpilot.task.modes import CONTROL_MODES
from tests.helpers.trainer_join import COMMAND_FLAGS, JoinCase, run_join_case

JOIN_TIMES_S = [round(0.37 * index, 2) for index in range(1, 21)]
"""These span the whole drift of an uncontrolled aircraft."""
MODES = list(CONTROL_MODES)
SERVER_SETTINGS = list(product((True, False), (30, 200)))
"""Each combination of (reset_works, frame_rate_hz)."""
CONFIGURATION_COUNT = len(MODES) * len(SERVER_SETTINGS)


def create_case(command: str, case_index: int) -> JoinCase:
    """Return a case, so that any 8 in a row cover every mode, and 32 every configuration."""
    cycle_index, configuration_index = divmod(case_index, CONFIGURATION_COUNT)
    mode_cycle_index, mode_index = divmod(configuration_index, len(MODES))
    server_index = (configuration_index + mode_cycle_index) % len(SERVER_SETTINGS)
    # Both strides are coprime with the number of join times.
    time_index = (3 * configuration_index + 7 * cycle_index) % len(JOIN_TIMES_S)
    return JoinCase(
        command, JOIN_TIMES_S[time_index], MODES[mode_index], *SERVER_SETTINGS[server_index]
    )


def measure_command(command: str, case_count: int) -> dict[str, object]:
    """Run `case_count` cases of `command`, print those that fail, and return a summary."""
    results = []
    for case_index in range(case_count):
        case = create_case(command, case_index)
        result = run_join_case(case)
        results.append(result)
        if result.failure:
            print(case, result, flush=True)
    return {
        "command": command,
        "flown": len(results),
        "failed": sum(bool(result.failure) for result in results),
        "longest_start_s": round(max(result.start_delay_s for result in results), 2),
        "farthest_start_m": round(max(result.center_distance_m for result in results), 2),
        "lowest_start_m": round(min(result.height_m for result in results), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", default=COMMAND_FLAGS)
    parser.add_argument("--cases", type=int, default=CONFIGURATION_COUNT * len(JOIN_TIMES_S))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for command in arguments.commands:
            print(json.dumps(measure_command(command, arguments.cases)), flush=True)


if __name__ == "__main__":
    main()
