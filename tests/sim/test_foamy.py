"""The foam airframe against Khan and Nahon's component model of McFoamy (McGill University)."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from hoverpilot.flight.state import GRAVITY_MPS2, State
from hoverpilot.sim.airframe import NAMED_AIRFRAMES
from hoverpilot.sim.conditions import START_AT_REST, Conditions
from hoverpilot.sim.initialization import initialize_actuators
from hoverpilot.sim.plant import SimPlant

DT = 1e-4


def measure_accelerations(
    u=0.0, v=0.0, w=0.0, throttle=0.84, aileron=0.0, elevator=0.0, rudder=0.0
):
    """Return the specific force "xyz" in m/s^2, and the angular acceleration "pqr" in deg/s^2."""
    plant = SimPlant(1, (Conditions(NAMED_AIRFRAMES["foamy"], start=START_AT_REST),), seed=0)
    state = plant.state[:, 0]
    velocity = slice(State.velocity_north, State.velocity_down + 1)
    attitude = Rotation.from_quat(state[State.qw : State.qz + 1], scalar_first=True)
    state[velocity] = attitude.apply([u, v, w])
    before = state[velocity].astype(float)
    controls = np.float32([[aileron], [elevator], [2 * throttle - 1], [rudder]])
    initialize_actuators(plant.table, controls)
    plant.step(controls, DT)
    force = attitude.inv().apply((state[velocity] - before) / DT - [0, 0, GRAVITY_MPS2])
    return dict(
        zip("xyzpqr", [*force, *np.degrees(state[State.p : State.r + 1]) / DT], strict=True)
    )


def measure_change_from_hover(components, **flight):
    return [
        measure_accelerations(**flight)[component] - measure_accelerations()[component]
        for component in components
    ]


def approximate(values):
    return pytest.approx(values, rel=0.25)


@pytest.mark.parametrize(
    ("throttle", "forces"),
    [
        (0.5, [0.51, 0.26, -0.07, -0.45]),
        (0.75, [0.86, 0.55, 0.15, -0.27]),
        (1.0, [1.29, 0.93, 0.45, -0.08]),
    ],
)
def test_thrust_decreases_with_airspeed(throttle, forces):
    actual = [
        measure_accelerations(u=speed, throttle=throttle)["x"] / GRAVITY_MPS2
        for speed in (0, 5, 10, 15)
    ]
    assert actual == approximate(forces)


@pytest.mark.parametrize(
    ("speed", "toward_belly", "toward_wing"),
    [
        (0.5, [-1.25, -300], [-0.7, 310, -160]),
        (1, [-2.7, -660], [-1.6, 680, -360]),
        (2, [-6.3, -1580], [-3.9, 1630, -850]),
        (4, [-13.1, -3800], [-10.6, 4040, -1870]),
    ],
)
def test_cross_flow_response_in_hover(speed, toward_belly, toward_wing):
    assert measure_change_from_hover("zq", w=speed) == approximate(toward_belly)
    assert measure_change_from_hover("yrp", v=speed) == approximate(toward_wing)


@pytest.mark.parametrize(
    ("control", "aileron", "elevator", "rudder"),
    [
        (0.1, [206], [-293, -0.34], [181, -77, -0.22]),
        (0.5, [1060], [-1510, -1.7], [1010, -440, -1.2]),
        (1.0, [1730], [-2110, -2.4], [1780, -660, -2.1]),
    ],
)
def test_surface_moments_forces_and_saturation(control, aileron, elevator, rudder):
    assert measure_change_from_hover("p", aileron=control) == approximate(aileron)
    assert measure_change_from_hover("qz", elevator=control) == approximate(elevator)
    assert measure_change_from_hover("rpy", rudder=control) == approximate(rudder)


@pytest.mark.parametrize(
    ("angle_deg", "lift", "pitch"),
    [(5, 0.40, -510), (10, 0.85, -1140), (20, 1.65, -2860), (45, 2.31, -6130), (90, 2.19, -5520)],
)
def test_lift_and_pitch_moment_over_angle_of_attack(angle_deg, lift, pitch):
    angle = np.radians(angle_deg)
    actual = measure_accelerations(u=8 * np.cos(angle), w=8 * np.sin(angle), throttle=0.5)
    assert [-actual["z"] / GRAVITY_MPS2, actual["q"]] == approximate([lift, pitch])
