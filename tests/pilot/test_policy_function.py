"""A user's policy function gets back the state that it returns."""

import numpy as np
import pytest

import hoverpilot
from hoverpilot.errors import HoverpilotError
from hoverpilot.pilot.policies import convert_to_policy
from hoverpilot.sim.conditions import scenario
from hoverpilot.task.rows import Feature

INCREMENT = 0.125


def integrate_required(observations, total):
    total = np.zeros((len(observations), 1)) if total is None else total
    return total + INCREMENT, total + INCREMENT


def integrate_optional(observations, total=0.0):
    total = total + np.full((len(observations), 1), INCREMENT)
    return total, total


def integrate_like_predict(observations, deterministic=True, state=None, episode_start=None):
    (total,) = state or (0.0,)
    total = np.where(episode_start[:, None], 0, total) + INCREMENT
    return total, (total,)


INTEGRATORS = [integrate_required, integrate_optional, integrate_like_predict]


@pytest.mark.parametrize("function", INTEGRATORS)
def test_state_is_passed_back_and_cleared_for_each_flight(function):
    policy = convert_to_policy(function)
    for _ in range(2):
        table = hoverpilot.fly_fleet(policy, scenario("calm"), 2, duration_s=0.06).table
        assert table[Feature.elevator, :, 0].tolist() == [0.125, 0.25, 0.375]


@pytest.mark.parametrize("function", INTEGRATORS)
def test_masked_reset_clears_only_selected_rows(function):
    policy = convert_to_policy(function)
    observations = np.zeros((2, 6))
    policy.act(observations)
    policy.reset([False, True])
    assert policy.act(observations).tolist() == [[0.25], [0.125]]


def test_masked_reset_of_opaque_state_is_refused():
    policy = convert_to_policy(lambda observations, state: (observations[:, :1], {"step": 1}))
    policy.act(np.zeros((2, 6)))
    policy.reset([False, True])
    with pytest.raises(HoverpilotError, match="accept an `episode_start` parameter"):
        policy.act(np.zeros((2, 6)))


def test_boolean_parameter_does_not_receive_state():
    policy = convert_to_policy(lambda observations, sign=True: (observations[:, :1] + sign, 7))
    assert [policy.act(np.zeros(6)).item() for _ in range(2)] == [1, 1]
