"""An X display without a monitor, and synthetic input for the windows on it."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

XDOTOOL_TIMEOUT_S = 10


@contextmanager
def open_virtual_screen() -> Iterator[str]:
    """Start Xvfb on an unused display, set `DISPLAY` for child processes, and yield its value."""
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "2600x2000x24", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as xvfb:
        try:
            display = f":{int(xvfb.stdout.readline())}"
            # Xvfb has no GPU, so SDL's accelerated framebuffer would use slow software emulation.
            sdl_variables = {"SDL_VIDEODRIVER": "x11", "SDL_FRAMEBUFFER_ACCELERATION": "0"}
            with mock.patch.dict(os.environ, DISPLAY=display, **sdl_variables):
                yield display
        finally:
            xvfb.terminate()


def run_xdotool(*arguments: object) -> None:
    """Run `xdotool` with `arguments` on the current display, and raise if it fails."""
    command = ["xdotool", *map(str, arguments)]
    subprocess.run(command, check=True, timeout=XDOTOOL_TIMEOUT_S, capture_output=True)
