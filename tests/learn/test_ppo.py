"""PPO: its equations, its minibatches, and learning on tasks with known solutions."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hoverpilot.learn.algorithms.minibatches import iterate_minibatches
from hoverpilot.learn.algorithms.ppo import Ppo
from hoverpilot.learn.policies.actors import MlpActor
from hoverpilot.learn.policies.critic import Critic
from hoverpilot.learn.policies.encoders import Encoder
from hoverpilot.learn.policies.policy import GaussianPolicy
from hoverpilot.learn.ppo import Minibatch, actor_loss, compute_advantages
from hoverpilot.learn.recovery_probe import RecoveryProbe
from hoverpilot.learn.rollout import collect_rollout
from hoverpilot.learn.training_options import PpoOptions
from hoverpilot.pilot.control_loop import ControlLoop
from hoverpilot.task.modes import CONTROL_MODES
from hoverpilot.task.rows import Termination
from tests.learn.helpers import create_control_loop, create_learner, create_untrained_policy


def create_small_learner(**settings):
    """Return a defaults learner, and a function that collects its next rollout."""
    defaults = {"sim": "builtin", "aircraft": 32, "rollout_steps": 16, "batch_size": 128}
    learner = create_learner(**defaults | settings)
    loop = create_control_loop(learner.policy, learner.algorithm.options.aircraft, "calm")
    return learner, lambda: collect_rollout(
        loop, learner.algorithm.options.rollout_steps, learner.rng
    )


class PointEnvironment:
    """Points on a line. The reward peaks at position 0.5, and an episode fails beyond 2."""

    aircraft_count = 32

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.position = np.zeros(self.aircraft_count, np.float32)
        self.step_counts = np.zeros(self.aircraft_count)

    def observe(self):
        return {"policy": self.position[:, None]}

    def step(self, actions):
        self.position = self.position + 0.2 * actions[:, 0]
        self.step_counts = self.step_counts + 1
        termination = np.where(self.step_counts >= 20, Termination.time_limit, Termination.none)
        termination[abs(self.position) > 2] = Termination.crash
        return 2 - abs(self.position - 0.5), termination.astype(np.int8)

    def reset(self, mask=None):
        mask = np.ones(self.aircraft_count, bool) if mask is None else mask
        self.position[mask] = self.rng.uniform(-1.5, 1.5, mask.sum())
        self.step_counts[mask] = 0
        return mask

    def get_info(self):
        return {}


def create_point_ppo(**options):
    """Return a loop over a `PointEnvironment`, and a function that runs one PPO iteration on it."""
    torch.manual_seed(0)
    policy = GaussianPolicy(Encoder(["x"]), MlpActor(1, [16], [0.0]), actions=1, std=0.5)
    loop = ControlLoop(policy, PointEnvironment())
    rng = np.random.default_rng(0)
    loop.reset()
    ppo_settings = {"learning_rate": 0.01, "gamma": 0.8, "batch_size": 256} | options
    ppo = Ppo(policy, Critic(1, 0, [16]), PpoOptions(**ppo_settings))

    def run_iteration(progress_fraction=0.0):
        return ppo.update_policy(collect_rollout(loop, 32, rng), progress_fraction, rng)

    return loop, run_iteration


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_ppo_solves_a_toy_environment(optimizer):
    loop, run_iteration = create_point_ppo(optimiser=optimizer)
    for index in range(20):
        run_iteration(index / 20)
    loop.reset()
    for _ in range(19):
        loop.step()
    assert loop.env.position == pytest.approx(0.5, abs=0.1)


def test_target_kl_ends_update_early():
    unlimited_kl, limited_kl = (
        create_point_ppo(epochs=30, target_kl=kl)[1]()["kl"] for kl in (None, 0.001)
    )
    assert limited_kl < unlimited_kl / 3


def test_logged_metrics_cover_all_minibatches(monkeypatch):
    log_ratios = []
    losses = []
    mse_loss = torch.nn.functional.mse_loss

    def record_value_loss(*arguments):
        losses.append(mse_loss(*arguments))
        return losses[-1]

    def record_actor_loss(*arguments):
        loss, log_ratio = actor_loss(*arguments)
        log_ratios.append(log_ratio.flatten())
        return loss, log_ratio

    monkeypatch.setattr("hoverpilot.learn.algorithms.ppo.actor_loss", record_actor_loss)
    monkeypatch.setattr(torch.nn.functional, "mse_loss", record_value_loss)
    metrics = create_point_ppo(clip_range=0.05)[1]()
    log_ratio = torch.cat(log_ratios)
    assert metrics["kl"] == pytest.approx((log_ratio.exp() - 1 - log_ratio).mean().item(), rel=1e-2)
    assert metrics["clip_fraction"] == pytest.approx(
        (log_ratio.expm1().abs() > 0.05).float().mean()
    )
    assert metrics["value_loss"] == pytest.approx(torch.stack(losses).mean().item())


@pytest.mark.parametrize(("preset", "steps"), [("gru", 31), ("mlp", 18)])
def test_each_step_is_trained_on_once_for_any_rollout_length(preset, steps, monkeypatch):
    sampled = []

    def record_actor_loss(policy, batch, options):
        sampled.append(batch.pre_tanh[batch.valid_mask])
        return actor_loss(policy, batch, options)

    monkeypatch.setattr("hoverpilot.learn.algorithms.ppo.actor_loss", record_actor_loss)
    learner, collect_next_rollout = create_small_learner(
        policy_preset=preset, rollout_steps=steps, epochs=1
    )
    assert learner.learn(rollout := collect_next_rollout())["ppo/first_ratio_error"] < 1e-4
    assert sorted(torch.cat(sampled).flatten().tolist()) == sorted(rollout.pre_tanh.ravel())


@pytest.mark.parametrize(
    ("termination", "expected"),
    [
        (Termination.none, [4 + 0.25 * 5, 4 + 0.25 * 4, 4]),
        (Termination.time_limit, [4 + 0.25 * 4, 4, 4]),  # bootstraps, but the trace stops
        (Termination.crash, [4 - 0.25, -1, 4]),  # neither
        (Termination.interrupted, [4, 0, 4]),
    ],
)
def test_advantages_for_each_termination(termination, expected):
    ones = np.ones((3, 1), np.float32)
    terminations = np.array([[0], [termination], [0]], np.int8)
    assert (
        compute_advantages(ones, 2 * ones, 10 * ones, terminations, 0.5, 0.5)[:, 0].tolist()
        == expected
    )


def test_critic_bootstraps_through_time_limit():
    task = {"control_mode": "aileron", "default_rewards": False, "reward": {"alive": 1}}
    learner, collect_next_rollout = create_small_learner(**task, episode_s=0.1, gamma=0.8)
    learner.algorithm.critic.centre.fill_(1.0)  # the automatic initial value is already correct
    learner.algorithm.critic.spread.fill_(1.0)
    for _ in range(25):
        learner.learn(rollout := collect_next_rollout())
    with torch.no_grad():
        assert learner.algorithm.critic(
            torch.from_numpy(rollout.observations["policy"])
        ).numpy() == pytest.approx(5, rel=0.03)


def test_policy_converges_to_known_optimal_action():
    term = {"weight": -1, "expression": "(aileron + 0.4) ** 2"}
    task = {"control_mode": "aileron", "default_rewards": False, "reward": {"aim": term}}
    learner, collect_next_rollout = create_small_learner(
        **task, policy_preset="mlp", gamma=0.0, episode_s=0.1, initial_std=0.4
    )
    for _ in range(40):
        learner.learn(rollout := collect_next_rollout())
    assert np.tanh(rollout.pre_tanh).mean() == pytest.approx(-0.4, abs=0.06)


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(1, 5), st.integers(1, 9), st.integers(1, 4), st.integers(0, 1000))
def test_actor_loss_matches_reference_formula(steps, count, actions, seed):
    torch.manual_seed(seed)
    policy = GaussianPolicy(Encoder("ab"), MlpActor(2, [4], [0.0] * actions), actions, std=0.7)
    policy.actor.network.packed.data.normal_()
    inputs, pre_tanh = torch.randn(steps, count, 2), torch.randn(steps, count, actions)
    drift, advantage = torch.randn(2, steps, count)
    episode_starts = torch.rand(steps, count) < 0.3
    mean = policy.actor.compute_mean(inputs)
    ratio = (0.3 * drift).exp()
    density = torch.distributions.Normal(mean, 0.7).log_prob(pre_tanh).sum(-1)
    old_log_prob = density + actions * np.log(2 * np.pi) / 2 - ratio.log()
    changes = mean.diff(dim=0).square().sum(-1) * ~episode_starts[1:]
    expected = -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
    expected += 2 * changes.sum() / max(1, changes.numel()) - 0.1 * actions * np.log(0.7)
    batch = Minibatch(
        inputs,
        torch.zeros(steps, count, 0),
        episode_starts,
        pre_tanh,
        old_log_prob,
        advantage,
        ~episode_starts,
    )
    loss, _ = actor_loss(policy, batch, PpoOptions(smoothing=2, entropy_weight=0.1))
    assert loss.item() == pytest.approx(expected.item(), abs=1e-3, rel=1e-3)


@pytest.mark.parametrize(("time", "aircraft", "steps"), [(16, 32, 1), (20, 6, 4), (48, 1, 16)])
def test_epoch_contains_each_sequence_once(time, aircraft, steps):
    ids = np.arange(time * aircraft).reshape(time, aircraft)
    batches = [
        batch for (batch,) in iterate_minibatches([ids], steps, 32, 1, np.random.default_rng(0))
    ]
    sampled = np.concatenate(batches, 1)
    assert len(batches) > 1
    assert (np.diff(sampled, axis=0) == aircraft).all()
    assert sorted(sampled.ravel()) == list(range(time * aircraft))


def test_smoothing_reduces_action_change():
    def measure_action_change(smoothing):
        learner, collect_next_rollout = create_small_learner(
            policy_preset="mlp", control_mode="all", smoothing=smoothing
        )
        for _ in range(15):
            learner.learn(rollout := collect_next_rollout())
        with torch.no_grad():
            return (
                learner.policy.actor.compute_mean(torch.from_numpy(rollout.inputs))
                .diff(dim=0)
                .std()
            )

    assert measure_action_change(30) < measure_action_change(0) / 2


def test_chunked_inference_matches_unchunked(monkeypatch):
    def collect_gru_rollout():
        return create_small_learner(policy_preset="gru", aircraft=10)[1]()

    unchunked = collect_gru_rollout()
    monkeypatch.setattr("hoverpilot.learn.policies.policy.ROWS_AT_ONCE", 4)
    chunked = collect_gru_rollout()
    for name in ("inputs", "hidden_state", "pre_tanh"):
        np.testing.assert_allclose(getattr(chunked, name), getattr(unchunked, name), atol=1e-3)


def test_clipped_steps_have_no_gradient():
    learner, collect_next_rollout = create_small_learner(learning_rate=0.1)
    rollout = collect_next_rollout()
    initial_weights = copy.deepcopy(learner.policy.state_dict())
    advantage = np.where(np.arange(32) % 2, 1, -1) * np.ones((16, 1), np.float32)
    rollout.log_prob -= advantage  # each ratio is past the clip in its gradient's direction
    metrics = learner.algorithm._train_actor(rollout, advantage.astype(np.float32), learner.rng)
    assert metrics["clip_fraction"] == 1
    torch.testing.assert_close(learner.policy.state_dict(), initial_weights)


@pytest.mark.parametrize("is_off_policy", [False, True])
def test_off_policy_correction_restores_unit_first_ratio(is_off_policy):
    learner, collect_next_rollout = create_small_learner(policy_preset="mlp")
    first = collect_next_rollout()
    second = collect_next_rollout()
    assert learner.learn(first)["ppo/first_ratio_error"] < 1e-4
    second.is_off_policy = is_off_policy
    assert (learner.learn(second)["ppo/first_ratio_error"] < 1e-4) == is_off_policy


def test_initial_gains_pass_recovery_probe():
    policy = create_untrained_policy()
    assert RecoveryProbe(policy.task).compute_metrics(policy) == {
        "elevator/symmetry_error": pytest.approx(0, abs=1e-6),
        "elevator/minimum_restoring_margin": pytest.approx(0.285, abs=1e-3),
        "elevator/effective_restoring_fraction": 1,
    }


@pytest.mark.parametrize("mode", CONTROL_MODES)
def test_gains_restore_symmetrically_on_every_axis(mode):
    policy = create_untrained_policy(control_mode=mode)
    with torch.no_grad():
        policy.actor.raw_gains -= 2
    results = RecoveryProbe(policy.task).compute_metrics(policy)
    for channel in policy.task.mode.channels:
        assert results[f"{channel}/minimum_restoring_margin"] > 0.01
        assert results[f"{channel}/symmetry_error"] < 1e-5


def test_elevator_pd_is_prior_plus_bounded_odd_residual():
    policy = create_untrained_policy(policy_preset="elevator-pd")
    with torch.no_grad():
        policy.actor.network.packed.normal_(generator=torch.Generator().manual_seed(0))
        observation = torch.randn(200, 6, generator=torch.Generator().manual_seed(1))
        mirrored = observation * torch.tensor([-1, -1, -1, -1, 1, 1])
        initial_state = torch.zeros(200, 0), torch.ones(200, dtype=torch.bool)
        action, mirrored_action = (
            policy(inputs, *initial_state)[0][:, 0] for inputs in (observation, mirrored)
        )
    prior = (-observation[:, 0] + 1.5 * observation[:, 1]).clamp(-0.5, 0.5)
    assert 0.15 < (action - prior).abs().max() <= 0.2 + 1e-6
    torch.testing.assert_close(mirrored_action, -action)
