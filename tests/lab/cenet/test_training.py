import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributions import Normal, kl_divergence

from hoverpilot.lab.cenet.encoder import LATENT_SIZE, TrainingSamples, compute_kl_divergence
from hoverpilot.lab.cenet.latent_probe import compute_unused_information
from hoverpilot.learn.policies.encoders import EXTRA_INPUT_SCALE
from hoverpilot.learn.rollout import collect_rollout
from hoverpilot.task.rows import Termination
from tests.learn.helpers import create_control_loop, create_learner

AIRCRAFT_COUNT = 8
ROLLOUT_STEPS = 10
BASE_SETTINGS = {
    "sim": "builtin",
    "policy_preset": "cenet",
    "aircraft": AIRCRAFT_COUNT,
    "episode_s": 0.14,
}


def create_cenet_learner(**overrides):
    return create_learner(**BASE_SETTINGS | overrides)


def generate_rollouts(learner):
    """Yield consecutive rollouts of the learner's policy, with privileged observations."""
    pilot = create_control_loop(learner.policy, AIRCRAFT_COUNT, privileged=True)
    while True:
        yield collect_rollout(pilot, ROLLOUT_STEPS, learner.rng)


def compute_unit_error_losses(learner, sample_count):
    """Set the weights so that every error is 1 and each latent dimension has a KL of 0.5 nats."""
    cenet = learner.policy.encoder
    for parameter in cenet.parameters():
        parameter.data.zero_()
    _, output_bias = cenet.encoder.get_layers()[-1]
    output_bias.data[:LATENT_SIZE] = 1
    batch = TrainingSamples(
        windows=torch.ones(sample_count, cenet.window_size),
        actions=torch.ones(sample_count, 1),
        observation_changes=torch.ones(sample_count, len(cenet.stack.observation_names)),
        true_velocities=torch.ones(sample_count, 3),
    )
    return learner.auxiliaries["cenet"].compute_losses(batch, learner.rng)


def test_ppo_update_does_not_modify_encoder():
    learner = create_cenet_learner()
    cenet = learner.policy.encoder
    initial_state = copy.deepcopy(cenet.state_dict())
    learner.algorithm.update_policy(next(generate_rollouts(learner)), 0.0, learner.rng)
    torch.testing.assert_close(cenet.state_dict(), initial_state, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in cenet.parameters())


def test_samples_match_rollout_windows_and_next_observations():
    learner = create_cenet_learner()
    cenet = learner.policy.encoder
    rollouts = generate_rollouts(learner)
    next(rollouts)
    rollout = next(rollouts)  # starts mid-episode, and contains episode ends
    rollout.termination[0, 0] = Termination.interrupted
    is_valid = ~rollout.episode_starts & (rollout.termination != Termination.interrupted)

    samples = cenet.extract_samples(rollout, np.arange(AIRCRAFT_COUNT))

    latent_mean, _ = cenet.encode_windows(samples.windows)
    expected_latent_inputs = rollout.inputs[is_valid][:, -LATENT_SIZE:]
    latent_inputs = EXTRA_INPUT_SCALE * latent_mean.detach()
    np.testing.assert_allclose(latent_inputs, expected_latent_inputs, atol=1e-6)
    expected_changes = rollout.next_observations["policy"] - rollout.observations["policy"]
    np.testing.assert_allclose(samples.observation_changes, expected_changes[is_valid])
    expected_velocities = rollout.observations["privileged"][..., cenet.true_velocity_columns]
    np.testing.assert_array_equal(samples.true_velocities, expected_velocities[is_valid])


@pytest.mark.parametrize("sample_count", [2, 6])
def test_losses_are_summed_over_dimensions_and_averaged_over_samples(sample_count):
    learner = create_cenet_learner(cenet_beta=2)
    losses = compute_unit_error_losses(learner, sample_count)
    assert {name: loss.item() for name, loss in losses.items()} == {
        "prediction_loss": len(learner.policy.encoder.stack.observation_names),
        "kl_loss": 2 * 16 * 0.5,
        "estimate_loss": 3,
    }


@pytest.mark.parametrize(("free_bits", "expected_kl_loss"), [(0.25, 16 * 0.25), (0.75, 0)])
def test_free_bits_are_excluded_from_kl_loss_and_active_dimensions(free_bits, expected_kl_loss):
    learner = create_cenet_learner(cenet_beta=1, cenet_free_bits=free_bits)
    cenet = learner.policy.encoder
    kl_loss = compute_unit_error_losses(learner, sample_count=4)["kl_loss"]
    kl_loss.backward()
    assert kl_loss.item() == expected_kl_loss
    assert cenet.encoder.packed.grad.any() == (expected_kl_loss > 0)
    statistics = cenet.compute_latent_statistics(torch.randn(64, cenet.window_size))
    assert statistics["kl"] == 8
    assert statistics["active_dimensions"] == 0


def test_estimator_preset_learns_velocity_without_latent():
    learner = create_cenet_learner(policy_preset="estimator", learning_rate=0.01)
    cenet_input_names = create_cenet_learner().policy.encoder.output_names
    assert learner.policy.encoder.output_names == cenet_input_names[:-LATENT_SIZE]
    rollout = next(generate_rollouts(learner))
    trainer = learner.auxiliaries["cenet"]
    metrics_history = [trainer.learn(rollout) for _ in range(100)]
    assert metrics_history[0].keys() == {"estimate_loss", "true_share"}
    assert metrics_history[-1]["estimate_loss"] < metrics_history[0]["estimate_loss"] / 2
    del rollout.observations["privileged"]  # as on a real-time link
    assert trainer.learn(rollout) == {}


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.floats(-5, 5), st.floats(-5, 2))
def test_kl_divergence_matches_torch_distributions(mean, log_std):
    actual = compute_kl_divergence(torch.tensor([[mean]]), torch.tensor([[log_std]]))
    expected = kl_divergence(Normal(mean, math.exp(log_std)), Normal(0.0, 1.0))
    assert actual.item() == pytest.approx(expected.item(), abs=1e-4)


def test_returns_accumulate_across_rollouts():
    def make_rollout(episode_starts, terminations):
        """Return two steps of two aircraft, whose rewards per step are 1 and 3."""
        return SimpleNamespace(
            episode_starts=np.column_stack([episode_starts, episode_starts]),
            termination=np.column_stack([terminations, terminations]),
            reward=np.array([[1, 3], [1, 3]]),
        )

    learner = create_cenet_learner()
    cenet = learner.policy.encoder
    trainer = learner.auxiliaries["cenet"]
    assert cenet.ground_truth_fraction == 1
    trainer.record_returns(make_rollout([True, False], [Termination.none, Termination.none]))
    trainer.record_returns(make_rollout([False, True], [Termination.crash, Termination.none]))
    assert list(trainer.recent_returns) == [3, 9]
    assert cenet.ground_truth_fraction == pytest.approx(math.tanh(3 / 6))


@pytest.mark.parametrize("timesteps", [160, 10**9])
@pytest.mark.parametrize(
    ("rewards", "expected_aircraft_count"), [([1] * 8, 0), ([1, 3] * 4, 4), ([-1, 1] * 4, 8)]
)
def test_ground_truth_fraction_depends_on_return_variation_not_run_length(
    rewards, expected_aircraft_count, timesteps
):
    learner = create_cenet_learner(timesteps=timesteps)
    cenet = learner.policy.encoder
    rollouts = generate_rollouts(learner)
    rollout = next(rollouts)
    rollout.reward[:] = rewards
    learner.learn(rollout)
    rollout = next(rollouts)
    true_velocities = rollout.observations["privileged"][..., cenet.true_velocity_columns]
    velocity_inputs = rollout.inputs[..., cenet.estimate_columns]
    has_ground_truth = (velocity_inputs == np.float32(EXTRA_INPUT_SCALE) * true_velocities).all(
        (0, 2)
    )
    assert has_ground_truth.sum() == expected_aircraft_count


def test_unused_information_is_robust_to_outliers():
    cenet = create_cenet_learner().policy.encoder
    torch.manual_seed(0)
    sample_count = 2000
    windows = torch.randn(sample_count, cenet.window_size)
    # The oldest frame determines the target exactly.
    observation_changes = 10 * windows[:, : len(cenet.stack.observation_names)]
    windows[:20] *= 100
    samples = TrainingSamples(
        windows=windows,
        actions=torch.zeros(sample_count, 1),
        observation_changes=observation_changes,
        true_velocities=torch.zeros(sample_count, 3),
    )
    assert compute_unused_information(cenet, samples) > 0.9
