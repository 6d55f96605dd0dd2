import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import ImageGrab

from hoverpilot.cli.main import main
from hoverpilot.flight.log import read_flight_log
from hoverpilot.rflink.client import Client
from tests.helpers.virtual_display import open_virtual_screen, run_xdotool

pytest.importorskip("pygame", reason="the window extra is not installed")

requires_x11 = pytest.mark.skipif(
    not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="Xvfb or xdotool is missing"
)


def wait_until(condition):
    """Poll `condition` for about 20 s, and return whether it became true."""
    for _ in range(1000):
        if condition():
            return True
        time.sleep(0.02)
    return False


@requires_x11
def test_key_presses_appear_in_responses_and_escape_exits():
    command = [sys.executable, "-m", "hoverpilot", "serve", "--window", "--port", "0"]
    command += ["--reversed-channels", "rudder"]
    with (
        open_virtual_screen() as display,
        subprocess.Popen(command, stdout=subprocess.PIPE) as process,
    ):
        try:
            client = Client("127.0.0.1", int(process.stdout.readline().rpartition(b":")[2]))
            client.inject()

            def read_channels():
                return client.exchange((0.5,) * 12).channels[:4]

            def is_aircraft_visible():
                red, green, _ = np.asarray(ImageGrab.grab(xdisplay=display).reduce(4), int).T
                return ((red > 130) & (green < 60)).sum() > 10

            assert wait_until(is_aircraft_visible)
            run_xdotool("mousemove", 1300, 1000, "keydown", "Up", "Left", "d", "w")
            assert wait_until(lambda: read_channels() == (0, 1, 1, 0))
            run_xdotool("keyup", "Up", "Left", "d", "w")
            # The throttle does not return to the centre.
            assert wait_until(lambda: read_channels() == (0.5, 0.5, 1, 0.5))
            run_xdotool("key", "space")
            assert wait_until(lambda: client.exchange((0.5,) * 12).reset_pressed)
            run_xdotool("key", "Escape")
            assert json.loads(process.communicate(timeout=20)[0])["frames_per_s"] > 0
            assert process.returncode == 0
        finally:
            process.kill()


@requires_x11
def test_coach_command_opens_the_window_and_reads_the_keyboard(tmp_path):
    command = [sys.executable, "-m", "hoverpilot", "coach", "--sim", "builtin", "--window"]
    command += ["--you", "rudder", "--assist", "0", "--json"]
    pipe_options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with open_virtual_screen(), subprocess.Popen(command, cwd=tmp_path, **pipe_options) as coach:
        try:
            assert any("You fly the rudder" in line for line in coach.stderr)
            run_xdotool("mousemove", 1300, 1000, "keydown", "d")
            assert any("I have it" in line or "not moved" in line for line in coach.stderr)
            run_xdotool("keyup", "d", "key", "Escape")
            debrief = json.loads(coach.communicate(timeout=60)[0])
        finally:
            coach.kill()
    assert debrief["rescued"]
    assert not debrief["crashes"]
    assert read_flight_log(tmp_path / debrief["folder"]).extra_columns["person_rudder"].max() == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms always have a display")
def test_missing_display_is_reported(monkeypatch, capsys):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    assert main(["serve", "--window", "--port", "0"]) == 1
    assert capsys.readouterr().err.startswith("error: Cannot open a window")
