"""The `rgb_array` render mode."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest

import hoverpilot.envs  # noqa: F401
from hoverpilot.errors import HoverpilotError

ENVIRONMENT_ID = "HoverPilot/Hover-v0"


def test_frames_follow_the_flight_and_reset_clears_the_trail():
    env = gymnasium.make(ENVIRONMENT_ID, render_mode="rgb_array", scenario="upset")
    env.reset(seed=1)
    initial_frame = env.render()
    assert (initial_frame.shape, initial_frame.dtype) == ((480, 640, 3), np.uint8)
    for _ in range(3):
        for _ in range(10):
            env.step([0.1])
        later_frame = env.render()
    assert not np.array_equal(initial_frame, later_frame)
    assert np.array_equal(later_frame, env.render())
    env.reset(seed=1)
    assert np.array_equal(initial_frame, env.render())


def test_vector_environment_renders_each_aircraft():
    envs = gymnasium.make_vec(ENVIRONMENT_ID, 2, render_mode="rgb_array", scenario="upset")
    envs.reset(seed=0)
    first_frame, second_frame = envs.render()
    assert first_frame.shape == second_frame.shape and not np.array_equal(first_frame, second_frame)


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
@pytest.mark.filterwarnings("ignore:.*render")
def test_missing_and_unsupported_render_modes(make):
    env = make(ENVIRONMENT_ID)
    env.reset()
    assert env.unwrapped.render() is None
    with pytest.raises(HoverpilotError, match="use 'rgb_array'"):
        make(ENVIRONMENT_ID, render_mode="ansi")


def test_adapters_do_not_import_pillow():
    script = "import sys, hoverpilot.envs.gymnasium_adapters; sys.exit('PIL' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], timeout=300).returncode == 0
