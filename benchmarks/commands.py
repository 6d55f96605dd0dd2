"""The time and peak memory of each command, at a typical size and at ten times that size.

python -m benchmarks.commands [FILTER ...]

With filters, only the commands that contain one run, and the training runs that others read.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

POLL_INTERVAL_S = 0.02
BYTES_PER_MB = 2**20
SCALES = (1, 10)
PREREQUISITE_FILTER = "--tensorboard-log-dir train-"

TRAIN_MLP = "train --sim builtin --control-mode all --policy-preset mlp"
TRAIN_CENET = "train --sim builtin --control-mode all --policy-preset cenet"
FIXED_COMMANDS = (
    "--help",
    "train --help",
    "train --gamma 5",
    "init-config",
    f"{TRAIN_CENET} --timesteps 500000 --evaluations 1 --tensorboard-log-dir cenet",
    "skills train --timesteps 500000 --tensorboard-log-dir skills",
    "diagnose --sim builtin --control-mode all",
    "calibrate --sim builtin --control-mode all",
    "export --checkpoint cenet --output cenet.onnx",
    "probe-history",
    "probe-latent --checkpoint cenet",
)
SCALED_COMMANDS = {
    "train --sim builtin --timesteps {size} --tensorboard-log-dir train-{scale}": 1_000_000,
    TRAIN_MLP + " --timesteps 1000000 --aircraft {size}": 4096,
    "fly --sim builtin --duration-s {size}": 60,
    "evaluate --sim builtin --checkpoint universal --scenario hangar --aircraft {size}": 256,
    "evaluate --sim builtin --checkpoint train-1 --aircraft {size}": 256,
    "play --sim builtin --checkpoint train-1 --episode-s 600 --episodes {size}": 1,
    "report {play_directory}": 0,
    "report train-{scale}": 0,
    "compare train-1 train-{scale}": 0,
    "replay train-1 --output {scale}.mp4 --duration-s {size}": 2,
    "skills show --checkpoint skills --aircraft {size}": 64,
    "skills match train-{scale} --checkpoint skills": 0,
    "skills steer --checkpoint skills --timesteps {size} --force": 1_000_000,
}
"""Each command's template, and its `size` at a `scale` of 1."""


def measure_command(command_line, working_directory, **environment_overrides):
    """Run a command in a new process. Return its wall and CPU time, peak memory and exit code."""
    command = [sys.executable, "-m", "hoverpilot", *command_line.split()]
    # Bytecode caching is enabled, as it is for users.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment_overrides
    cpu_s = 0.0
    peak_bytes = 0
    start_time = time.perf_counter()
    with psutil.Popen(
        command,
        cwd=working_directory,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                cpu_times = process.cpu_times()
                cpu_s = cpu_times.user + cpu_times.system
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(POLL_INTERVAL_S)
    return {
        "s": round(time.perf_counter() - start_time, 2),
        "cpu_s": round(cpu_s, 2),
        "mb": peak_bytes // BYTES_PER_MB,
        "exit": process.returncode,
    }


def generate_command_lines(working_directory):
    """Yield each command line. Run it before requesting the next, which may name its output."""
    yield from FIXED_COMMANDS
    for scale in SCALES:
        for template, size in SCALED_COMMANDS.items():
            latest_play = max(working_directory.glob("runs/*-play"), default=None)
            play_directory = latest_play and latest_play.relative_to(working_directory)
            yield template.format(scale=scale, size=scale * size, play_directory=play_directory)


def main(filters):
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for command_line in generate_command_lines(directory):
            if not filters or any(text in command_line for text in [*filters, PREREQUISITE_FILTER]):
                print(measure_command(command_line, directory), command_line, flush=True)
        if not filters:
            short_training = f"{TRAIN_MLP} --timesteps 1000"
            print(measure_command(short_training, directory), "warm", flush=True)
            empty_cache = str(directory / "kernels")
            cold_start = measure_command(short_training, directory, NUMBA_CACHE_DIR=empty_cache)
            print(cold_start, "first run", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
