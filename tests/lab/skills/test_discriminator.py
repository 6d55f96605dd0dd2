import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.skills.discriminator import Discriminator
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.policies.mlp import single_threaded_maths
from hoverpilot.learn.rollout import collect_rollout
from hoverpilot.learn.run import TrainingRun
from hoverpilot.learn.setup import plan_training
from hoverpilot.learn.trainer import train
from hoverpilot.task.rows import Feature
from tests.learn.helpers import create_control_loop, create_learner

SKILL_COUNT = 4
AIRCRAFT_COUNT = 64
ROLLOUT_STEPS = 8
STEPS_PER_UPDATE = AIRCRAFT_COUNT * ROLLOUT_STEPS
BASE_SETTINGS = {
    "skills": SKILL_COUNT,
    "aircraft": AIRCRAFT_COUNT,
    "rollout_steps": ROLLOUT_STEPS,
    "episode_s": 0.2,
}


@pytest.fixture(autouse=True)
def _limit_to_one_thread():
    with single_threaded_maths():
        yield


def create_learner_and_pilot(**overrides):
    learner = create_learner(**BASE_SETTINGS | overrides)
    return learner, create_control_loop(learner.policy, AIRCRAFT_COUNT, "mix")


def collect_skill_rollout(learner, pilot):
    return collect_rollout(pilot, ROLLOUT_STEPS, learner.rng)


def randomize_weights(discriminator):
    """Make the discriminator's output non-uniform, with a fixed seed."""
    with torch.no_grad():
        discriminator.network.packed.normal_(0, 0.3, generator=torch.Generator().manual_seed(0))


def test_intrinsic_reward_is_zero_for_untrained_discriminator():
    learner, pilot = create_learner_and_pilot(default_rewards=False)
    rollout = collect_skill_rollout(learner, pilot)
    learner.auxiliaries["skills"].shape_rewards(rollout)
    assert abs(rollout.reward).max() < 1e-6


def test_intrinsic_reward_is_log_posterior_of_next_state_minus_log_prior():
    learner, pilot = create_learner_and_pilot(default_rewards=False)
    discriminator = learner.auxiliaries["skills"]
    randomize_weights(discriminator)
    skill_indices = pilot.env.observe()["skill"].argmax(1)
    rollout = collect_skill_rollout(learner, pilot)
    discriminator.shape_rewards(rollout)
    feature_rows = [Feature[name] for name in discriminator.feature_names]
    next_features = pilot.core.features.table[feature_rows].T
    logits = discriminator.network.compute_unfused(discriminator.normalize_features(next_features))
    log_posteriors = logits.softmax(1)[range(AIRCRAFT_COUNT), skill_indices].log()
    expected_rewards = log_posteriors - math.log(1 / SKILL_COUNT)
    assert expected_rewards.abs().max() > 0.3
    assert rollout.reward[-1] == pytest.approx(expected_rewards.detach().numpy(), abs=1e-4)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(arrays(np.float32, (3, 4), elements=st.floats(-1e6, 1e6, width=32)))
def test_log_ratios_are_finite_and_normalized(features):
    discriminator = Discriminator(plan_training(BASE_SETTINGS).settings)
    randomize_weights(discriminator)
    log_ratios = discriminator.compute_log_ratios(features)
    assert np.isfinite(log_ratios).all()
    assert np.exp(log_ratios).mean(1) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("leak_labels", "expected_accuracy"), [(False, 0.25), (True, 1)])
def test_accuracy_on_identical_skills_is_chance_unless_labels_leak(leak_labels, expected_accuracy):
    learner, pilot = create_learner_and_pilot(skill_blur=0)
    discriminator = learner.auxiliaries["skills"]
    with torch.no_grad():
        input_weights, _ = learner.policy.actor.network.get_layers()[0]
        input_weights[-SKILL_COUNT:] = 0  # the actor ignores the skill
    accuracies = []
    for _ in range(25):
        pilot.reset()
        rollout = collect_skill_rollout(learner, pilot)
        if leak_labels:
            rollout = replace(rollout, infos={"features": 20 * rollout.observations["skill"]})
        accuracies.append(discriminator.learn(rollout)["accuracy"])
    assert np.mean(accuracies[-15:]) == pytest.approx(expected_accuracy, abs=0.06)


@pytest.mark.parametrize(
    "feature_name", ["skill_0", "aileron", "rudder_recent", "time_s", "integral_lat_ms"]
)
def test_non_kinematic_features_are_rejected(feature_name):
    with pytest.raises(HoverpilotError, match="--skill-features"):
        plan_training(BASE_SETTINGS | {"skill_features": [feature_name]})


def test_repeated_feature_is_used_once():
    learner, pilot = create_learner_and_pilot(skill_features=["climb_mps", "climb_mps"])
    rollout = collect_skill_rollout(learner, pilot)
    assert rollout.infos["features"].shape == (ROLLOUT_STEPS, AIRCRAFT_COUNT, 1)
    assert math.isfinite(learner.auxiliaries["skills"].learn(rollout)["loss"])


def test_ppo_and_discriminator_update_only_their_own_weights():
    learner, pilot = create_learner_and_pilot()
    discriminator = learner.auxiliaries["skills"]
    randomize_weights(discriminator)
    networks = {
        "discriminator": discriminator.network,
        "actor": learner.policy.actor.network,
        "critic": learner.algorithm.critic.network,
    }

    def find_changed_networks(run_update):
        previous = {name: copy.deepcopy(network.packed) for name, network in networks.items()}
        run_update()
        return {name for name in networks if not torch.equal(networks[name].packed, previous[name])}

    rollout = collect_skill_rollout(learner, pilot)
    discriminator.shape_rewards(rollout)
    changed_by_ppo = find_changed_networks(
        lambda: learner.algorithm.update_policy(rollout, 0, learner.rng)
    )
    assert changed_by_ppo == {"actor", "critic"}
    assert discriminator.network.packed.grad is None
    assert find_changed_networks(lambda: discriminator.learn(rollout)) == {"discriminator"}


def test_interrupted_run_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_settings = BASE_SETTINGS | {"timesteps": 6 * STEPS_PER_UPDATE}
    uninterrupted_result = train(quiet=True, **run_settings)
    original_learn = TrainingRun.learn

    def interrupt_after_three_updates(run, rollout, link_metrics):
        if run.learner.steps == 3 * STEPS_PER_UPDATE:
            raise KeyboardInterrupt
        return original_learn(run, rollout, link_metrics)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingRun, "learn", interrupt_after_three_updates)
        train(quiet=True, tensorboard_log_dir="interrupted", **run_settings)
    resumed_result = train(quiet=True, resume_from="interrupted")

    expected = load_checkpoint(uninterrupted_result.checkpoint)
    actual = load_checkpoint(resumed_result.checkpoint)
    torch.testing.assert_close(actual.weights, expected.weights, rtol=0, atol=0)
    torch.testing.assert_close(
        actual.run["learner"]["modules"]["skills"],
        expected.run["learner"]["modules"]["skills"],
        rtol=0,
        atol=0,
    )
    with pytest.raises(HoverpilotError, match="keeps its skills"):
        plan_training({"resume_from": "interrupted", "skills": 5})
