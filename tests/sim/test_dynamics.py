import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from hoverpilot.flight.channels import CHANNELS, convert_throttle_to_control
from hoverpilot.flight.rotations import compute_hover_attitude
from hoverpilot.flight.state import Event, State
from hoverpilot.sim.airframe import Airframe
from hoverpilot.sim.conditions import START_AT_REST, Conditions, scenario
from hoverpilot.sim.plant import SimPlant
from hoverpilot.sim.rows import Row

HOVER_TRIM = {
    "aileron": 0.78,
    "elevator": 0.036,
    "throttle": convert_throttle_to_control(0.65),
    "rudder": 0.0,
}


def create_plant_at_rest(active_channels=CHANNELS, count=1, **airframe):
    return SimPlant(
        count, (Conditions(Airframe(**airframe), start=START_AT_REST),), active_channels, seed=1
    )


def apply_controls(plant, step_count, **controls):
    """Hold `controls`, with the rest at trim, and return the first aircraft's final state."""
    column = np.array([[(HOVER_TRIM | controls)[name]] for name in CHANNELS], np.float32)
    for _ in range(step_count):
        plant.step(column.repeat(plant.state.shape[1], 1))
    return plant.state[:, 0]


def compute_nose_axis(state):
    return Rotation.from_quat(state[State.qw : State.qz + 1], scalar_first=True).apply([1, 0, 0])


def test_trim_holds_hover_at_start_height():
    state = apply_controls(create_plant_at_rest(), 250)
    assert (
        np.abs(state[[State.north, State.east, State.down, State.p, State.q, State.r]]).max() < 1e-3
    )
    assert state[State.height] == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize(
    ("channel", "rate", "sign"),
    [("aileron", State.p, 1), ("elevator", State.q, -1), ("rudder", State.r, 1)],
)
def test_each_surface_rotates_only_its_axis_with_trainer_sign(channel, rate, sign):
    state = apply_controls(create_plant_at_rest(), 10, **{channel: HOVER_TRIM[channel] + 0.2})
    assert sign * state[rate] > 0.01
    assert np.abs(state[[row for row in (State.p, State.q, State.r) if row != rate]]).max() < 1e-4


def test_torque_roll_rate_matches_trainer():
    assert np.degrees(
        apply_controls(create_plant_at_rest(["aileron"]), 200, aileron=0)[State.p]
    ) == pytest.approx(-60, rel=0.25)


@pytest.mark.parametrize("control", [0.25, -0.25])
def test_rudder_pulse_response_matches_trainer(control):
    state = apply_controls(create_plant_at_rest(["rudder"]), 40, rudder=control)
    assert np.degrees(np.arccos(-compute_nose_axis(state)[2])) == pytest.approx(4.65, rel=0.25)
    assert np.degrees(state[State.r]) == pytest.approx(np.sign(control) * 9.55, rel=0.25)


def test_throttle_response_matches_trainer():
    assert (
        apply_controls(
            create_plant_at_rest(["throttle"]), 40, throttle=convert_throttle_to_control(0.8)
        )[State.height]
        > 2.3
    )
    assert (
        apply_controls(
            create_plant_at_rest(["throttle"]), 25, throttle=convert_throttle_to_control(0.3)
        )[State.height]
        < 1.7
    )


def test_side_drag_and_weathervaning_near_hover():
    plant = create_plant_at_rest()
    belly = plant.table[[Row.belly_north, Row.belly_east], 0]
    plant.state[State.velocity_north : State.velocity_east + 1, 0] = 0.5 * belly
    state = apply_controls(plant, 1)
    speed = state[State.velocity_north : State.velocity_east + 1] @ belly
    assert (0.5 - speed) / 0.02 / 0.5 == pytest.approx(0.35, rel=0.03)
    assert np.degrees(state[State.q]) / 0.02 / 0.5 == pytest.approx(-1.0, rel=0.03)  # into the wind


def test_inactive_channels_lock_their_axes():
    plant = SimPlant(1, scenario("gusty"), ["elevator"], seed=3)
    north, east = plant.table[[Row.belly_north, Row.belly_east], 0]
    state = apply_controls(plant, 60, aileron=-1, elevator=0.3, throttle=-1, rudder=1)
    assert (state[State.p], state[State.r], state[State.height]) == (0, 0, 2)
    assert state[State.east] * north - state[State.north] * east == pytest.approx(0, abs=1e-5)
    assert abs(state[State.north] * north + state[State.east] * east) > 0.1


@pytest.mark.parametrize("step_count", [1, 2, 5])
def test_delay_shifts_response_exactly(step_count):
    delayed = create_plant_at_rest(delay_s=0.02 * step_count)
    undelayed = create_plant_at_rest()
    assert apply_controls(delayed, step_count, rudder=0.5)[State.r] == pytest.approx(0, abs=1e-7)
    assert apply_controls(delayed, 8, rudder=0.5)[State.r] == pytest.approx(
        apply_controls(undelayed, 8, rudder=0.5)[State.r], rel=1e-4
    )


def test_ground_contact_ends_fall_in_crash():
    state = apply_controls(create_plant_at_rest(), 100, throttle=-1)
    assert (state[State.event], state[State.velocity_down]) == (Event.crashed, 0)
    assert 0 < state[State.height] < 0.3


def test_gusts_have_specified_deviation_and_correlation_time():
    plant = SimPlant(4000, scenario("gusty"), [], seed=0)
    apply_controls(plant, 300)
    before = plant.table[[Row.gust_north, Row.gust_east]]
    apply_controls(plant, 100)
    after = plant.table[[Row.gust_north, Row.gust_east]]
    assert after.std(1) == pytest.approx([1, 1], rel=0.05)
    assert np.corrcoef(before[0], after[0])[0, 1] == pytest.approx(np.exp(-1), abs=0.05)
    assert abs(np.corrcoef(*after)[0, 1]) < 0.05
    assert abs(np.corrcoef(after[0, 1:], after[0, :-1])[0, 1]) < 0.05


def test_varied_scenario_covers_its_ranges():
    table = SimPlant(4000, scenario("varied"), seed=0).table
    for row, low, high in [
        (Row.elevator_power_dps2, 0.6 * 70, 4 * 70),
        (Row.yaw_damping_per_s, 0.5 * 0.9, 2.5 * 0.9),
        (Row.rudder_trim, -0.08, 0.08),
        (Row.aileron_trim, 0.3, 0.8),
        (Row.hover_throttle, 0.5, 0.75),
        (Row.servo_lag_s, 0.02, 0.08),
        (Row.motor_lag_s, 0.1, 0.3),
        (Row.delay_s, 0, 0.04),
    ]:
        assert (table[row].min(), table[row].max()) == pytest.approx(
            (low, high), abs=0.01 * (high - low)
        )


def test_upset_start_is_directed_outward():
    state = SimPlant(1, scenario("upset"), seed=5).state[:, 0].astype(float)
    outward = state[[State.north, State.east]] / 1.5
    assert np.linalg.norm(outward) == pytest.approx(1)
    assert state[[State.velocity_north, State.velocity_east]] == pytest.approx(1.5 * outward)
    assert compute_nose_axis(state)[:2] == pytest.approx(np.sin(np.radians(12)) * outward, abs=1e-6)
    attitude = Rotation.from_quat(state[State.qw : State.qz + 1], scalar_first=True)
    nose_velocity = np.cross(attitude.apply(state[State.p : State.r + 1]), compute_nose_axis(state))
    assert np.degrees(nose_velocity[:2] @ outward) == pytest.approx(
        8 * np.cos(np.radians(12)), rel=1e-4
    )
    assert np.degrees(state[State.p]) == pytest.approx(-60)


@given(st.floats(-7, 7), st.floats(-1, 1), st.floats(-1, 1))
@settings(derandomize=True, deadline=None, max_examples=40)
def test_hover_attitude_composes_heading_and_tilt(heading, forward_tilt, right_tilt):
    expected = Rotation.from_euler("ZY", [heading, np.pi / 2]) * Rotation.from_rotvec(
        [0, -forward_tilt, right_tilt]
    )
    actual = Rotation.from_quat(
        compute_hover_attitude(heading, forward_tilt, right_tilt), scalar_first=True
    )
    assert (expected.inv() * actual).magnitude() < 1e-7


@given(st.integers(0, 2**31), st.integers(1, 130))
@settings(derandomize=True, deadline=None, max_examples=10)
def test_random_controls_keep_state_finite_and_quaternion_normalized(seed, count):
    plant = SimPlant(count, scenario("mix"), seed=seed)
    rng = np.random.default_rng(seed)
    for _ in range(10):
        controls = rng.choice([-1, 0, 1], (4, count)).astype(np.float32)
        for _ in range(100):
            plant.step(controls)
    assert np.isfinite(plant.table).all()
    assert np.linalg.norm(plant.state[State.qw : State.qz + 1], axis=0) == pytest.approx(
        1, abs=1e-5
    )


RELEASED_FINAL_STATES = {
    "calm": [0.4844, 0.4028, -1.113, -0.2722, 0.0776, 0.0414],
    "varied": [-0.4013, -0.0188, -0.6373, -0.1126, 0.0312, 0.0346],
    "gusty": [-0.48, -0.1207, -0.6369, -0.1127, 0.0336, 0.0323],
    "upset": [0.0945, -4.6205, -0.6566, -0.276, 0.0763, -0.0398],
    "mix": [0.4001, -0.3338, -0.4311, 0.0274, 0.0044, -0.0288],
}
"""Position and rates at the end of this flight, as computed by release 0.1.0."""


@pytest.mark.parametrize("name", RELEASED_FINAL_STATES)
def test_scenarios_reproduce_released_trajectories(name):
    plant = SimPlant(3, scenario(name), seed=7)
    for step_index in range(60):
        controls = [0.6, 0, 0.35, 0] + 0.4 * np.sin(step_index / np.array([3, 5, 7, 4]))
        plant.step(np.float32(controls)[:, None].repeat(3, 1))
    actual = plant.state[[State.north, State.east, State.down, State.p, State.q, State.r], 2]
    assert actual == pytest.approx(RELEASED_FINAL_STATES[name], abs=3e-4)
