"""Files that release 0.1.0 wrote still open, act identically and resume.

The archive holds a short run of each preset, of skills and of a twin, with that release's own
actions and metrics in flown.json; and a config, a sweep and an exported policy.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

import hoverpilot
from hoverpilot.cli.main import main
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.run import TrainingRun
from hoverpilot.learn.settings import read_config
from hoverpilot.learn.setup import plan_training
from hoverpilot.sim.options import SimOptions

RUN_NAMES = ("none", "elevator-pd", "mlp", "history", "gru", "cenet", "oracle", "twin", "skills")

pytestmark = pytest.mark.usefixtures("short_evaluations")


@pytest.fixture(autouse=True)
def recorded_results(tmp_path, monkeypatch):
    """Extract the archive into the working directory, and return the release's results."""
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("flown.json").read_bytes())


@pytest.mark.parametrize("name", [*RUN_NAMES, "history.onnx"])
def test_policy_reproduces_recorded_actions_and_metrics(name, recorded_results):
    policy = hoverpilot.load_policy(name)
    expected = recorded_results[name.removesuffix(".onnx")]
    assert list(policy.spec.get_observation_scales()) == expected["observations"]
    hidden_state = np.zeros((1, policy.memory_size), np.float32)
    for step_index, expected_action in enumerate(expected["actions"]):
        observation = np.sin(
            np.arange(len(expected["observations"])) * (step_index + 1.0), dtype=np.float32
        )[None]
        action, hidden_state = policy.compute_actions(
            {"policy": observation}, hidden_state, np.array([step_index == 0])
        )
        assert action[0] == pytest.approx(expected_action, abs=1e-5)
    if name != "skills":
        scenario = SimOptions().build_scenario("gusty", policy.twin)
        metrics = hoverpilot.fly_fleet(policy, scenario, 16, duration_s=1.0).measures()
        for metric_name in ("survival_rate", "radial_p95_m", "tilt_p95_deg", "stick_change_mean"):
            assert metrics[metric_name] == pytest.approx(
                expected["measures"][metric_name], rel=0.01
            )


@pytest.mark.parametrize("name", RUN_NAMES)
def test_run_resumes_in_its_directory_with_its_optimizer_state(name, capsys):
    stored = torch.load(f"{name}/latest.pt")
    assert stored["format"] == 1
    Path(name).rename("moved")
    with TrainingRun(plan_training({"resume_from": "moved", "timesteps": 512}), quiet=True) as run:
        torch.testing.assert_close(run.learner.policy.log_std, stored["weights"]["log_std"])
        assert all(
            state["step"] > 0 for state in run.learner.algorithm.actor_optimizer.state.values()
        )
    result = hoverpilot.train(resume_from="moved", timesteps=512, quiet=True)
    assert "snapshot was not restored, because checkpoint format 1" in capsys.readouterr().err
    assert (result.folder, load_checkpoint("moved").steps) == (Path("moved"), 512)
    assert torch.load("moved/latest.pt")["format"] == 3 and not Path(name).exists()


def test_config_and_airframe_files_resolve_to_same_settings():
    assert plan_training(read_config(Path("hoverpilot.toml"))).settings.task.control_mode == "all"
    plan = plan_training(read_config(Path("twin/config.toml")))
    assert (
        plan.build_spec().get_observation_scales()
        == load_checkpoint("twin").spec.get_observation_scales()
    )
    assert plan.twin == load_checkpoint("twin").spec.twin
    assert plan.settings.plant.reversed_channels == ("rudder",)


def test_run_and_flight_log_are_reported():
    assert main(["report", "twin"]) == 0
    assert "level" in next(Path("twin").glob("*.html")).read_text(encoding="utf-8")


def test_sweep_is_resumed_and_compared(capsys):
    Path("swept/network-seed1/summary.json").unlink()
    (Path("swept/network-seed1/latest.pt")).unlink()
    assert main(["sweep", "sweep.toml", "--workers", "0", "--output", "swept"]) == 0
    assert capsys.readouterr().out.count("finished earlier") == 3
    assert main(["compare", "swept", "--scenario", "calm", "--json"]) == 0
    variants = json.loads(capsys.readouterr().out)["variants"]
    stored = json.loads(Path("swept/gains-seed0/held_out.json").read_bytes())["scenarios"]["calm"]
    assert variants["gains"]["runs"][0]["measures"]["radial_p95_m"] == stored["radial_p95_m"]
    assert variants["network"]["settings"]["scenario"] == "mix"
