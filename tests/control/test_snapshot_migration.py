"""The archive holds a snapshot from release 950c442, and the 25 steps that it computed next."""

from pathlib import Path

import numpy as np
import pytest

from hoverpilot.control.autopilot import Autopilot
from hoverpilot.control.flight_phase import FlightPhase
from hoverpilot.control.snapshot_migration import migrate_version_1


@pytest.fixture
def recording():
    with np.load(Path(__file__).with_name("snapshot_version_1.npz")) as archive:
        return dict(archive)


def test_migrated_snapshot_continues_as_the_release_did(recording):
    autopilot = Autopilot(4)
    autopilot.restore_snapshot(
        migrate_version_1(recording["aircraft_values"], recording["channel_values"])
    )
    assert autopilot.get_status().phase.tolist() == [
        FlightPhase.HOVER,
        FlightPhase.UPSET_RECOVERY,
        FlightPhase.GROUND_ROLL,
        FlightPhase.UNINITIALIZED,
    ]
    applied_controls = recording["applied_controls"]
    for state, expected_controls in zip(recording["states"], recording["controls"], strict=True):
        controls = autopilot.compute_controls(state, recording["setpoint"], applied_controls)
        np.testing.assert_allclose(controls, expected_controls, atol=1e-4)
        applied_controls = expected_controls


def test_snapshot_of_another_size_is_rejected(recording):
    with pytest.raises(ValueError):
        migrate_version_1(recording["aircraft_values"], recording["channel_values"][:2])
