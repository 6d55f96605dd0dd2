"""A policy is flown with the wind, starts and randomization ranges of its task."""

from pathlib import Path

import pytest
import torch

import hoverpilot
from hoverpilot.cli.main import main
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.log import read_flight_log
from hoverpilot.flight.state import State
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.setup import plan_training
from hoverpilot.sim.conditions import scenario
from hoverpilot.sim.options import SimOptions
from tests.learn.helpers import LANDING_TASK, create_untrained_policy, save_initial_run

CONDITIONS = {name: LANDING_TASK[name] for name in ("wind_mps", "start", "spreads")}


@pytest.fixture
def checkpoint_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_initial_run("landing.pt", **LANDING_TASK)


def get_plant_scenario(env):
    return env.unwrapped.core.plant.scenario


def test_make_env_applies_conditions_under_keywords(checkpoint_path):
    policy = hoverpilot.load_policy(checkpoint_path)
    assert get_plant_scenario(policy.make_env()) == SimOptions(**CONDITIONS).build_scenario("calm")
    (conditions,) = get_plant_scenario(policy.make_env(2, wind_mps=0, start={"Height-m": 3}))
    assert conditions.wind_mps == 0
    assert (conditions.start.height_m, conditions.start.distance_m) == (3, 1.5)


def test_play_starts_at_task_height(checkpoint_path):
    arguments = ["--sim", "builtin", "--episodes", "1", "--episode-s", "0.1"]
    assert main(["play", "--checkpoint", checkpoint_path, *arguments]) == 0
    (run_directory,) = Path("runs").iterdir()
    assert read_flight_log(run_directory).state[State.height, 0] == pytest.approx(5, abs=0.6)


def test_onnx_export_keeps_conditions(checkpoint_path):
    assert main(["export", "--checkpoint", checkpoint_path, "--output", "landing.onnx"]) == 0
    env = hoverpilot.load_policy("landing.onnx").make_env()
    assert get_plant_scenario(env) == SimOptions(**CONDITIONS).build_scenario("calm")


def test_format_2_checkpoint_recovers_conditions_from_run_settings(checkpoint_path):
    contents = torch.load(checkpoint_path) | {"format": 2}
    contents["policy"]["spec"].pop("condition_overrides", None)
    torch.save(contents, "old.pt")
    env = hoverpilot.load_policy("old.pt").make_env()
    assert get_plant_scenario(env) == SimOptions(**CONDITIONS).build_scenario("calm")


def test_named_scenario_keeps_checkpoint_conditions(checkpoint_path):
    _, actual = load_checkpoint(checkpoint_path).resolve_scenario(SimOptions(scenario="upset"))
    assert actual == SimOptions(**CONDITIONS).build_scenario("upset")


def test_conditions_survive_real_time_fine_tuning(checkpoint_path):
    save_initial_run("live.pt", sim="realflight", init_from=checkpoint_path)
    contents = torch.load("live.pt")
    contents["run"]["record"] = {"finished": 0}
    torch.save(contents, "live.pt")
    for key in ("init_from", "resume_from"):
        setup = plan_training({"sim": "builtin", key: "live.pt"})
        assert setup.build_scenario() == SimOptions(**CONDITIONS).build_scenario("wide")


def test_fly_fleet_accepts_scenario_name(checkpoint_path):
    policy = hoverpilot.load_policy(checkpoint_path)

    def measure_height(name, **settings):
        flights = hoverpilot.fly_fleet(policy, name, 4, duration_s=0.04, **settings)
        return flights.measures()["max_height_m"]

    assert measure_height("calm") == pytest.approx(5, abs=0.6)
    assert measure_height("Calm", start={"height_m": 9}) == pytest.approx(9, abs=0.6)
    assert measure_height(scenario("calm")) == pytest.approx(2, abs=0.6)
    with pytest.raises(HoverpilotError, match="scenario cannot be 'clam'"):
        measure_height("clam")
    with pytest.raises(HoverpilotError, match="wind_mps cannot change a Scenario object"):
        measure_height(scenario("calm"), wind_mps=1)


@pytest.mark.parametrize(("trained_scale", "override_scale"), [(0, 1), (1, 0)])
def test_command_scale_override_keeps_observations(trained_scale, override_scale):
    policy = create_untrained_policy(
        policy_preset="mlp", control_mode="all", command_scale=trained_scale
    )
    env = policy.make_env(command_scale=override_scale).unwrapped
    flights = hoverpilot.fly_fleet(
        policy, scenario("calm"), 2, duration_s=0.04, command_scale=override_scale
    )
    for task in (env.core.task, flights.task):
        assert task.command_scale == override_scale
        assert list(task.observations().items()) == list(policy.task.observations().items())
