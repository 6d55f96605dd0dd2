"""A run started with `init_from` continues its parent's task."""

from pathlib import Path

import pytest
import torch

import hoverpilot
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.settings import read_config
from hoverpilot.learn.setup import plan_training
from tests.learn.helpers import LANDING_TASK, save_initial_run

pytestmark = pytest.mark.usefixtures("short_evaluations")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan_parent_and_child(parent_settings, **overrides):
    """Return the plans of a parent, and of a run that starts from it."""
    parent_path = save_initial_run("parent.pt", **parent_settings)
    child = plan_training({"sim": "builtin", "init_from": parent_path} | overrides)
    return plan_training({"sim": "builtin"} | parent_settings), child


def test_child_inherits_whole_task():
    Path("twin.toml").write_text("[airframe]\nelevator_trim = 0.2\n", "utf-8")
    settings = LANDING_TASK | {"airframe": "twin.toml", "scenario": "gusty", "episode_s": 9}
    settings |= {"noise": {"attitude_deg": 0.3}, "arena_radius_m": 9, "gamma": 0.95}
    parent, child = plan_parent_and_child(settings)
    assert child.build_spec().task == parent.build_spec().task
    assert child.build_scenario() == parent.build_scenario()
    assert child.settings.ppo.gamma == 0.95


def test_override_tables_are_merged_over_parent_tables():
    overrides = {"reward": {"Altitude": -0.9, "roll": 0}, "start": {"height_m": 3}, "endings": {}}
    parent, child = plan_parent_and_child(LANDING_TASK, wind_mps=0, **overrides)
    terms = child.settings.task.get_reward_terms()
    assert terms["altitude"] == (-0.9, LANDING_TASK["reward"]["altitude"]["expression"])
    assert not terms.keys() & {"roll", "climb"}
    assert child.settings.task.endings == parent.settings.task.endings
    (conditions,) = child.build_scenario()
    assert (conditions.start.height_m, conditions.start.distance_m) == (3, 1.5)
    assert conditions.wind_mps == 0


def test_complete_reward_replaces_parent_reward_only():
    _, child = plan_parent_and_child(LANDING_TASK, default_rewards=False, reward={"alive": 2})
    assert child.settings.task.get_reward_terms() == {"alive": (2, "1")}
    assert child.settings.task.judge_by == "landed"
    assert child.settings.ppo.initial_std == 1.1


def test_wider_mode_keeps_reweighted_terms_and_default_exploration():
    settings = {"policy_preset": "mlp", "reward": {"position": -3, "velocity": 0}}
    parent, child = plan_parent_and_child(settings, control_mode="all")
    expected_term = parent.settings.task.get_reward_terms()["position"]
    assert child.settings.task.get_reward_terms()["position"] == expected_term
    assert (child.settings.ppo.initial_std, child.settings.ppo.learning_rate) == (1.1, 0.01)


def test_real_time_child_inherits_task_and_stores_conditions():
    _, child = plan_parent_and_child(LANDING_TASK, sim="realflight")
    assert child.settings.task.judge_by == "landed"
    assert child.settings.task.episode_s == 6
    assert child.build_spec().condition_overrides["start"] == LANDING_TASK["start"]


def test_network_is_fine_tuned_at_parent_std_and_reduced_rate():
    _, child = plan_parent_and_child({"policy_preset": "mlp", "initial_std": 0.4})
    assert child.settings.ppo.initial_std == 0.4
    assert child.settings.ppo.learning_rate == pytest.approx(0.001)


def test_parent_stays_best_if_training_degrades_it():
    parent_path = save_initial_run("parent.pt", control_mode="throttle", judge_by="abs(climb_mps)")
    reward = {"full_power": {"weight": 100, "expression": "throttle"}}
    size = {"aircraft": 16, "rollout_steps": 16, "timesteps": 1024, "evaluations": 1}
    result = hoverpilot.train(
        quiet=True,
        sim="builtin",
        init_from=parent_path,
        judge_by="abs(climb_mps)",
        reward=reward,
        **size,
    )
    assert result.trained["judged"] > result.untrained["judged"]
    best = load_checkpoint(result.folder / "best.pt")
    torch.testing.assert_close(best.weights, load_checkpoint(parent_path).weights)

    rerun = plan_training(read_config(result.folder / "config.toml"))
    assert rerun.build_spec().task == best.spec.task
