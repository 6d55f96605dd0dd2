"""Execution of `hoverpilot-ppo` commands in the current process."""

import io
from contextlib import redirect_stdout
from pathlib import Path

from hoverpilot.cli.main import main


def run_command(*arguments: object) -> str:
    """Run a command and return its stdout. Exit the process if the command fails."""
    command_line = [str(argument) for argument in arguments]
    with redirect_stdout(io.StringIO()) as stdout:
        exit_code = main(command_line)
    if exit_code != 0:
        raise SystemExit(f"`{' '.join(command_line)}` failed.")
    return stdout.getvalue()


def parse_flight_log_path(stdout: str) -> Path:
    """Return the path of the flight log in the output of `play`."""
    return Path(stdout.rpartition("Flight log: ")[2].splitlines()[0])
