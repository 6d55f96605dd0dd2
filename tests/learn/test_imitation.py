"""Distillation from a teacher, and behaviour cloning from flight logs."""

import json
import runpy
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

import hoverpilot
from hoverpilot.cli.main import main
from hoverpilot.coach.log_columns import LOG_COLUMNS
from hoverpilot.envs.core import BuiltinCore, HoverCore
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.log import RecordingPlant
from hoverpilot.learn.algorithms.ppo import create_ppo
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.imitation.demonstrations import read_demonstrations
from hoverpilot.learn.imitation.teacher import (
    TEACHER_ACTIONS_KEY,
    TEACHER_AUTOPILOT_PARAMETERS,
    TeacherEnvironment,
)
from hoverpilot.learn.run import TrainingRun
from hoverpilot.learn.settings import read_config
from hoverpilot.pilot.universal import AutopilotPolicy
from hoverpilot.sim.conditions import scenario
from hoverpilot.sim.plant import SimPlant
from hoverpilot.task.options import TaskOptions
from tests.learn.helpers import create_untrained_policy, save_policy

pytestmark = pytest.mark.usefixtures("short_evaluations")

SMALL_RUN = {"aircraft": 8, "rollout_steps": 16, "batch_size": 64, "evaluations": 1, "quiet": True}
UPDATE_SIZE = 8 * 16


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train_briefly(update_count=2, **settings):
    defaults = SMALL_RUN | {"sim": "builtin", "timesteps": update_count * UPDATE_SIZE}
    return hoverpilot.train(**defaults | settings)


def read_action_errors(result):
    rows = map(json.loads, (result.folder / "metrics.jsonl").read_text().splitlines())
    return [row["imitation/action_error"] for row in rows if "imitation/action_error" in row]


def create_random_policy(**settings):
    """Return a policy whose actions depend on all of its inputs."""
    policy = create_untrained_policy(**settings)
    generator = torch.Generator().manual_seed(0)
    for parameter in policy.actor.parameters():
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=generator)
    if policy.needs_privileged_state:
        policy.encoder.normaliser.gain.fill_(0.01)
    return policy


def record_flights(path, policy, step_count=40, flight_count=2):
    """Log flights of `policy`, and return its observations and actions, a row for each step."""
    task = policy.task
    plant = SimPlant(1, scenario("gusty"), task.mode.channels, 0)
    observations = []
    actions = []
    with closing(HoverCore(RecordingPlant(plant, Path(path), task.control_mode), task)) as core:
        loop = policy.pilot(core)
        for _ in range(flight_count):
            loop.reset()
            for _ in range(step_count):
                observations.append(core.observation[0].copy())
                loop.step()
                actions.append(core.controls[task.mode.channel_indices, 0])
    return np.array(observations), np.array(actions)


@pytest.mark.parametrize("teacher_name", ["autopilot", "gru", "oracle"])
def test_labels_are_the_actions_of_a_teacher_that_was_given_the_applied_controls(teacher_name):
    task = TaskOptions(control_mode="all", command_scale=0.2)
    teacher = AutopilotPolicy(task)
    if teacher_name != "autopilot":
        teacher = create_random_policy(
            policy_preset=teacher_name,
            control_mode="all",
            command_scale=0.2,
            scales={"climb_mps": 3},
        )
    env = TeacherEnvironment(BuiltinCore(task, scenario("gusty"), 4, 0), (), teacher)
    reference = teacher.pilot(BuiltinCore(teacher.task, scenario("gusty"), 4, 0))
    if teacher_name == "autopilot":
        reference.env.autopilot.set_parameters([TEACHER_AUTOPILOT_PARAMETERS] * 4)
        reference.env._restart_sampler = lambda aircraft_mask: None  # keeps the setpoints equal
    rng = np.random.default_rng(0)
    for reset_mask in (None, np.array([True, False, True, False])):
        env.reset(reset_mask)
        reference.reset(reset_mask)
        for _ in range(15):
            expected_actions = reference.env.compute_controls(reference.compute_actions()).T.copy()
            student_actions = rng.uniform(-0.3, 0.3, (4, 4)).astype(np.float32)
            env.step(student_actions)
            reference.env.apply_controls(student_actions.T)
            labels = env.get_info()[TEACHER_ACTIONS_KEY]
            np.testing.assert_allclose(labels, expected_actions, atol=1e-5)


@pytest.mark.parametrize("setting_name", ["teacher", "demonstrations"])
def test_student_converges_to_the_gains_that_it_imitates(setting_name):
    teacher = create_untrained_policy(control_mode="elevator")
    teacher.actor.raw_gains.data += torch.tensor([1.0, 0.5])
    save_policy(teacher, Path("teacher"))
    record_flights("demonstrations", teacher)
    result = train_briefly(40, scenario="varied", **{setting_name: setting_name})
    gains = hoverpilot.load_policy(result.checkpoint).actor.get_named_gains()
    assert gains == pytest.approx(teacher.actor.get_named_gains(), rel=0.05)
    errors = read_action_errors(result)
    assert errors[-1] < 0.1 * errors[0]


@pytest.mark.parametrize("source", ["autopilot", "universal", "teacher.pt", "flight.csv"])
def test_resumed_run_is_exact_without_its_source_file(source, monkeypatch):
    teacher = create_random_policy(policy_preset="gru", control_mode="all")
    save_policy(teacher, Path("teacher.pt"))
    record_flights("flight.csv", teacher)
    setting_name = "demonstrations" if source == "flight.csv" else "teacher"
    settings = {"policy_preset": "gru", "control_mode": "all", setting_name: source}
    expected = train_briefly(3, **settings)

    learn = TrainingRun.learn

    def interrupt_second_update(run, *arguments):
        if run.learner.steps:
            raise KeyboardInterrupt
        return learn(run, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingRun, "learn", interrupt_second_update)
        train_briefly(3, tensorboard_log_dir="interrupted", **settings)
    Path("teacher.pt").unlink()
    Path("flight.csv").unlink()
    resumed = hoverpilot.train(resume_from="interrupted", quiet=True)
    weights = [load_checkpoint(result.checkpoint).weights for result in (resumed, expected)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert source in str(read_config(resumed.folder / "config.toml")[setting_name])
    assert setting_name not in load_checkpoint(resumed.checkpoint).run["settings"]


def test_resumed_run_cannot_change_what_it_imitates():
    distilled = train_briefly(1, teacher="autopilot").folder
    for directory in (distilled, train_briefly(1).folder):
        with pytest.raises(HoverpilotError, match="cannot change its --teacher"):
            train_briefly(2, resume_from=directory, teacher="universal")
    assert train_briefly(2, resume_from=distilled, teacher="autopilot").steps == 2 * UPDATE_SIZE


def test_custom_actor_can_be_both_student_and_teacher():
    student = train_briefly(1, teacher="autopilot", actor=torch.nn.Linear)
    assert len(read_action_errors(train_briefly(1, teacher=student.checkpoint))) == 1
    with pytest.raises(HoverpilotError, match="remove one"):
        train_briefly(1, teacher="autopilot", algorithm=create_ppo)


@pytest.mark.parametrize("control_mode", ["all", "elevator"])
def test_cloned_network_does_not_observe_its_previous_controls(control_mode):
    settings = {"control_mode": control_mode, "policy_preset": "gru", "demonstrations": "."}
    names = create_untrained_policy(**settings).spec.get_observation_scales().keys()
    assert "pitch_rate_dps" in names
    assert not names & {"elevator", "elevator_recent", "integral_long_ms"}


def test_logged_rows_reproduce_the_observations_and_actions_of_the_flight():
    policy = create_random_policy(
        policy_preset="mlp",
        control_mode="rudder-throttle",
        observe={"height_error_m": "height_m - 2"},
    )
    observations, actions = record_flights("flight.csv", policy)
    record_flights("flight-2.csv", policy)
    demonstrations = read_demonstrations([Path()], policy.task)
    is_labelled = demonstrations.action_mask.all(1)
    assert np.flatnonzero(demonstrations.episode_starts).tolist() == [0, 41, 82, 123]
    np.testing.assert_allclose(
        demonstrations.observations[is_labelled], np.tile(observations, (2, 1)), atol=1e-3
    )
    np.testing.assert_allclose(
        demonstrations.actions[is_labelled], np.tile(actions, (2, 1)), atol=1e-6
    )


def test_coach_log_contributes_only_the_controls_that_the_student_applied():
    plant = RecordingPlant(SimPlant(1, scenario("calm"), seed=0), Path("flight.csv"), "all")
    plant.extra_columns = dict.fromkeys(LOG_COLUMNS, 0.0)
    plant.extra_columns |= {f"person_{channel}": 0.3 for channel in CHANNELS}
    plant.extra_columns |= {f"pilot_{channel}": 0.1 for channel in CHANNELS}
    with closing(plant):
        plant.reset(np.ones(1, bool))
        for coach_weight in (1.0, 0.5, 0.0, 1.0):
            plant.extra_columns["coach_share"] = coach_weight
            controls = np.full((4, 1), 0.1, np.float32)
            controls[CHANNELS.index("elevator")] = 0.1 * coach_weight + 0.3 * (1 - coach_weight)
            plant.step(controls)
    demonstrations = read_demonstrations([Path()], TaskOptions(control_mode="elevator"))
    assert demonstrations.action_mask[:, 0].tolist() == [False, True, True, False, False]
    assert demonstrations.actions[demonstrations.action_mask] == pytest.approx([0.3, 0.3])
    with pytest.raises(HoverpilotError, match="controlled the aileron"):
        read_demonstrations([Path()], TaskOptions(control_mode="all"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--teacher autopilot", "add --sim builtin"),
        ("--sim builtin --teacher autopilot --demonstrations .", "not both"),
        ("--sim builtin --teacher missing.pt", "no checkpoint at"),
        ("--sim builtin --teacher rudder.pt", "add --control-mode rudder"),
        ("--sim builtin --teacher autopilot --policy-preset universal", "outputs the controls"),
        ("--sim builtin --demonstrations .", "holds no flight log"),
        ("--sim builtin --demonstrations . --policy-preset oracle", "privileged state"),
    ],
)
def test_invalid_source_is_rejected_before_a_run_directory_is_created(flags, message, capsys):
    save_policy(create_untrained_policy(control_mode="rudder"), Path("rudder.pt"))
    assert main(["train", *flags.split()]) != 0
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_example_fine_tunes_with_ppo_from_the_critic_of_the_distillation():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "distillation.py"))
    student, fine_tuned = example["train_student"](2 * UPDATE_SIZE, UPDATE_SIZE, **SMALL_RUN)
    assert len(read_action_errors(student)) == 2
    assert not read_action_errors(fine_tuned)
    assert fine_tuned.untrained == student.trained
    sample_counts = [
        load_checkpoint(result.checkpoint).run["learner"]["modules"]["critic"]["normaliser.count"]
        for result in (student, fine_tuned)
    ]
    assert [count[0] for count in sample_counts] == [2 * UPDATE_SIZE, 3 * UPDATE_SIZE]
