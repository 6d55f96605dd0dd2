"""Tests of random goals, success terminations, and expressions that name a termination."""

import numpy as np
import pytest

import hoverpilot
from hoverpilot.envs.core import BuiltinCore
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.sim.conditions import START_AT_REST, Conditions
from hoverpilot.task.metrics import compute_ranking_key, get_primary_metric_names
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import IS_FAILURE, IS_TERMINAL

SCENARIO = (Conditions(start=START_AT_REST),)
GOAL = {"forward_m": [1, 2], "right_m": -1, "up_m": [0, 3], "roll_deg": [-90, 90]}
SUCCESS = {"expression": "1", "success": True}


def create_core(count=1, seed=0, **settings):
    task = TaskOptions.parse({"control_mode": "all"} | settings, "task.toml")
    core = BuiltinCore(task, SCENARIO, count, seed)
    core.reset()
    return core


def step_core(core):
    return core.step(np.zeros((core.aircraft_count, 4), np.float32))


def test_goal_is_sampled_for_each_episode_and_defines_the_errors():
    core = create_core(200, goal=GOAL)
    goals = core.command.copy()
    for name, bounds in {"forward_m": (-2, -1), "altitude_error_m": (-3, 0)}.items():
        errors = core.features[name]
        assert (errors.min(), errors.max()) == pytest.approx(bounds, abs=0.1)
    assert core.features["right_m"] == pytest.approx(1)
    assert 80 < abs(core.features["roll_error_deg"]).max() < 90.1

    step_core(core)
    reset_mask = np.arange(200) < 50
    core.reset(reset_mask)
    assert ((core.command != goals).any(0) == reset_mask).all()


def test_random_moves_begin_at_the_goal():
    core = create_core(8, goal=GOAL, command_scale=1)
    goals = core.command[: Setpoint.up + 1].copy()
    for _ in range(3):
        step_core(core)
    assert 0 < abs(core.command[: Setpoint.up + 1] - goals).max() < 0.01


def test_goals_are_seeded_restored_and_replaced_by_set_command():
    core = create_core(4, goal=GOAL)
    assert (core.command == create_core(4, goal=GOAL).command).all()
    restored = create_core(4, seed=1, goal=GOAL)
    assert (restored.command != core.command).any()
    restored.restore_snapshot(core.get_snapshot())
    core.reset()
    restored.reset()
    assert (restored.observation == core.observation).all()
    with pytest.raises(ValueError, match="another task"):
        create_core(4).restore_snapshot(core.get_snapshot())

    core.set_command(up=1)
    core.reset()
    assert (core.command[Setpoint.up] == 1).all() and not core.command[Setpoint.forward].any()


def test_continuing_flight_gets_a_new_goal_at_the_time_limit():
    core = create_core(goal=GOAL, episode_s=0.02)
    core.plant.is_continuous = True
    goal = core.command.copy()
    step_core(core)
    assert not core.reset().any() and (core.command != goal).any()


@pytest.mark.parametrize(
    ("endings", "expected_name", "is_failure", "expected_reward"),
    [
        ({"late": {"expression": "1", "failure": False}, "won": SUCCESS}, "won", False, 100),
        ({"won": SUCCESS, "lost": "1"}, "lost", True, -25),
        ({"won": SUCCESS | {"expression": "sqrt(0 - 1)"}}, "none", False, 0),
    ],
)
def test_success_priority_and_default_reward(endings, expected_name, is_failure, expected_reward):
    core = create_core(endings=endings)
    (code,) = step_core(core).termination
    assert core.task.get_termination_names()[code] == expected_name
    assert (IS_FAILURE[code], IS_TERMINAL[code]) == (is_failure, expected_name != "none")
    terms = dict(zip(core.features.reward_term_names, core.features.reward_terms, strict=True))
    assert terms["success"] + terms["crash"] == expected_reward


def test_reward_names_a_termination_on_its_step_only():
    weights = {"won": 1, "lost": 10, "succeeded": 100, "time_limit": 1000, "boundary": 10_000}
    core = create_core(
        50,
        goal={"up_m": [0, 3]},
        episode_s=0.04,
        endings={
            "won": SUCCESS | {"expression": "command_up_m > 2 and time_s > 0.03"},
            "lost": "command_up_m < 1 and time_s > 0.03",
        },
        default_rewards=False,
        reward={name: {"weight": weight, "expression": name} for name, weight in weights.items()},
    )
    assert not step_core(core).reward.any()
    goals_m = core.command[Setpoint.up]
    expected = np.select([goals_m > 2, goals_m < 1], [101, 10], 1000)
    assert (step_core(core).reward == expected).all()


def test_names_of_earlier_tasks_keep_their_meaning():
    core = create_core(
        stages={"done": "1"},
        endings={"done": "0"},
        default_rewards=False,
        reward={"success": {"weight": 3, "expression": "done"}},
        measures={"success_rate": "done"},
        judge_by="success_rate",
    )
    assert step_core(core).reward == 3


def test_success_rate_counts_every_flight_and_ranks_policies():
    flights = hoverpilot.fly_fleet(
        lambda observations: np.zeros((len(observations), 1)),
        SCENARIO,
        aircraft=60,
        duration_s=0.1,
        control_mode="throttle",
        goal={"up_m": [0, 3]},
        endings={"won": SUCCESS | {"expression": "command_up_m > 2"}, "lost": "command_up_m < 1"},
        measures={"timed_out": {"expression": "time_limit", "over": "final"}},
        judge_by="success_rate",
    )
    metrics = flights.measures()
    names = [flights.task.get_termination_names()[code] for code in flights.termination]
    won, lost, timed_out = map(names.count, ("won", "lost", "time_limit"))
    assert min(won, lost, timed_out) > 0
    assert (metrics["success_rate"], flights.crashed.sum()) == (won / 60, lost)
    assert metrics["timed_out"] == pytest.approx(timed_out / (won + timed_out))
    assert "success_rate" in get_primary_metric_names(flights.task)
    better_key = compute_ranking_key(metrics | {"success_rate": 1}, flights.task)
    assert better_key < compute_ranking_key(metrics, flights.task)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"goal": {"up": 1}}, "did you mean 'up_m'"),
        ({"goal": {"up_m": [2, 1]}}, r"goal: up_m .*\[low, high\]"),
        ({"goal": {"up_m": 1}, "control_mode": "elevator"}, "up_m needs the throttle"),
        ({"goal": {"forward_m": [-5, 0], "right_m": 5}}, "7.07 m .* arena_radius_m is 6"),
        ({"endings": {"won": SUCCESS | {"failure": True}}}, "both a success and a failure"),
        ({"endings": {"won": SUCCESS | {"success": "yes"}}}, "endings.won.success cannot be"),
        ({"endings": {"won": SUCCESS, "next": "won"}}, "no feature 'won'"),
        ({"endings": {"won": SUCCESS}, "observe": {"flag": "won"}}, "no feature 'won'"),
        ({"endings": {"landed": "1"}, "measures": {"x": "landd"}}, "did you mean 'landed'"),
        ({"endings": {"won": SUCCESS}, "measures": {"success_rate": "1"}}, "is taken"),
        ({"judge_by": "success_rate"}, "needs an ending with success = true"),
    ],
)
def test_invalid_task_error_names_the_cause(settings, message):
    with pytest.raises(HoverpilotError, match=message):
        create_core(**settings)
