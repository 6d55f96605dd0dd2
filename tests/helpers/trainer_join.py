"""Running a real-time command against a Hover Trainer that has been drifting for some time."""

import io
from contextlib import closing, redirect_stdout
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from hoverpilot.cli.main import main
from hoverpilot.envs.live import LiveCore
from hoverpilot.flight.state import State
from hoverpilot.rflink.plant import LivePlant
from hoverpilot.serve.options import ServeOptions
from hoverpilot.serve.server import HOST, Server
from hoverpilot.task.modes import ControlModeName
from hoverpilot.task.options import TaskOptions
from tests.helpers.simulated_clock import install_simulated_clock

COMMAND_FLAGS = {
    "doctor": "",
    "diagnose": "--control-mode {mode}",
    "calibrate": "--control-mode {mode} --duration-s 20 --force",
    "train": "--control-mode {mode} --timesteps 512 --eval-episodes 0",
    "play": "--checkpoint {checkpoint} --episodes 1",
}
START_TIMEOUT_S = 10.0
DRIFT_INTERVAL_COUNT = 10


class JoinCase(NamedTuple):
    command: str
    """A key of `COMMAND_FLAGS`. Any other value only connects and resets."""
    join_time_s: float
    mode: ControlModeName
    reset_works: bool
    frame_rate_hz: int


class JoinResult(NamedTuple):
    start_delay_s: float
    """The physics time from joining to the first step, or to the end of `doctor`."""
    center_distance_m: float
    height_m: float
    failure: str
    """Empty after a success."""


@cache
def create_checkpoint(mode: ControlModeName, directory: str) -> str:
    """Save a policy with nearly its initial gains in `directory`, and return its path."""
    path = f"{directory}/{mode}.pt"
    flags = f"--sim builtin --aircraft 8 --timesteps 256 --evaluations 1 --control-mode {mode}"
    with redirect_stdout(io.StringIO()):
        exit_code = main(["train", *flags.split(), "--save-path", path])
    assert exit_code == 0
    return path


def _run_client(case: JoinCase, server: Server, checkpoint: str) -> str:
    """Run the command of `case`, and return a description of its failure, or an empty string."""
    if case.command not in COMMAND_FLAGS:
        with closing(LiveCore(TaskOptions(control_mode=case.mode), server.link())) as core:
            core.reset()
        return ""
    flags = COMMAND_FLAGS[case.command].format(mode=case.mode, checkpoint=checkpoint).split()
    with redirect_stdout(io.StringIO()) as output:
        exit_code = main([case.command, "--host", HOST, "--port", str(server.port), *flags])
    if exit_code:
        return f"exited with code {exit_code}"
    return "crashed" if "ended early" in output.getvalue() else ""


def run_join_case(case: JoinCase) -> JoinResult:
    """Run `case` on a simulated clock. Files are written to the working directory."""
    checkpoint = create_checkpoint(case.mode, ".") if case.command == "play" else ""
    options = ServeOptions(
        port=0,
        seed=round(100 * case.join_time_s),
        control_mode=case.mode,
        reset_works=case.reset_works,
        frame_rate_hz=case.frame_rate_hz,
    )
    start = None
    original_step = LivePlant.step

    def record_start_once():
        nonlocal start
        if start is None:
            north_m, east_m, _, height_m = server.state[: State.height + 1, 0].tolist()
            delay_s = server.session.simulation.time_s - join_physics_time_s
            start = JoinResult(delay_s, float(np.hypot(north_m, east_m)), height_m, failure="")

    def record_start_and_step(plant, controls):
        record_start_once()
        original_step(plant, controls)

    with install_simulated_clock() as clock, Server(options) as server:
        for _ in range(DRIFT_INTERVAL_COUNT):
            clock.sleep(case.join_time_s / DRIFT_INTERVAL_COUNT)
            server.summary()  # simulates the frames that are due
        join_physics_time_s = server.session.simulation.time_s
        step = record_start_and_step if case.command in COMMAND_FLAGS else original_step
        with patch.object(LivePlant, "step", step):
            failure = _run_client(case, server, checkpoint)
        record_start_once()
        if not failure and server.injected:
            failure = "did not return control"
    if not failure and start.start_delay_s > START_TIMEOUT_S:
        failure = "started late"
    return start._replace(failure=failure)
