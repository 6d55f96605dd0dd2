"""Tests of the Stable-Baselines3 `VecEnv`."""

import numpy as np
import pytest
from stable_baselines3.common.vec_env import VecMonitor

from hoverpilot.envs.gymnasium_adapters import BuiltinEnv
from hoverpilot.envs.sb3 import HoverVecEnv
from hoverpilot.errors import HoverpilotError

TASK = {
    "control_mode": "throttle",
    "episode_s": 0.04,
    "endings": {"high": {"expression": "height_m > 8", "success": True}, "low": "height_m < 3"},
    "info": "features",
}


def test_episode_ends_follow_the_vec_env_protocol():
    states = [{"height": height} for height in (9, 5, 2)]
    env = VecMonitor(HoverVecEnv(3, **TASK))
    env.set_options([{"state": state} for state in states])
    env.reset()
    actions = np.ones((3, 1), np.float32)
    observations, rewards, dones, infos = env.step(actions)
    assert dones.tolist() == [True, False, True] and "terminal_observation" not in infos[1]
    assert [info["features"]["height_m"] for info in infos] == pytest.approx([9, 5, 2], abs=0.01)

    for index, name in ((0, "high"), (2, "low")):
        single_env = BuiltinEnv(**TASK)
        single_env.reset(options={"state": states[index]})
        expected_observation, expected_reward, terminated, truncated, _ = single_env.step([1])
        info = infos[index]
        assert terminated and not truncated and not info["TimeLimit.truncated"]
        assert (info["ending"], info["is_success"]) == (name, name == "high")
        assert info["episode"]["r"] == rewards[index] == pytest.approx(expected_reward)
        assert info["terminal_observation"] == pytest.approx(expected_observation)
        assert (observations[index] != expected_observation).any()

    info = env.step(actions)[3][1]
    assert (info["ending"], info["TimeLimit.truncated"]) == ("time_limit", True)


def test_seed_applies_to_the_next_reset_only():
    env = HoverVecEnv(4)
    env.seed(3)
    first_observations = env.reset()
    assert (env.reset() != first_observations).any()
    env.seed(3)
    assert (env.reset() == first_observations).all()


def test_attributes_and_methods_address_the_whole_batch():
    env = HoverVecEnv(2, control_mode="throttle")
    assert env.get_attr("action_names", 0) == [("throttle",)]
    assert env.env_method("set_command", up=[1, 2]) == [None, None]
    env.reset()
    assert env.env.core.features["command_up_m"].tolist() == [1, 2]
    with pytest.raises(HoverpilotError, match="omit indices"):
        env.env_method("set_command", indices=[0])
