"""Invariants of every policy preset, especially the stateful ones, and of the asymmetric critic."""

import copy
import json
from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hoverpilot.cli.main import main
from hoverpilot.envs.live import LiveCore
from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.collectors.builtin import BuiltinCollector
from hoverpilot.learn.policies.encoders import FrameStack
from hoverpilot.learn.policies.mlp import single_threaded_maths
from hoverpilot.learn.presets import get_presets
from hoverpilot.learn.rollout import collect_rollout
from hoverpilot.learn.run import TrainingRun
from hoverpilot.learn.runner import TrainingRunner
from hoverpilot.learn.setup import plan_training
from hoverpilot.learn.trainer import train
from hoverpilot.pilot.control_loop import ControlLoop
from hoverpilot.support.run_directory import Artifact, RunDirectory
from hoverpilot.task.rows import Termination
from tests.learn.helpers import (
    create_control_loop,
    create_learner,
    create_untrained_policy,
    save_policy,
)

SMALL_RUN_SETTINGS = {
    "sim": "builtin",
    "scenario": "gusty",
    "aircraft": 8,
    "rollout_steps": 32,
    "batch_size": 64,
    "epochs": 1,
    "episode_s": 0.22,
    "hidden_sizes": [16],
    "asymmetric_critic": True,
}
DEPLOYABLE_PRESETS = ("history", "gru", "cenet")
STATEFUL_PRESETS = (*DEPLOYABLE_PRESETS, "oracle")


@pytest.fixture(autouse=True)
def use_temporary_directory_and_one_thread(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with single_threaded_maths():
        yield


def update_learner(learner, loop):
    """Train `learner` on one rollout from `loop`, and return the metrics."""
    step_count = learner.algorithm.options.rollout_steps
    return learner.learn(collect_rollout(loop, step_count, learner.rng))


def create_perturbed_learner(preset, **overrides):
    """Return a learner with updated normalizers and nonzero actor weights on every input."""
    learner = create_learner(**SMALL_RUN_SETTINGS | {"policy_preset": preset} | overrides)
    loop = create_control_loop(learner.policy, privileged=learner.needs_privileged_state)
    update_learner(learner, loop)
    generator = torch.Generator().manual_seed(0)
    for parameter in learner.policy.actor.parameters():
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=generator)
    return learner


def record_actions(loop, step_count):
    """Run `loop`, and return its actions, (step_count, aircraft_count, action_size)."""
    actions = []
    for _ in range(step_count):
        actions.append(loop.compute_actions())
        loop.env.step(actions[-1])
    return np.array(actions)


def run_iterations(training_settings, iteration_count):
    """Start or resume a run, stop it after `iteration_count`, and return its directory."""
    with TrainingRun(plan_training(training_settings), quiet=True) as run:
        runner = TrainingRunner(run, BuiltinCollector(run))
        for _ in range(iteration_count):
            runner.run_iteration()
    return run.directory.path


def create_saved_run(preset, iteration_count=2):
    overrides = {"policy_preset": preset, "timesteps": 1024}
    return run_iterations(SMALL_RUN_SETTINGS | overrides, iteration_count)


@pytest.mark.parametrize("aircraft_count", [1, 8])
@pytest.mark.parametrize("preset", get_presets())
def test_initial_probability_ratio_is_one_across_episode_boundaries(preset, aircraft_count):
    learner = create_perturbed_learner(preset, aircraft=aircraft_count)
    loop = create_control_loop(learner.policy, aircraft_count, privileged=True)
    for _ in range(3):
        metrics = update_learner(learner, loop)
        assert metrics["episodes/count"] >= 2 * aircraft_count
        assert metrics["ppo/first_ratio_error"] < 1e-4


@pytest.mark.parametrize("preset", get_presets())
def test_only_oracle_actions_depend_on_privileged_state(preset):
    policy = create_perturbed_learner(preset).policy
    action_sequences = []
    for offset in (0, 1):
        loop = create_control_loop(policy)
        plant = loop.core.plant
        # The sum is a copy, so the dynamics are unaffected.
        plant.privileged_state = plant.privileged_state + offset
        action_sequences.append(record_actions(loop, 8))
    assert np.array_equal(*action_sequences) == (preset != "oracle")
    assert policy.needs_privileged_state == (preset == "oracle")


@pytest.mark.parametrize("is_asymmetric", [False, True])
def test_only_asymmetric_critic_depends_on_privileged_state(is_asymmetric):
    learner = create_perturbed_learner("mlp", asymmetric_critic=is_asymmetric)
    assert learner.needs_privileged_state == is_asymmetric
    rollout = collect_rollout(create_control_loop(learner.policy, privileged=True), 2, learner.rng)
    observation = torch.from_numpy(rollout.observations["policy"])
    privileged = torch.from_numpy(rollout.observations["privileged"])
    critic = learner.algorithm.critic
    values = [critic(critic.build_inputs(observation, privileged * factor)) for factor in (1, 2)]
    assert torch.equal(*values) != is_asymmetric


@pytest.mark.parametrize("preset", DEPLOYABLE_PRESETS)
def test_episode_start_clears_only_its_own_hidden_state(preset):
    policy = create_perturbed_learner(preset).policy
    loop = create_control_loop(policy, 2)
    record_actions(loop, 6)
    observation = torch.from_numpy(loop.core.observation)

    def compute_actions(hidden_state, episode_starts):
        return policy(observation, torch.tensor(hidden_state), torch.tensor(episode_starts))[0]

    continued_actions = compute_actions(loop.hidden_state, [False, False])
    reset_actions = compute_actions(np.zeros_like(loop.hidden_state), [True, True])
    mixed_actions = compute_actions(loop.hidden_state, [True, False])
    assert torch.equal(mixed_actions, torch.stack([reset_actions[0], continued_actions[1]]))
    assert not torch.isclose(reset_actions, continued_actions).any()


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.integers(1, 6), st.lists(st.tuples(st.integers(-4, 4), st.booleans()), max_size=12))
def test_frame_stack_is_oldest_first_and_padded_with_the_first_frame(frame_count, steps):
    stack = FrameStack(["a", "b"], frame_count, change_scale=1.0)
    hidden_state = torch.full((1, stack.memory_size), 99.0)
    frames = []
    for value, is_episode_start in [(1, True), *steps]:
        frame = [float(value), -0.5 * value]
        frames = [frame] * frame_count if is_episode_start else [*frames[1:], frame]
        episode_starts = torch.tensor([is_episode_start])
        inputs, hidden_state = stack(torch.tensor([frame]), hidden_state, episode_starts)
        assert inputs[0].tolist() == [*np.diff(frames, axis=0).ravel(), *frame]


class DelayedRecallEnvironment:
    """Shows a sign in the first observation only, and rewards a last action of that sign."""

    aircraft_count = 64
    EPISODE_STEP_COUNT = 4

    def __init__(self, observation_size):
        self.rng = np.random.default_rng(0)
        self.observation = np.zeros((self.aircraft_count, observation_size), np.float32)

    def observe(self):
        return {"policy": self.observation}

    def get_info(self):
        return {}

    def reset(self, mask=None):
        self.step_count = 0
        self.target_signs = self.rng.choice([-1, 1], self.aircraft_count)
        self.observation = np.zeros_like(self.observation)
        self.observation[:, 0] = self.target_signs
        return np.ones(self.aircraft_count, bool)

    def step(self, actions):
        self.step_count += 1
        self.observation = np.zeros_like(self.observation)
        self.observation[:, 1] = self.step_count / self.EPISODE_STEP_COUNT
        rewards = np.zeros(self.aircraft_count, np.float32)
        terminations = np.zeros(self.aircraft_count, np.int8)
        if self.step_count == self.EPISODE_STEP_COUNT:
            rewards[:] = np.sign(actions[:, 0]) == self.target_signs
            terminations[:] = Termination.crash
        return rewards, terminations


@pytest.mark.parametrize(
    ("preset", "is_stateful"), [("history", True), ("gru", True), ("mlp", False)]
)
def test_only_stateful_policies_learn_delayed_recall(preset, is_stateful):
    overrides = {"aircraft": 64, "rollout_steps": 16, "batch_size": 512, "epochs": 2}
    overrides |= {"policy_preset": preset, "learning_rate": 0.01}
    learner = create_learner(**SMALL_RUN_SETTINGS | overrides)
    env = DelayedRecallEnvironment(len(learner.policy.spec.get_observation_scales()))
    loop = ControlLoop(learner.policy, env)
    loop.reset()
    for _ in range(15):
        learner.algorithm.update_policy(collect_rollout(loop, 16, learner.rng), 0, learner.rng)
    last_actions = record_actions(loop, env.EPISODE_STEP_COUNT)[-1, :, 0]
    accuracy = np.mean(np.sign(last_actions) == env.target_signs)
    if is_stateful:
        assert accuracy == 1
    else:
        assert accuracy < 0.7


@pytest.mark.parametrize("preset", STATEFUL_PRESETS)
def test_resumed_run_equals_uninterrupted_run(preset):
    uninterrupted = load_checkpoint(create_saved_run(preset, 4))
    run_directory = create_saved_run(preset, 2)
    run_iterations({"resume_from": run_directory}, 2)
    resumed = load_checkpoint(run_directory)
    assert resumed.steps == uninterrupted.steps == 1024
    torch.testing.assert_close(resumed.weights, uninterrupted.weights, rtol=0, atol=0)


@pytest.mark.parametrize("preset", STATEFUL_PRESETS)
def test_transfer_to_more_channels_preserves_the_source_action(preset):
    source = create_perturbed_learner(preset, control_mode="rudder").policy
    overrides = {"policy_preset": preset, "control_mode": "all", "symmetry": False}
    target = create_untrained_policy(**SMALL_RUN_SETTINGS | overrides)
    target.transfer_weights_from(source)
    target_names = list(target.task.observations())
    source_columns = [target_names.index(name) for name in source.task.observations()]
    rudder_column = target.task.mode.channels.index("rudder")

    loop = create_control_loop(target)
    hidden_state = torch.zeros(loop.env.aircraft_count, source.memory_size)
    for _ in range(8):
        observation = torch.from_numpy(loop.core.observation[:, source_columns])
        privileged = None
        if source.needs_privileged_state:
            privileged = torch.from_numpy(loop.core.plant.privileged_state.T)
        _, mean, hidden_state = source.compute_mean(
            observation, hidden_state, torch.from_numpy(loop.episode_starts), privileged
        )
        actions = record_actions(loop, 1)[0]
        np.testing.assert_allclose(actions[:, rudder_column], mean.detach().tanh()[:, 0], atol=1e-5)


def test_init_from_requires_the_same_history_but_allows_another_critic():
    parent = create_saved_run("history")
    with pytest.raises(HoverpilotError, match="has --history-s"):
        plan_training({"init_from": parent, "history_s": 0.2}).build_initial_policy()
    for is_asymmetric in (True, False):
        plan = plan_training({"init_from": parent, "asymmetric_critic": is_asymmetric})
        with TrainingRun(plan, quiet=True) as run:
            is_critic_inherited = bool(run.learner.algorithm.critic.spread > 0)
            assert is_critic_inherited == is_asymmetric


def test_only_stateful_presets_observe_their_controls_in_elevator_mode():
    for preset in get_presets():
        task = create_untrained_policy(policy_preset=preset, control_mode="elevator").task
        assert ("elevator" in task.observations()) == (preset in (*STATEFUL_PRESETS, "estimator"))


@pytest.mark.parametrize("preset", DEPLOYABLE_PRESETS)
def test_policy_plays_and_resumes_training_over_the_link(preset, start_server, capsys):
    server = start_server(lockstep=True)
    run_directory = create_saved_run(preset)
    flags = ["--port", str(server.port), "--episodes", "1", "--episode-s", "0.2"]
    assert main(["play", "--checkpoint", str(run_directory), *flags]) == 0
    assert "Episode 1: 10 steps" in capsys.readouterr().out

    plan = plan_training({"resume_from": run_directory, "sim": "realflight", "rollout_steps": 32})
    with (
        TrainingRun(plan, quiet=True) as run,
        closing(LiveCore(plan.build_spec().task, server.link())) as core,
    ):
        initial = copy.deepcopy(run.learner.policy)
        loop = run.learner.policy.pilot(core)
        loop.reset()
        assert update_learner(run.learner, loop)["ppo/first_ratio_error"] < 1e-4
    updated = run.learner.policy
    assert not torch.equal(initial.actor.network.packed, updated.actor.network.packed)
    if preset == "cenet":  # the link provides no ground truth for the velocity estimator
        assert torch.equal(initial.encoder.estimator.packed, updated.encoder.estimator.packed)
        assert not torch.equal(initial.encoder.encoder.packed, updated.encoder.encoder.packed)


def test_cenet_with_asymmetric_critic_is_fine_tuned_over_the_link(start_server):
    result = train(
        quiet=True,
        init_from=create_saved_run("cenet"),
        port=start_server(lockstep=True).port,
        timesteps=64,
        rollout_steps=32,
        eval_episodes=0,
    )
    metrics_path = RunDirectory(result.folder).get_artifact_path(Artifact.METRICS)
    last_metrics = json.loads(metrics_path.read_bytes().splitlines()[-1])
    assert last_metrics["steps"] == 64
    assert load_checkpoint(result.folder).settings.policy.asymmetric_critic is True
    assert "cenet/kl" in last_metrics
    assert "cenet/estimate_loss" not in last_metrics


def test_oracle_is_rejected_over_the_link(start_server, capsys, tmp_path):
    save_policy(create_perturbed_learner("oracle").policy, tmp_path / "a.pt")
    port_flags = ["--port", str(start_server(lockstep=True).port)]
    for command in (
        ["train", "--policy-preset", "oracle"],
        ["train", "--init-from", "a.pt"],
        ["play", "--checkpoint", "a.pt"],
        ["evaluate", "--checkpoint", "a.pt", "--episodes", "1", "--episode-s", "0.1"],
    ):
        assert main([*command, *port_flags]) == 1
        assert "only the built-in simulator gives" in capsys.readouterr().err
