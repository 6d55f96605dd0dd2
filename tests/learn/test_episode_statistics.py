"""The episode and optimizer metrics that each update logs."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hoverpilot
from hoverpilot.learn.rollout import collect_rollout
from tests.learn.helpers import create_control_loop, create_learner

AIRCRAFT_COUNT = 4


@settings(derandomize=True, max_examples=5, deadline=None)
@given(st.integers(0, 999), st.integers(2, 9), st.sampled_from([0.05, 0.3]))
def test_return_and_length_span_rollouts(seed, step_count, end_probability):
    rng = np.random.default_rng(seed)
    learner = create_learner(aircraft=AIRCRAFT_COUNT)
    loop = create_control_loop(learner.policy, AIRCRAFT_COUNT)
    episode_rewards = [[] for _ in range(AIRCRAFT_COUNT)]
    for _ in range(5):
        rollout = collect_rollout(loop, step_count, rng)
        rollout.termination[:] = rng.random(rollout.termination.shape) < end_probability
        completed = []
        for step, aircraft in np.ndindex(rollout.termination.shape):
            episode_rewards[aircraft].append(rollout.reward[step, aircraft])
            if rollout.termination[step, aircraft]:
                completed.append(episode_rewards[aircraft])
                episode_rewards[aircraft] = []

        metrics = learner.learn(rollout)

        if completed:
            expected_return = np.mean([sum(rewards) for rewards in completed])
            assert metrics["episodes/return_mean"] == pytest.approx(expected_return, abs=1e-4)
            assert metrics["episodes/length_mean"] == np.mean(list(map(len, completed)))
        else:
            assert "episodes/return_mean" not in metrics


def test_policy_loss_is_clipped_surrogate_without_penalties():
    """One gradient step has a ratio of 1, so the surrogate is the mean normalized advantage."""
    single_step = {"epochs": 1, "batch_size": 4096, "entropy_weight": 0.5}
    losses = []
    for options in (single_step, single_step | {"epochs": 8}):
        learner = create_learner(**options)
        rollout = collect_rollout(create_control_loop(learner.policy), 32, np.random.default_rng(0))
        losses.append(learner.learn(rollout)["ppo/policy_loss"])
    assert losses[0] == pytest.approx(0, abs=1e-6)
    assert losses[1] < -1e-4


def test_run_logs_learning_rates_and_resumes_partial_episodes(tmp_path, short_evaluations):
    options = {"sim": "builtin", "aircraft": 4, "rollout_steps": 8, "evaluations": 1}
    options |= {"episode_s": 0.2, "default_rewards": False, "reward": {"alive": 2}}
    hoverpilot.train(quiet=True, timesteps=128, tensorboard_log_dir=tmp_path, **options)
    hoverpilot.train(quiet=True, timesteps=192, resume_from=tmp_path)

    rows = map(json.loads, (tmp_path / "metrics.jsonl").read_bytes().splitlines())
    updates = [row for row in rows if "reward/total" in row]
    rates = [update["ppo/learning_rate"] for update in updates[:4]]
    assert rates == pytest.approx([0.001, 0.00075, 0.0005, 0.00025])
    assert updates[0]["ppo/gain_learning_rate"] == 0.1
    for update in updates[-2:]:
        assert (update["episodes/length_mean"], update["episodes/return_mean"]) == (10, 20)
