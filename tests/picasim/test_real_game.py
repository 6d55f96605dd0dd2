"""Tests of the real game. PICASIM_EXECUTABLE names it; its socket controller must be enabled."""

import json
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest

from hoverpilot.cli.main import main
from hoverpilot.picasim.client import DEFAULT_HOST, DEFAULT_PORT

EXECUTABLE = os.environ.get("PICASIM_EXECUTABLE")
START_TIMEOUT_S = 60

pytestmark = pytest.mark.skipif(not EXECUTABLE, reason="PICASIM_EXECUTABLE is not set")


def is_listening():
    with socket.socket() as connection:
        return connection.connect_ex((DEFAULT_HOST, DEFAULT_PORT)) == 0


@pytest.fixture(scope="module", autouse=True)
def running_game():
    assert not is_listening(), f"Port {DEFAULT_PORT} is in use; close PicaSim first."
    command = [EXECUTABLE, "--plane", "Extra3D", "--scenery", "Flatland3D"]
    with subprocess.Popen(command, cwd=Path(EXECUTABLE).parent) as process:
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not is_listening():
                assert time.monotonic() < deadline, "PicaSim's socket controller is not enabled."
                time.sleep(0.5)
            yield
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_fly_takes_off_and_hovers(capsys):
    assert main(["fly", "--sim", "picasim", "--duration-s", "30", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["crashes"] == 0 and summary["distance_p95_m"] < 0.2


def test_diagnose_elevator_passes():
    assert main(["diagnose-elevator", "--sim", "picasim"]) == 0
