"""`evaluate`, sweeps and `compare` fly the user's task, and the same one for every policy."""

import json
from pathlib import Path

import pytest

import hoverpilot
from hoverpilot.cli.main import main
from hoverpilot.lab.jobs import Job, run_jobs
from hoverpilot.support.files import read_json, write_json
from tests.learn.helpers import LANDING_TASK, save_initial_run

SMALL_EVALUATION = {"aircraft": 4, "episode_s": 1}
SMALL_RUN = {"aircraft": 4, "rollout_steps": 8, "timesteps": 32, "evaluations": 1}
MAX_HEIGHT = {"max_height_m": {"expression": "height_m", "over": "max"}}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_evaluate_starts_where_the_task_starts():
    result = hoverpilot.evaluate(
        save_initial_run("a.pt", **LANDING_TASK), aircraft=4, episode_s=0.1
    )
    for metrics in (result, result["baseline"], result["autopilot"]):
        assert metrics["max_height_m"] == pytest.approx(5, abs=0.6)
    assert result["task"]["source"] == "a.pt"
    assert result["task"]["settings"]["start"] == LANDING_TASK["start"]


@pytest.mark.parametrize(
    "difference",
    [
        {"command_scale": 3},
        {"noise": {"attitude_deg": 5}},
        {"wind_mps": 5},
        {"spreads": {"elevator_trim": 0.2}},
        {"arena_radius_m": 0.1},
        {"endings": {"late": "time_s > 0.1"}},
    ],
    ids=lambda difference: next(iter(difference)),
)
def test_policies_with_equal_gains_score_equally_on_first_policy_task(difference):
    plain_path = save_initial_run("plain.pt")
    changed_path = save_initial_run("changed.pt", **difference)
    errors = []
    for paths in ((plain_path, changed_path), (changed_path, plain_path)):
        first, second = hoverpilot.evaluate(*paths, **SMALL_EVALUATION)["results"]
        assert first["radial_p95_m"] == pytest.approx(second["radial_p95_m"], rel=1e-5)
        assert first["autopilot"] == second["autopilot"]
        errors.append(first["radial_p95_m"])
    assert errors[0] != errors[1]


def test_evaluate_names_shared_task_and_policies_trained_on_another(capsys):
    paths = save_initial_run("track.pt", command_scale=1), save_initial_run("hold.pt")
    arguments = ["--sim", "builtin", "--aircraft", "2", "--episode-s", "0.1", "--wind-mps", "2"]
    assert main(["evaluate", *arguments, "--checkpoint", *paths]) == 0
    output = capsys.readouterr().out
    assert "flew the task of track.pt (command_scale = 1, wind_mps = 2)." in output
    assert "hold.pt was trained on another task" in output


def test_shared_measures_use_first_policy_definitions():
    def build_task(threshold_s):
        return {
            "observe": {"late_s": f"time_s - {threshold_s}"},
            "stages": {"passed": "late_s > 0"},
            "measures": {"after_s": {"expression": "passed_s", "over": "final"}},
        }

    paths = [
        save_initial_run("first.pt", judge_by="late_s", **build_task(0.49)),
        save_initial_run("conflicting.pt", **build_task(0.09)),
        save_initial_run("plain.pt"),
    ]
    for result in hoverpilot.evaluate(*paths, **SMALL_EVALUATION)["results"]:
        assert result["after_s"] == pytest.approx(0.5, abs=0.021)
        assert result["judged"] == pytest.approx(0.27, abs=0.021)


def test_sweep_evaluates_task_conditions_and_discards_results_without_them(short_evaluations):
    jobs = [Job("high", SMALL_RUN | {"start": {"height_m": 5}, "measures": MAX_HEIGHT}, ("calm",))]
    (result,) = run_jobs(jobs, Path("runs"), workers=0)
    assert result.evaluations["calm"]["max_height_m"] == pytest.approx(5, abs=0.6)

    path = result.directory / "held_out.json"
    stale_scenarios = {"calm": {"survival_rate": 1, "max_height_m": 2}}
    write_json(path, {"checkpoint": read_json(path)["checkpoint"], "scenarios": stale_scenarios})
    (repeated,) = run_jobs(jobs, Path("runs"), workers=0)
    assert repeated.evaluations == result.evaluations


def test_compare_flies_first_run_task_and_names_it(short_evaluations, capsys):
    jobs = [
        Job(name, SMALL_RUN | {"start": {"height_m": height_m}, "measures": MAX_HEIGHT}, ("calm",))
        for name, height_m in (("a", 5), ("b", 9))
    ]
    run_jobs(jobs, Path("runs"), workers=0)
    arguments = ["compare", "runs", "--scenario", "calm", "--measure", "max_height_m"]

    assert main([*arguments, "--json"]) == 0
    for variant in json.loads(capsys.readouterr().out)["variants"].values():
        assert variant["measures"]["max_height_m"]["mean"] == pytest.approx(5, abs=0.6)
    assert main(arguments) == 0
    assert f"the task of {Path('runs/a')} (start.height_m = 5)" in capsys.readouterr().out
    assert main(["compare", "runs"]) == 0
    assert "not measured on the same task: start.height_m (9 vs 5)" in capsys.readouterr().out


def test_fine_tuning_job_from_earlier_release_is_reused(short_evaluations):
    """That release did not inherit the parent's exploration noise, or reduce the learning rate."""
    parent_path = save_initial_run("parent.pt", initial_std=0.1)
    settings = SMALL_RUN | {"init_from": parent_path}
    released_values = {"initial_std": 0.2, "learning_rate": 1e-3}
    (result,) = run_jobs([Job("a", settings | released_values)], Path("runs"), workers=0)
    stored_settings = read_json(result.directory / "job.json")["settings"]
    write_json(result.directory / "job.json", {"settings": stored_settings})

    (repeated,) = run_jobs([Job("a", settings)], Path("runs"), workers=0)
    assert repeated.reused
