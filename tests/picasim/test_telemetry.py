from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from hoverpilot.flight.state import State, create_empty_state
from hoverpilot.picasim.codec import encode_controls, parse_telemetry
from hoverpilot.picasim.pose_estimator import PoseEstimator, StepClock, compute_body_rates
from tests.picasim.stand_in import format_telemetry

CAPTURE = Path(__file__).resolve().parents[3] / "shared" / "picasim" / "extra3d-takeoff.txt"
NOSE_UP = (
    b"Agent 0 Telemetry time 1.500000 pos 1.000000 2.000000 3.000000 "
    b"faceDir 0.000000 0.000000 1.000000 upDir -1.000000 0.000000 0.000000 alt 2.500000 "
    b"vel 4.000000 5.000000 6.000000 wind 0.000000 0.000000 0.000000"
)


def test_telemetry_is_converted_to_north_east_down():
    telemetry = parse_telemetry(NOSE_UP)
    assert telemetry[:4] == (1.5, (1, -2, -3), 2.5, (4, -5, -6))
    assert telemetry.attitude == pytest.approx((0.5**0.5, 0, 0.5**0.5, 0))
    assert parse_telemetry(NOSE_UP + b"\r") == telemetry


def test_every_attitude_survives_a_round_trip():
    half_turns = Rotation.from_rotvec(np.pi * np.eye(3))
    for rotation in Rotation.concatenate([half_turns, Rotation.random(200, rng=0)]):
        state = create_empty_state(1)[:, 0]
        state[State.qw : State.qz + 1] = rotation.as_quat(scalar_first=True)
        attitude = parse_telemetry(format_telemetry(0.0, state).rstrip()).attitude
        assert (Rotation.from_quat(attitude, scalar_first=True) * rotation.inv()).magnitude() < 1e-5


@pytest.mark.parametrize(
    "line",
    [
        b"",
        NOSE_UP[:90],
        NOSE_UP[20:],
        NOSE_UP.replace(b"2.500000", b"nan"),
        NOSE_UP.replace(b"upDir -1.0", b"upDir -0.0"),
        b"\xff\xfe<html>",
    ],
)
def test_malformed_line_is_rejected(line):
    assert parse_telemetry(line) is None


def test_controls_use_picasim_channel_numbers_and_throttle_range():
    expected = b"control 0 0.10000 control 1 -0.20000 control 2 0.30000 control 3 0.25000\n"
    assert encode_controls([0.1, -0.2, -0.5, 0.3]) == expected


def test_body_rates_are_recovered_for_either_quaternion_sign():
    rng = np.random.default_rng(0)
    for before in Rotation.random(50, rng=rng):
        rates = rng.uniform(-20, 20, 3)
        after = before * Rotation.from_rotvec(rates * 0.005)
        sign = rng.choice([-1, 1])
        quaternions = before.as_quat(scalar_first=True), sign * after.as_quat(scalar_first=True)
        assert compute_body_rates(*quaternions, 0.005) == pytest.approx(rates)


@pytest.mark.parametrize("substep_count", [3, 7, 12])
@pytest.mark.parametrize("frame_rate_hz", [5, 22, 60])
def test_step_length_is_inferred_from_uneven_frames(substep_count, frame_rate_hz):
    rng = np.random.default_rng(0)
    step_s = 1 / (30 * substep_count)
    clock = StepClock()
    frame_time_s = leftover_s = 0.0
    for _ in range(100):
        frame_s = rng.uniform(0.7, 1.3) / frame_rate_hz
        frame_time_s += frame_s
        step_count, leftover_s = divmod(leftover_s + frame_s, step_s)
        for _ in range(min(int(step_count), 4 * substep_count)):
            clock.count_step(frame_time_s)
        assert clock.step_s in (0, step_s)
    assert clock.step_s == step_s


@pytest.mark.skipif(not CAPTURE.is_file(), reason="PicaSim's capture is not in ../shared/picasim")
def test_capture_gives_consistent_poses_and_one_reset():
    estimator = PoseEstimator()
    poses, teleport_lines = [], []
    for line_number, line in enumerate(CAPTURE.read_bytes().splitlines(), 1):
        estimator.update(parse_telemetry(line))
        if estimator.pose_before_teleport is not None:
            estimator.pose_before_teleport = None
            teleport_lines.append(line_number)
        if estimator.pose is not None and not teleport_lines:
            poses.append(estimator.pose)
    assert estimator.clock.step_s == 1 / 210
    assert teleport_lines == [702]
    assert poses[0].has_ground_contact and not poses[-1].has_ground_contact
    assert not any(pose.is_crashed for pose in poses)
    assert max(pose.q for pose in poses) > 1  # a negative elevator pitches the nose up
    for before, after in pairwise(poses):
        displacement = np.subtract(after.position, before.position)
        expected = np.multiply(after.velocity, after.time_s - before.time_s)
        assert displacement == pytest.approx(expected, abs=1e-3)
