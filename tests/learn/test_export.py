import json

import numpy as np
import pytest
import torch

from hoverpilot.cli.main import main
from hoverpilot.learn.loading import load_policy
from hoverpilot.learn.presets import get_presets
from tests.learn.helpers import create_control_loop, create_untrained_policy, save_policy

onnxruntime = pytest.importorskip("onnxruntime")

PRESET_OVERRIDES = {"mlp": {"skills": 3, "control_mode": "all"}}


def run_export(directory, policy, *flags):
    """Save `policy` as a.pt in `directory`, export it to a.onnx, and return the exit code."""
    save_policy(policy, directory / "a.pt")
    paths = ["--checkpoint", str(directory / "a.pt"), "--output", str(directory / "a.onnx")]
    return main(["export", *paths, *flags])


def create_perturbed_policy(preset):
    """Add noise to all weights and statistics, since zeros and ones could mask an export error."""
    settings = {"sim": "builtin", "policy_preset": preset, "hidden_sizes": [16]}
    policy = create_untrained_policy(**settings | PRESET_OVERRIDES.get(preset, {}))
    generator = torch.Generator().manual_seed(0)
    for name, value in policy.state_dict().items():
        if not name.endswith("mirror"):
            value += 0.2 * torch.randn(value.shape, generator=generator)
    return policy


@pytest.mark.parametrize("preset", get_presets())
def test_onnx_runtime_matches_torch_across_a_masked_reset(preset, tmp_path, capsys):
    policy = create_perturbed_policy(preset)
    model_path = tmp_path / "a.onnx"
    if policy.needs_privileged_state:
        assert run_export(tmp_path, policy) == 1
        assert "only the built-in simulator provides" in capsys.readouterr().err
        assert not model_path.exists()
        return
    assert run_export(tmp_path, policy) == 0
    assert b"hoverpilot/learn" not in model_path.read_bytes()
    session = onnxruntime.InferenceSession(model_path)
    metadata = {
        key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()
    }
    stored_scales = list(zip(metadata["features"], metadata["scales"], strict=True))
    assert stored_scales == list(policy.spec.get_observation_scales().items())
    assert metadata["channels"] == list(policy.task.mode.channels)
    assert metadata["control_period_s"] == 0.02

    for aircraft_count in (1, 3):
        loop = create_control_loop(policy, aircraft_count)
        hidden_state = np.zeros((aircraft_count, metadata["memory_size"]), np.float32)
        for step in range(40):
            if step == 20:
                loop.reset(np.arange(aircraft_count) == 0)
            observation = loop.env.observe()["policy"]
            actions, hidden_state = session.run(
                ["action", "next_memory"],
                {"observation": observation, "memory": hidden_state, "first": loop.episode_starts},
            )
            np.testing.assert_allclose(actions, loop.compute_actions(), atol=2e-5)
            loop.env.step(actions)

    loaded_policy = load_policy(model_path)
    assert loaded_policy.spec == policy.spec.parse(policy.spec.to_dict())
    for inputs in (observation, -observation):
        np.testing.assert_allclose(loaded_policy.act(inputs), policy.act(inputs), atol=2e-5)


def test_export_errors_give_a_hint_and_preserve_the_existing_file(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("hoverpilot.learn.export.find_spec", lambda name: None)
    (tmp_path / "a.onnx").write_bytes(b"existing contents")
    for flags, expected_hint in (([], "--force"), (["--force"], "--extra onnx")):
        assert run_export(tmp_path, create_perturbed_policy("none"), *flags) == 1
        assert expected_hint in capsys.readouterr().err
    assert (tmp_path / "a.onnx").read_bytes() == b"existing contents"
