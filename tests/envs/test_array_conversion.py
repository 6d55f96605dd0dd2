"""Gymnasium's array conversion wrappers, at the end of an episode."""

import gymnasium
import pytest
import torch

import hoverpilot.envs  # noqa: F401

pytest.importorskip("array_api_compat", reason="NumpyToTorch needs gymnasium[array-api]")

SETTINGS = {"episode_s": 0.02, "info": ["features"]}


@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep"])
def test_vector_numpy_to_torch_keeps_ending_names(autoreset_mode):
    env = gymnasium.make_vec("HoverPilot/Hover-v0", 2, autoreset_mode=autoreset_mode, **SETTINGS)
    env = gymnasium.wrappers.vector.NumpyToTorch(env)
    env.reset(seed=0)
    *_, truncated, info = env.step(torch.zeros(2, 1))
    assert truncated.tolist() == [True, True]
    assert info["ending"].tolist() == ["time_limit", "time_limit"]
    assert isinstance(info["features"]["height_m"], torch.Tensor)


def test_single_numpy_to_torch_keeps_ending_name():
    env = gymnasium.wrappers.NumpyToTorch(gymnasium.make("HoverPilot/Hover-v0", **SETTINGS))
    env.reset(seed=0)
    *_, info = env.step(torch.zeros(1))
    assert info["ending"] == "time_limit"
