"""The shipped policy, and its environment's snapshot."""

import re
from pathlib import Path

import numpy as np
import pytest

import hoverpilot
from hoverpilot.envs.core import BuiltinCore
from hoverpilot.pilot.residual import OBSERVATION_NAMES
from hoverpilot.pilot.universal import (
    SHIPPED_MODEL_PATH,
    AutopilotPolicy,
    UniversalEnvironment,
    shipped,
)
from hoverpilot.sim.conditions import scenario
from hoverpilot.task.options import TaskOptions
from tests.helpers.hangar_evaluation import evaluate_policy

MANUAL_PAGE = Path(__file__).parents[2] / "docs" / "pilot.md"


def read_published_figures(row_name):
    """Return the shipped policy's survival, distance and control change from the manual."""
    text = MANUAL_PAGE.read_text(encoding="utf-8")
    cells = re.search(rf"^\| {row_name} \|(.*)\|$", text, re.MULTILINE)[1].split("|")
    survival_percent, distance_m, _, control_change = (cell.split()[0] for cell in cells)
    return float(survival_percent), float(distance_m), float(control_change)


@pytest.mark.parametrize("row_name", ["steady wind", "gusts", "reversed"])
def test_shipped_policy_matches_the_published_figures(row_name):
    survival_percent, distance_m, control_change = read_published_figures(row_name)
    measured = evaluate_policy(shipped(), row_name, 1024)
    assert 100 * measured["survival"] > survival_percent - 0.5
    assert measured["distance_p95_m"] < 1.1 * distance_m + 0.002
    assert measured["stick_change"] < 1.1 * control_change + 0.0005


def test_residual_network_reduces_the_distance_in_gusts():
    with_network = evaluate_policy(shipped(), "gusts", 128)
    without_network = evaluate_policy(AutopilotPolicy(shipped().task), "gusts", 128)
    assert with_network["distance_p95_m"] < 0.9 * without_network["distance_p95_m"]


def test_onnx_file_and_checkpoint_are_small_and_equivalent():
    checkpoint = SHIPPED_MODEL_PATH.with_suffix(".pt")
    assert SHIPPED_MODEL_PATH.stat().st_size + checkpoint.stat().st_size < 200_000
    observations = np.random.default_rng(0).normal(size=(8, len(OBSERVATION_NAMES)))
    expected_actions = hoverpilot.load_policy(checkpoint).act(observations)
    assert shipped().act(observations) == pytest.approx(expected_actions, abs=1e-4)


def test_quarter_turn_maps_the_elevator_to_the_rudder():
    policy = shipped()
    quarter_turn = policy.spec.get_environment_class().quarter_turn_symmetry
    observation = np.random.default_rng(0).normal(size=len(OBSERVATION_NAMES))
    rotated = np.empty_like(observation)
    for name, value in zip(OBSERVATION_NAMES, observation, strict=True):
        rotated_name, sign = quarter_turn.get(name, (name, 1))
        rotated[OBSERVATION_NAMES.index(rotated_name)] = sign * value
    aileron, elevator, throttle, rudder = policy.act(observation)
    assert policy.act(rotated) == pytest.approx([aileron, -rudder, throttle, elevator], abs=1e-4)


def create_environment(seed):
    core = BuiltinCore(TaskOptions(control_mode="all"), scenario("hangar-gusty"), 4, seed)
    environment = UniversalEnvironment(core)
    environment.reset()
    return environment


def test_restored_environment_continues_identically():
    original = create_environment(seed=0)
    restored = create_environment(seed=1)
    actions = np.full((4, 4), 0.5, np.float32)
    for _ in range(100):
        original.step(actions)
    restored.restore_snapshot(original.get_snapshot())
    for _ in range(10):
        np.testing.assert_array_equal(restored.observe()["policy"], original.observe()["policy"])
        original.step(actions)
        restored.step(actions)


def test_snapshot_of_a_later_version_is_rejected():
    environment = create_environment(seed=0)
    snapshot = environment.get_snapshot()
    snapshot["autopilot"]["version"] += 1
    with pytest.raises(ValueError, match="version"):
        environment.restore_snapshot(snapshot)
