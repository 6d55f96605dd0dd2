"""Tests of `reset(options={"state": ...})`."""

import gymnasium
import numpy as np
import pytest

import hoverpilot.envs  # noqa: F401
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import State
from hoverpilot.pilot.universal import shipped

ENVIRONMENT_ID = "HoverPilot/Hover-v0"


def test_state_applies_to_one_reset_and_defaults_to_a_hover():
    env = gymnasium.make(ENVIRONMENT_ID, control_mode="all", info="features")
    _, info = env.reset(seed=0, options={"state": {"north": 1, "east": -2, "down": -3, "p": 1}})
    expected = {"forward_m": 1, "right_m": -2, "height_m": 5, "tilt_deg": 0, "roll_rate_dps": 57.3}
    assert {name: info["features"][name] for name in expected} == pytest.approx(expected, abs=0.01)
    assert env.reset()[1]["features"]["height_m"] < 3


@pytest.mark.parametrize("mode", ["elevator", "all"])
def test_copied_state_repeats_a_flight_under_another_seed(mode):
    env = gymnasium.make(ENVIRONMENT_ID, control_mode=mode)
    action = np.full(env.action_space.shape, 0.2, np.float32)
    env.reset(seed=0)
    state = env.unwrapped.core.plant.state.copy()
    expected = [env.step(action)[0] for _ in range(20)]
    env.reset(seed=1, options={"state": state})
    np.testing.assert_allclose([env.step(action)[0] for _ in range(20)], expected, atol=1e-3)


def test_state_respects_the_reset_mask_in_a_policy_environment():
    envs = shipped().make_env(3)
    envs.reset(seed=0)
    heights = envs.unwrapped.core.plant.state[State.height]
    expected = [7, heights[1], 9]
    envs.reset(options={"state": {"height": [7, 8, 9]}, "reset_mask": [True, False, True]})
    assert heights.tolist() == expected


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"heigth": 3}, "did you mean 'height'"),
        ({"height": np.nan}, "height as a number"),
        ({"north": [1, 2, 3]}, r"shape \(2,\)"),
        ({"north": "far"}, "north as a number"),
        ({"down": 3}, "below the ground"),
        ({"qw": 1}, "all of qw"),
        (np.zeros(len(State)), "not all 0"),
        (np.zeros(3), "17 rows"),
        (None, "17 rows"),
    ],
)
def test_invalid_state_is_rejected_and_changes_nothing(state, message):
    envs = gymnasium.make_vec(ENVIRONMENT_ID, 2)
    envs.reset(seed=0)
    table = envs.unwrapped.core.plant.table.copy()
    with pytest.raises(HoverpilotError, match=message):
        envs.reset(options={"state": state})
    assert (envs.unwrapped.core.plant.table == table).all()


def test_real_time_environment_rejects_a_state(start_server):
    env = gymnasium.make("HoverPilot/RealFlightHover-v0", port=start_server().port)
    with env, pytest.raises(HoverpilotError, match="cannot be reset to a state"):
        env.reset(options={"state": {}})
