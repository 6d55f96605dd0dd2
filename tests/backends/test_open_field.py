"""The hover trainer on RealFlight's ordinary fields."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest

import hoverpilot.envs  # noqa: F401
from hoverpilot.backends.hover_trainer import START_HEIGHT_M
from hoverpilot.flight.state import State


def test_environment_takes_off_and_returns_after_a_termination(start_server):
    server = start_server("hangar", lockstep=True, field="open")
    address = {"host": "127.0.0.1", "port": server.port}
    with closing(gymnasium.make("HoverPilot/RealFlightHover-v0", episode_s=60, **address)) as env:
        env.reset()
        start_state = np.ravel(server.state).copy()
        assert start_state[State.height] == pytest.approx(START_HEIGHT_M, abs=0.1)
        terminated = truncated = False
        while not (terminated or truncated):
            _, _, terminated, truncated, _ = env.step(np.array([0.3], np.float32))
        assert terminated
        env.reset()
        assert np.ravel(server.state)[:3] == pytest.approx(start_state[:3], abs=0.15)
