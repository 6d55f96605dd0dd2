import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

from hoverpilot.cli.main import main
from hoverpilot.learn.confidence_intervals import estimate_difference, estimate_recovered_fraction
from hoverpilot.support.files import write_json
from hoverpilot.task.metrics import METRICS

CONFIG = {"sim": "builtin", "policy_preset": "mlp", "timesteps": 1000, "gamma": 0.99}
SEED_OFFSETS = (-0.04, 0.03, 0.0, 0.05, -0.02, 0.01)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_runs(
    name, radial_m, seeds=range(3), commit="abc", failure_count=0, update_count=100, **overrides
):
    """Write noise-free runs whose radial error is `radial_m` only in the last 10% of updates."""
    for seed in seeds:
        directory = Path("runs", f"{name}-seed{seed}")
        directory.mkdir(parents=True, exist_ok=True)
        config = CONFIG | overrides | {"seed": seed}
        (directory / "config.toml").write_text(
            "".join(f"{key} = {json.dumps(value)}\n" for key, value in config.items()), "utf-8"
        )
        write_json(directory / "provenance.json", {"started": "2026-01-01", "commit": commit})
        rows = [
            {"steps": 10 * update, "episodes/count": 10, "episodes/failures": failure_count}
            | {f"flight/{metric_name}": 0.0 for metric_name in METRICS}
            | {"flight/radial_p95_m": radial_m + SEED_OFFSETS[seed] + (5 if update <= 90 else 0)}
            for update in range(1, update_count + 1)
        ]
        (directory / "metrics.jsonl").write_text(
            "".join(json.dumps(row) + "\n" for row in rows), "utf-8"
        )
        if update_count == 100:
            write_json(directory / "summary.json", {"steps": 1000})


def write_sweep(**contents):
    write_json(Path("runs/sweep.json"), {"seeds": [0, 1, 2], **contents})


@pytest.fixture
def compare_as_json(capsys):
    def run_compare(*arguments):
        assert main(["compare", "--json", *(arguments or ["runs"])]) == 0
        return json.loads(capsys.readouterr().out)

    return run_compare


def test_compare_detects_difference_in_final_training_fraction(compare_as_json, capsys):
    write_runs("a", 1.0, policy_preset="none")
    write_runs("b", 0.5)
    result = compare_as_json("runs/a-*", "runs/b-*")
    radial = result["variants"]["none"]["measures"]["radial_p95_m"]
    assert radial["mean"] == pytest.approx(1 + np.mean(SEED_OFFSETS[:3]))
    assert radial["std"] == pytest.approx(np.std(SEED_OFFSETS[:3], ddof=1))
    assert [(entry["variant"], entry["verdict"]) for entry in result["comparisons"]] == [
        ("mlp", "better")
    ]
    assert result["warnings"] == []
    assert compare_as_json("runs", "--baseline", "MLP")["comparisons"][0]["verdict"] == "worse"

    assert main(["compare", "runs", "--output", "plot.png"]) == 0
    assert str(Path("runs/b-seed2")) in capsys.readouterr().out
    assert len(Image.open("plot.png").getcolors(1 << 20)) > 50
    assert main(["compare", "runs", "--output", "plot.png"]) == 1


def test_seeds_of_one_configuration_are_not_distinguishable(compare_as_json, capsys):
    write_runs("a", 1.0, seeds=range(3))
    write_runs("b", 1.0, seeds=range(3, 6))
    assert main(["compare", "runs"]) == 0
    assert "not distinguishable" in capsys.readouterr().out
    write_sweep(seeds=list(range(6)), variants={"a": {}, "b": {}})
    assert compare_as_json()["comparisons"][0]["verdict"] == "not distinguishable"


def test_single_seed_and_its_duplicates_are_not_significant(compare_as_json):
    write_runs("a", 1.0, seeds=[0], policy_preset="none")
    write_runs("b", 0.1, seeds=[0])
    write_runs("a-again", 1.0, seeds=[0], policy_preset="none")
    write_runs("b-again", 0.1, seeds=[0])
    result = compare_as_json()
    assert result["comparisons"][0]["verdict"] == "not distinguishable"
    assert ["repeats" in warning for warning in result["warnings"]] == [True, True]


@pytest.mark.parametrize(
    ("overrides", "expected_text"),
    [
        ({"gamma": 0.9}, "gamma (0.9 vs 0.99)"),
        ({"reward.position.weight": -3}, "reward.position (-3 vs default)"),
        ({"commit": "def"}, "commit (def vs abc)"),
    ],
)
def test_compare_warns_of_undeclared_setting_difference(compare_as_json, overrides, expected_text):
    write_runs("a", 1.0, policy_preset="none")
    write_runs("b", 0.5, **overrides)
    (warning,) = compare_as_json()["warnings"]
    assert expected_text in warning
    vary = "--vary", "policy-preset", expected_text.split()[0].split(".")[0]
    assert compare_as_json("runs", *vary)["warnings"] == []

    write_sweep(variants={"a": {"policy_preset": "none"}, "b": {}})
    assert expected_text in compare_as_json()["warnings"][0]
    write_runs("b", 0.5, seeds=[1, 2])
    assert compare_as_json()["warnings"][0].startswith(f"{Path('runs/b-seed0')} differs")


def test_compare_warns_of_different_tasks_stopped_runs_and_crashes(compare_as_json):
    write_runs("a", 1.0)
    write_runs("b", 0.5, scenario="calm", failure_count=3)
    write_runs("c", 0.5, seeds=[0], update_count=50)
    warnings = "\n".join(compare_as_json()["warnings"])
    assert "not measured on the same task: scenario" in warnings
    assert "scenario=calm timesteps=1000 crashes more often" in warnings
    assert "was stopped at 500 steps" in warnings


def test_recovered_fraction_requires_significant_upper_bound(compare_as_json):
    for name, radial_m in {"low": 2.0, "half": 1.5, "top": 1.0}.items():
        write_runs(name, radial_m)
    write_sweep(variants={"top": {}, "half": {}, "low": {}}, baseline="low", upper_bound="top")
    result = compare_as_json()
    fraction = result["comparisons"][1]["share"]
    assert fraction["value"] == pytest.approx(0.5)
    assert 0.3 < fraction["low"] < fraction["value"]
    assert fraction["high"] < 0.7
    assert result["warnings"] == []

    for bound_radial_m in (1.97, 3.0):
        write_runs("top", bound_radial_m)
        result = compare_as_json()
        assert result["comparisons"][1]["share"] is None
        assert "half beats its upper bound, top" in result["warnings"][0]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("nowhere", "nowhere is not a"),
        ("runs --baseline mpl", "did you mean 'mlp'"),
        ("runs --vary gama", "did you mean 'gamma'"),
        ("runs --output plot.txt", ".png"),
    ],
)
def test_compare_rejects_invalid_arguments(arguments, expected_message, capsys):
    write_runs("a", 1.0)
    assert main(["compare", *arguments.split()]) == 1
    assert expected_message in capsys.readouterr().err


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.integers(0, 999), st.integers(2, 9), st.integers(2, 9))
def test_difference_interval_matches_scipy_welch_test(seed, size, other_size):
    rng = np.random.default_rng(seed)
    sample, other = rng.normal(1, 3, size), rng.normal(size=other_size)
    actual = estimate_difference(sample, other)
    expected = stats.ttest_ind(sample, other, equal_var=False).confidence_interval()
    assert (actual.low, actual.high) == pytest.approx(tuple(expected))


def test_recovered_fraction_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    draws = rng.normal([[1.7], [2.0], [1.0]], [[0.1], [0.2], [0.1]], (100, 3, 4))
    estimates = [estimate_recovered_fraction(*draw) for draw in draws]
    assert (
        0.9
        < np.mean([estimate.low < 0.3 < estimate.high for estimate in estimates if estimate])
        < 1
    )


def test_factor_effects_are_computed_for_incomplete_grid(compare_as_json, capsys):
    for gamma, epochs in [(0.9, 1), (0.9, 2), (0.9, 3), (0.99, 1), (0.99, 2)]:
        radial = (0.5 if gamma > 0.9 else 1.0) + (2 if epochs == 3 else 0)
        write_runs(f"gamma-{gamma}_epochs-{epochs}", radial, gamma=gamma, epochs=epochs)
    write_sweep(grid={"gamma": [0.9, 0.99], "epochs": [1, 2, 3]})
    effects = compare_as_json()["effects"]
    assert [
        (effect["factor"], effect["level"], effect["difference"]["value"], effect["verdict"])
        for effect in effects
    ] == [
        ("gamma", 0.99, pytest.approx(-0.5), "better"),
        ("epochs", 2, pytest.approx(0), "not distinguishable"),
        ("epochs", 3, pytest.approx(2), "worse"),
    ]
    assert main(["compare", "runs"]) == 0
    assert "Each factor" in capsys.readouterr().out


def test_vary_regroups_sweep_or_warns_of_constant_setting(compare_as_json):
    variants = {"a": {"gamma": 0.9}, "b": {"gamma": 0.9, "epochs": 2}, "c": {"gamma": 0.99}}
    for index, (name, overrides) in enumerate(variants.items()):
        write_runs(name, 1.0 + index, **overrides)
    write_sweep(variants=variants)
    assert list(compare_as_json("runs", "--vary", "gamma")["variants"]) == [
        "gamma=0.9",
        "gamma=0.99",
    ]
    assert (
        "--vary smoothing changes nothing"
        in compare_as_json("runs", "--vary", "smoothing")["warnings"][0]
    )


def test_crash_placeholder_values_are_not_averaged(capsys):
    write_runs("a", 6.0, seeds=[2], failure_count=10)
    assert main(["compare", "runs"]) == 0
    assert "1 of 1 crashed" in capsys.readouterr().out
