"""`probe-latent`, on checkpoints that reached each diagnosed state through actual training."""

import json

import pytest
from PIL import Image

from hoverpilot.cli.main import main
from hoverpilot.learn.collectors.builtin import BuiltinCollector
from hoverpilot.learn.policies.mlp import single_threaded_maths
from hoverpilot.learn.run import TrainingRun
from hoverpilot.learn.runner import TrainingRunner
from hoverpilot.learn.setup import plan_training

BASE_SETTINGS = {
    "sim": "builtin",
    "policy_preset": "cenet",
    "control_mode": "rudder",
    "scenario": "gusty",
    "hidden_sizes": [16],
    "rollout_steps": 32,
    "epochs": 1,
    "learning_rate": 0.01,
    "timesteps": 160_000,
}


@pytest.fixture(autouse=True)
def _use_temporary_directory_and_short_flights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hoverpilot.lab.cenet.latent_probe.FLIGHT_DURATION_S", 4.0)


def train_policy(**overrides):
    """Train with `BASE_SETTINGS` and `overrides`, and return the run directory."""
    with (
        single_threaded_maths(),
        TrainingRun(plan_training(BASE_SETTINGS | overrides), quiet=True) as run,
    ):
        trainer = TrainingRunner(run, BuiltinCollector(run))
        while run.learner.steps < run.settings.ppo.timesteps:
            trainer.run_iteration()
    return run.directory.path


def run_probe(run_directory, capsys, *flags):
    """Run `probe-latent --json`, and return its report."""
    assert main(["probe-latent", "--checkpoint", str(run_directory), "--json", *flags]) == 0
    return json.loads(capsys.readouterr().out)


def classify_from_weights(run_directory, capsys):
    """Return the diagnosis of --weights-only. It fails if the probe simulates any flight."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("hoverpilot.lab.cenet.latent_probe.sample_flights")
        return run_probe(run_directory, capsys, "--weights-only")["verdict"]


def test_latent_collapses_at_high_beta_but_not_at_low_beta(capsys):
    high_beta_directory = train_policy(cenet_beta=100)
    high_beta_report = run_probe(high_beta_directory, capsys)
    assert high_beta_report["verdict"] == "crushed by KL"
    assert high_beta_report["health"]["active_dimensions"] == 0
    assert "again with a lower --cenet-beta" in high_beta_report["remedy"]
    assert classify_from_weights(high_beta_directory, capsys) == "collapsed"
    # The velocity estimate remains accurate although the latent has collapsed.
    rms_error_mps = high_beta_report["estimate_error_mps"]["air_v"]
    assert rms_error_mps < 0.6 * high_beta_report["true_spread_mps"]["air_v"]

    low_beta_directory = train_policy(cenet_beta=0.05)
    low_beta_report = run_probe(low_beta_directory, capsys)
    statistics = low_beta_report["health"]
    assert low_beta_report["verdict"] == "healthy"
    assert classify_from_weights(low_beta_directory, capsys) == "healthy"
    assert statistics["unused_information"] < high_beta_report["health"]["unused_information"]
    with Image.open(low_beta_report["plot"]) as plot:
        assert plot.format == "PNG"
    final_metrics = json.loads((low_beta_directory / "metrics.jsonl").read_bytes().splitlines()[-1])
    for name in ("mu_abs", "sigma", "kl", "decoder_z_norm"):
        assert final_metrics[f"cenet/{name}"] == pytest.approx(statistics[name], rel=0.5)


def test_latent_of_single_frame_window_is_ignored_by_decoder(capsys):
    report = run_probe(train_policy(history_s=0.02, cenet_beta=0.35), capsys)
    assert report["verdict"] == "ignored by the decoder"
    assert report["health"]["active_dimensions"] == 0
    assert "increase --history-s" in report["remedy"]


def test_probe_validates_checkpoint_and_output_path(capsys, tmp_path):
    cenet_directory = str(train_policy(timesteps=1))
    mlp_directory = str(train_policy(policy_preset="mlp", timesteps=1))
    existing_path = tmp_path / "existing.png"
    existing_path.write_bytes(b"existing content")
    for arguments, expected_hint in (
        ([mlp_directory], "--policy-preset cenet"),
        ([cenet_directory, "--output", "existing.png"], "--force"),
        ([cenet_directory, "--output", "plot.pt"], "with .png"),
    ):
        assert main(["probe-latent", "--checkpoint", *arguments]) == 1
        assert expected_hint in capsys.readouterr().err
    assert existing_path.read_bytes() == b"existing content"
    overwrite_flags = ["--output", "existing.png", "--force"]
    assert main(["probe-latent", "--checkpoint", cenet_directory, *overwrite_flags]) == 0
    assert "Plot: existing.png" in capsys.readouterr().out
