"""Assessments and reports of real training runs, most of which have an injected fault.

The tests are in one file so that they run in one process, which trains each run only once.
"""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from lxml.html import fromstring
from matplotlib.colors import to_rgb

from hoverpilot.cli.main import main
from hoverpilot.flight.log import read_flight_log
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.trainer import train
from hoverpilot.pilot.evaluation import EVALUATION_DURATION_S, EVALUATION_SEED, fly_fleet
from hoverpilot.rflink.plant import LivePlant
from hoverpilot.scene import render
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import Feature
from hoverpilot.task.tracker import compute_logged_features
from hoverpilot.view import report
from hoverpilot.view.assessment import assess_run
from hoverpilot.view.flight_metrics import analyze_last_interval
from hoverpilot.view.flight_plots import plot_timeline, plot_trajectories
from hoverpilot.view.run_contents import CHARTS
from hoverpilot.view.runs import read_run
from hoverpilot.view.training_plots import plot_training_curves

FRAME_COUNT = 5
FLY_FLEET_DEFAULTS = (16, EVALUATION_SEED, EVALUATION_DURATION_S)
"""Reduces each evaluation in training to 16 aircraft."""
BASE_SETTINGS = {
    "sim": "builtin",
    "scenario": "calm",
    "aircraft": 128,
    "rollout_steps": 64,
    "batch_size": 1024,
    "timesteps": 100_000,
    "evaluations": 1,
}
NO_LEARNING = {"learning_rate": 1e-9, "gain_learning_rate": 1e-9, "timesteps": 1024}
NO_DEFAULT_REWARDS = {"policy_preset": "mlp", "default_rewards": False, "hidden_sizes": (16,)}
RUN_SETTINGS = {
    "healthy": {"aircraft": 32},
    "untrained": NO_LEARNING,
    "undamped": NO_LEARNING,
    "saturation reward": {
        **NO_DEFAULT_REWARDS,
        "aircraft": 32,
        "smoothing": 0,
        "control_mode": "aileron",
        "reward": {"push": {"weight": 1, "expression": "aileron ** 4"}},
    },
    "survival penalty": {**NO_DEFAULT_REWARDS, "control_mode": "all", "reward": {"alive": -1}},
}


@pytest.fixture(scope="module")
def get_run_directory(tmp_path_factory):
    """Return a function from a key of `RUN_SETTINGS` to its run, which is trained on first use."""
    root = tmp_path_factory.mktemp("runs")

    def create_undamped_checkpoint():
        checkpoint = load_checkpoint(train_once("untrained"))
        checkpoint.weights["actor.raw_gains"][:] = torch.tensor([6.0, -3.0])
        checkpoint.save(root / "undamped.pt")
        return root / "undamped.pt"

    def train_once(name):
        directory = root / name
        if not directory.exists():
            settings = BASE_SETTINGS | RUN_SETTINGS[name]
            if name == "undamped":
                settings["init_from"] = create_undamped_checkpoint()
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(fly_fleet, "__defaults__", FLY_FLEET_DEFAULTS)
                train(quiet=True, tensorboard_log_dir=directory, **settings)
        return directory

    return train_once


@pytest.fixture
def healthy_run(get_run_directory):
    """A successful run, read anew for each test so that its metrics can be modified."""
    return read_run(get_run_directory("healthy"))


@pytest.fixture(autouse=True)
def small_isolated_reports(monkeypatch, tmp_path):
    monkeypatch.setattr(report, "MAX_FRAME_COUNT", FRAME_COUNT)
    monkeypatch.chdir(tmp_path)


def list_findings(run):
    return list(assess_run(run, read_flight_log(run.directory)).findings)


def list_findings_without_log(run):
    return list(assess_run(run, None).findings)


def truncate_run(run, step_fraction):
    """Return `run` as if it had been killed after `step_fraction` of its steps."""
    rows = run.metrics["steps"] <= step_fraction * run.steps
    return replace(run, summary={}, metrics=run.metrics[rows])


def set_evaluations(run, **metrics):
    """Overwrite the first and last evaluations of `run` with (initial, final) pairs."""
    for name, values in metrics.items():
        run.metrics.loc[[0, len(run.metrics) - 1], f"evaluation/{name}"] = values


def override_config(run, **overrides):
    return replace(run, config=run.config | overrides)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("healthy", "learned"),
        ("untrained", "no better than untrained"),
        ("undamped", "oscillating"),
        ("saturation reward", "saturated"),
        ("survival penalty", "gave up"),
    ],
)
def test_primary_finding_identifies_the_injected_fault(get_run_directory, name, expected):
    findings = list_findings(read_run(get_run_directory(name)))
    assert findings[0] == expected
    assert ("learned" in findings) == (name == "healthy")


def test_assessment_ignores_the_reward(get_run_directory):
    run = read_run(get_run_directory("untrained"))
    metrics = run.metrics.assign(**{"reward/total": np.arange(len(run.metrics)) * 100.0})
    assert list_findings(replace(run, metrics=metrics)) == ["no better than untrained"]


@pytest.mark.parametrize(
    ("survival_rates", "expected"),
    [((0.0, 0.6), "partly learned"), ((1.0, 0.1), "gave up"), ((0.0, 1.0), "learned")],
)
def test_survival_rate_distinguishes_learning_from_collapse(healthy_run, survival_rates, expected):
    set_evaluations(healthy_run, survival_rate=survival_rates)
    assert list_findings(healthy_run) == [expected]


def test_large_final_error_is_partly_learned(healthy_run):
    set_evaluations(healthy_run, radial_p95_m=(5.0, 2.1))
    assert list_findings(healthy_run) == ["partly learned"]


def test_crash_penalties_and_locked_axes_are_not_shown_as_errors(healthy_run):
    set_evaluations(healthy_run, survival_rate=(0, 1), radial_p95_m=(6.0, 0.25))
    assert assess_run(healthy_run, None).findings == {
        "learned": "Survival went from 0.0% to 100.0%; radial p95 went from crashed to 0.250 m."
    }
    charts = dict(plot_training_curves(healthy_run.metrics, healthy_run.task))
    (line,) = charts["Errors without noise (m)"].axes[0].lines
    assert line.get_ydata().tolist() == [0.25]
    assert "Roll error (deg)" not in charts


@pytest.mark.parametrize(
    ("final_value", "expected"), [(0.1, "learned"), (1.9, "no better than untrained")]
)
def test_ranking_metric_replaces_the_hover_error(healthy_run, final_value, expected):
    set_evaluations(
        healthy_run, judged=(2.0, final_value), radial_p95_m=(0.1, 3.0), survival_rate=(1, 1)
    )
    run = override_config(healthy_run, judge_by="height_m")
    assert list_findings_without_log(run) == [expected]


def test_better_ranking_metric_is_no_improvement_if_all_aircraft_crash(healthy_run):
    set_evaluations(healthy_run, judged=(2.0, 0.1), survival_rate=(0, 0))
    run = override_config(healthy_run, judge_by="height_m")
    assert list_findings_without_log(run) == ["no better than untrained"]


def test_oscillation_in_the_log_alone_is_not_a_fault(healthy_run, get_run_directory):
    assessment = assess_run(healthy_run, read_flight_log(get_run_directory("undamped")))
    assert assessment.headline == "Learned; oscillating on some aircraft"
    assert assessment.severity == "good"


def test_chatter_in_the_evaluation_alone_is_a_fault(healthy_run):
    healthy_run.metrics.loc[len(healthy_run.metrics) - 1, "evaluation/stick_change_mean"] = 0.1
    assert list_findings(healthy_run) == ["oscillating"]


@pytest.mark.parametrize(
    ("step_fraction", "expected"),
    [(0.99, "learned"), (0.1, "too short to judge"), (-1, "too short to judge")],
)
def test_killed_run_is_assessed_by_its_training_metrics(healthy_run, step_fraction, expected):
    assert list_findings(truncate_run(healthy_run, step_fraction)) == [expected]


def test_random_variation_in_a_killed_run_is_no_improvement(healthy_run):
    run = truncate_run(healthy_run, 0.99)
    is_update = run.metrics["flight/radial_p95_m"].notna()
    for seed in range(20):
        errors_m = np.random.default_rng(seed).uniform(0.2, 0.9, len(run.metrics))
        column = {"flight/radial_p95_m": np.where(is_update, errors_m, np.nan)}
        noisy_run = replace(run, metrics=run.metrics.assign(**column))
        assert list_findings_without_log(noisy_run) == ["no better than untrained"]


def test_real_time_assessment_states_that_episodes_are_correlated(healthy_run):
    run = override_config(healthy_run, sim="realflight")
    assert "not independent" in assess_run(run, None).basis


def test_chart_colors_are_distinct_and_only_the_time_limit_is_green(get_run_directory):
    run = read_run(get_run_directory("survival penalty"))
    terms = {f"reward/term_{n}": n * run.metrics["steps"] / -1e6 for n in range(1, 21)}
    charts = plot_training_curves(run.metrics.assign(**terms), run.task)
    lines_by_title = {title: figure.axes[0].lines for title, figure in charts}
    for lines in lines_by_title.values():
        assert len({to_rgb(line.get_color()) for line in lines}) == len(lines)
    assert lines_by_title["Reward by term, per step"][-1].get_label() == "all others"
    for line in lines_by_title["Endings per episode"]:
        red, green, _ = to_rgb(line.get_color())
        assert (green > red) == (line.get_label() == "time limit")


def test_flight_plots_have_no_negative_distance_or_height(get_run_directory):
    run = read_run(get_run_directory("survival penalty"))
    analysis = analyze_last_interval(read_flight_log(run.directory), 20, run.task)
    panels = {axes.get_title("left"): axes for axes in plot_timeline(analysis).axes}
    assert panels["Off centre (m)"].get_ylim()[0] == 0
    assert "Roll (deg)" in panels
    assert plot_trajectories(analysis).axes[1].get_ylim()[0] >= 0


def test_every_chart_matches_a_logged_tag(healthy_run, start_server, short_evaluations, tmp_path):
    with LivePlant(start_server(lockstep=True).link()) as plant:
        plant.reset(np.ones(1, bool))
        plant.step(np.zeros((4, 1), np.float32))
        link_tags = [f"link/{name}" for name in plant.take_statistics()]
    imitation_settings = {"teacher": "autopilot", "aircraft": 4, "timesteps": 64, "evaluations": 1}
    train(sim="builtin", quiet=True, tensorboard_log_dir=tmp_path / "run", **imitation_settings)
    tags = [*healthy_run.metrics, *read_run(tmp_path / "run").metrics, *link_tags]
    for charts in CHARTS.values():
        for title, pattern in charts.items():
            assert any(re.fullmatch(pattern, tag) for tag in tags), title


def test_interval_features_are_relative_to_the_start_of_the_flight(get_run_directory):
    log = read_flight_log(get_run_directory("saturation reward"))
    analysis = analyze_last_interval(log, 2.0, TaskOptions())
    assert np.ptp(analysis.log.time_s) == pytest.approx(2.0, abs=0.05)
    features = [Feature.roll_error_deg, Feature.forward_m]
    expected = compute_logged_features(log)[features, -len(analysis.log.time_s) :]
    np.testing.assert_allclose(analysis.table[features], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "expected"), [("healthy", "hovering"), ("undamped", "oscillating")]
)
def test_play_directory_is_assessed(get_run_directory, tmp_path, capsys, name, expected):
    flags = ["--sim", "builtin", "--episodes", "2", "--episode-s", "12"]
    assert main(["play", "--checkpoint", str(get_run_directory(name)), *flags]) == 0
    capsys.readouterr()
    (play_directory,) = (tmp_path / "runs").iterdir()
    assert main(["report", str(play_directory), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert list(result) == ["report", "findings", "basis", "measures"]
    assert next(iter(result["findings"])) == expected


def test_report_of_a_crash_has_its_diagnosis_and_settings(get_run_directory, tmp_path, capsys):
    checkpoint = str(get_run_directory("survival penalty"))
    assert main(["play", "--checkpoint", checkpoint, "--sim", "builtin", "--episodes", "1"]) == 0
    (play_directory,) = (tmp_path / "runs").iterdir()
    capsys.readouterr()
    assert main(["report", str(play_directory)]) == 0
    assert "ended early" in capsys.readouterr().out
    text = fromstring((play_directory / "report.html").read_text(encoding="utf-8")).text_content()
    for expected in ("ended early", checkpoint, "the default aircraft", 'policy_preset = "mlp"'):
        assert expected in text


def test_run_without_metrics_or_log_has_a_report(get_run_directory, tmp_path, capsys):
    for name in ("provenance.json", "config.toml"):
        shutil.copy(get_run_directory("untrained") / name, tmp_path)
    assert main(["report", "."]) == 0
    assert capsys.readouterr().out.startswith("Too short to judge.")
    assert "no flight log" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "is not a directory"),
        (["."], "has no provenance.json"),
        (["empty"], "no flight log"),
        (["empty", "--output", "empty/provenance.json"], "pass --force"),
    ],
)
def test_invalid_input_is_rejected(tmp_path, capsys, arguments, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty" / "provenance.json").write_text('{"format": 1}', encoding="utf-8")
    assert main(["report", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_frames_use_the_initial_heading_after_a_roll(tmp_path, monkeypatch):
    routine = "[[step]]\nduration_s = 5\nroll_deg = -90\nforward_m = 1\n[[step]]\nduration_s = 3\n"
    (tmp_path / "turn.toml").write_text(routine, encoding="utf-8")
    assert main(["fly", "--sim", "builtin", "--routine", "turn.toml"]) == 0
    readings = []
    monkeypatch.setattr(render, "draw_readings", lambda canvas, values: readings.append(values))
    monkeypatch.setattr(report, "ASSESSED_DURATION_S", 1.0)
    assert main(["report", str(next((tmp_path / "runs").iterdir()))]) == 0
    assert float(readings[-1]["off target"].removesuffix(" m")) < 0.1
    assert int(readings[-1]["roll"][:-1]) == pytest.approx(-90, abs=3)


@pytest.fixture(scope="module")
def markup_report_path(get_run_directory, tmp_path_factory):
    """The report of a run whose directory name and settings contain HTML markup."""
    name = "&lt;b&gt;" if os.name == "nt" else "<img src=x onerror=alert(1)>"
    directory = tmp_path_factory.mktemp("markup") / name
    shutil.copytree(get_run_directory("healthy"), directory)
    config = (directory / "config.toml").read_text(encoding="utf-8")
    (directory / "config.toml").write_text(f'airframe = "</pre><i>"\n{config}', encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report, "MAX_FRAME_COUNT", FRAME_COUNT)
        assert main(["report", str(directory)]) == 0
    return directory / "report.html"


def test_report_escapes_markup_and_has_no_external_resources(markup_report_path):
    document = fromstring(markup_report_path.read_text(encoding="utf-8"))
    assert document.findtext(".//h1") == markup_report_path.parent.name
    assert document.findtext(".//title") == markup_report_path.parent.name
    assert "</pre><i>" in document.findtext(".//pre")
    urls = document.xpath("//@src | //@href")
    assert len(urls) > 10
    assert all(url.startswith("data:image/") for url in urls)


PLAYER_TEST_SCRIPT = """<script>
addEventListener("load", () => {
  const get = id => document.getElementById(id);
  const initialFrame = get("frame").src;
  const brokenImageCount = [...document.images].filter(image => !image.naturalWidth).length;
  get("scrubber").value = 2;
  get("scrubber").dispatchEvent(new Event("input"));
  get("play").click();
  document.body.textContent = JSON.stringify({
    title: document.querySelector("h1").textContent,
    brokenImageCount,
    hasFrameChanged: get("frame").src !== initialFrame,
    clock: get("clock").value,
    cursorPercent: Math.round(parseFloat(get("cursor").style.left)),
    buttonLabel: get("play").textContent,
  });
});
</script>"""


def test_report_player_seeks_and_plays_in_a_browser(markup_report_path, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("chromium is not on PATH")
    page_path = tmp_path / "instrumented.html"
    page = markup_report_path.read_text(encoding="utf-8")
    page_path.write_text(page + PLAYER_TEST_SCRIPT, encoding="utf-8")
    flags = ["headless", "no-first-run", "dump-dom", f"user-data-dir={tmp_path / 'profile'}"]
    disabled_features = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags += [f"disable-{name}" for name in disabled_features]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")
    command = [browser, *(f"--{flag}" for flag in flags), page_path.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180).stdout
    body = re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]
    assert json.loads(html.unescape(body)) == {
        "title": markup_report_path.parent.name,
        "brokenImageCount": 0,
        "hasFrameChanged": True,
        "clock": "10.0 s",
        "cursorPercent": 54,
        "buttonLabel": "Pause",
    }
