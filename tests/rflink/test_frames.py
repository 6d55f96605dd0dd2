import csv
import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS, ChannelOptions
from hoverpilot.flight.pose import is_position_jump
from hoverpilot.rflink.client import Client
from hoverpilot.rflink.codec import NUMBER_TAGS, Reply
from hoverpilot.rflink.frames import ChannelMapper, convert_reply_to_pose

LOGGED_RESET_ROW = 908


def create_reply(**fields):
    return Reply(**dict.fromkeys(Reply._fields, 0.0) | fields)


@pytest.fixture(scope="module")
def real_log(realflight_capture_directory):
    with (realflight_capture_directory / "logs" / "20_05_2021__18_48_31.csv").open(
        encoding="utf-8"
    ) as file:
        names = dict(zip(Reply._fields, NUMBER_TAGS, strict=False))
        return [
            create_reply(
                **{name: float(row[tag]) for name, tag in names.items()},
                touching_ground=row["m-isTouchingGround"] == "True",
            )
            for row in csv.DictReader(file)
        ]


@pytest.fixture
def server_log(start_server):
    server = start_server(lockstep=True, control_mode="all", heading_deg=50, origin_east_m=30)
    client = Client("127.0.0.1", server.port)
    client.inject()
    return [client.exchange((0.7, 0.62, 0.8, 0.4, *[0.0] * 8)) for _ in range(120)]


@pytest.fixture(params=["real_log", "server_log"])
def log(request):
    return request.getfixturevalue(request.param)


def get_airborne_pairs(log):
    pairs = pairwise(map(convert_reply_to_pose, log))
    return [
        (before, after)
        for before, after in pairs
        if after.time_s > before.time_s and not (before.is_grounded or after.is_grounded)
    ]


def get_attitudes(poses):
    return Rotation.from_quat([(*pose.quaternion[1:], pose.qw) for pose in poses])


def assert_each_axis_agrees(reported, actual, relative_tolerance):
    error = np.abs(np.subtract(reported, actual)).sum(axis=0)
    assert (error < relative_tolerance * np.abs(actual).sum(axis=0)).all()


def test_velocity_is_derivative_of_position(log):
    pairs = get_airborne_pairs(log)
    reported = [
        np.add(before.velocity, after.velocity) / 2 * (after.time_s - before.time_s)
        for before, after in pairs
    ]
    assert_each_axis_agrees(
        reported, [np.subtract(after.position, before.position) for before, after in pairs], 0.05
    )


def test_body_rates_match_quaternion_change(log):
    pairs = get_airborne_pairs(log)
    start_poses, end_poses = zip(*pairs, strict=True)
    rotations = (get_attitudes(start_poses).inv() * get_attitudes(end_poses)).as_rotvec()
    reported = [
        np.add(before.rates, after.rates) / 2 * (after.time_s - before.time_s)
        for before, after in pairs
    ]
    assert_each_axis_agrees(reported, rotations, 0.25)


def test_quaternion_matches_body_velocity_and_euler_angles(log):
    log = [reply for reply in log if abs(reply.inclination_deg) < 89]
    poses = [convert_reply_to_pose(reply) for reply in log]
    body = get_attitudes(poses).inv().apply([pose.velocity for pose in poses])
    assert_each_axis_agrees(
        body, [(reply.body_u_mps, reply.body_v_mps, reply.body_w_mps) for reply in log], 0.02
    )
    angles = [(-reply.azimuth_deg, reply.inclination_deg, reply.roll_deg) for reply in log]
    difference = Rotation.from_euler("ZYX", angles, degrees=True).inv() * get_attitudes(poses)
    assert np.degrees(difference.magnitude()).max() < 0.1
    tilts = [90 - reply.inclination_deg for reply in log]
    np.testing.assert_allclose(np.degrees([pose.tilt_rad for pose in poses]), tilts, atol=0.1)


def test_only_reset_is_detected_as_jump_in_real_log(real_log):
    pairs = enumerate(pairwise(map(convert_reply_to_pose, real_log)), start=1)
    assert [row for row, (before, after) in pairs if is_position_jump(before, after)] == [
        LOGGED_RESET_ROW
    ]


def test_reply_is_converted_to_north_east_down():
    quaternion = {
        "quaternion_x": 0.1,
        "quaternion_y": 0.7,
        "quaternion_z": 0.5,
        "quaternion_w": -0.5,
    }
    position = {"position_x_m": 1, "position_y_m": 46_000, "altitude_asl_m": 3, "altitude_agl_m": 2}
    motion = {"world_u_mps": 4, "world_v_mps": 5, "world_w_mps": 6}
    rates = {"roll_rate_dps": 180, "pitch_rate_dps": 90, "yaw_rate_dps": 360}
    pose = convert_reply_to_pose(create_reply(**quaternion, **position, **motion, **rates))
    assert pose[:11] == (46_000, 1, -3, 2, 4, 5, 6, -0.5, 0.7, 0.1, -0.5)
    assert pose.rates == (math.pi, math.pi / 2, -2 * math.pi)
    assert pose.resolution == np.spacing(np.float32(46_000))


def test_instant_rotation_is_jump_but_quaternion_negation_is_not():
    pose = convert_reply_to_pose(create_reply(quaternion_w=1.0))
    assert not is_position_jump(pose, pose._replace(qw=-1.0, time_s=0.02))
    assert is_position_jump(pose, pose._replace(qw=0.98, qx=0.2, time_s=0.02))


def test_channels_follow_channel_map():
    order = ("throttle", "aileron", "elevator", "rudder")
    options = ChannelOptions(
        channel_order=order, reversed_channels=["elevator"], extra_channels=[1]
    )
    assert ChannelMapper(options).encode_channels([0.5, 0.5, -1, 7]) == (
        0,
        0.75,
        0.25,
        1,
        1,
        *[0] * 7,
    )
    assert ChannelMapper(ChannelOptions()).encode_channels([0] * 4) == (*[0.5] * 4, *[0] * 8)
    with pytest.raises(HoverpilotError, match="finite"):
        ChannelMapper(options).encode_channels([0, math.nan, 0, 0])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.permutations(CHANNELS),
    st.sets(st.sampled_from(CHANNELS)),
    st.lists(st.floats(-1, 1), min_size=4, max_size=4),
)
def test_decoding_inverts_encoding_for_any_channel_map(order, reversed_channels, controls):
    mapper = ChannelMapper(
        ChannelOptions(channel_order=order, reversed_channels=sorted(reversed_channels))
    )
    assert mapper.decode_controls(mapper.encode_channels(controls)) == pytest.approx(
        controls, abs=1e-12
    )
