import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hoverpilot.flight.state import GRAVITY_MPS2, Event, State
from hoverpilot.sim.airframe import NAMED_AIRFRAMES, Airframe
from hoverpilot.sim.airframe_sampler import sample_airframes
from hoverpilot.sim.conditions import START_AT_REST, Conditions, StartConditions, scenario
from hoverpilot.sim.initialization import initialize_actuators
from hoverpilot.sim.plant import SimPlant
from hoverpilot.sim.rows import Row

property_settings = settings(derandomize=True, deadline=None, database=None, max_examples=5)
seeds = st.integers(0, 2**31)
VELOCITY = slice(State.velocity_north, State.velocity_down + 1)
RATES = slice(State.p, State.r + 1)


def create_tumbling_plant(seed, count=256):
    plant = SimPlant(count, scenario("hangar-catch"), seed=seed)
    plant.state[State.height] = 1e4
    return plant


def apply_controls(plant, controls, step_count):
    for _ in range(step_count):
        plant.step(np.float32(controls)[:, None].repeat(plant.state.shape[1], 1))
    return plant.state


def test_sampled_airframes_are_valid_and_span_reference_aircraft():
    airframes = sample_airframes(50_000, np.random.default_rng(0))
    assert airframes.keys() == Airframe.model_fields.keys()
    for extremum in (np.min, np.max):
        Airframe(**{name: extremum(values) for name, values in airframes.items()})
    reference_ranges = {
        "aileron_power_dps2": (154, 16_500),
        "elevator_power_dps2": (70, 14_100),
        "rudder_power_dps2": (70, 6000),
        "pitch_damping_per_s": (0.9, 5.9),
        "side_drag_per_s": (0.35, 2.4),
        "weathervane_dps2_per_mps": (1, 600),
        "aileron_trim": (0.02, 0.78),
        "hover_throttle": (0.43, 0.84),
    }
    for name, (minimum, maximum) in reference_ranges.items():
        assert airframes[name].min() < minimum and airframes[name].max() > maximum, name


@given(seeds)
@property_settings
def test_energy_never_increases_with_motor_off(seed):
    plant = create_tumbling_plant(seed)
    table = plant.table
    table[[Row.elevator_trim, Row.rudder_trim]] = 0
    initialize_actuators(table, np.float32([[0], [0], [-1], [0]]))

    def compute_energy():
        return (plant.state[VELOCITY] ** 2).sum(0) / 2 - GRAVITY_MPS2 * plant.state[State.down]

    for _ in range(100):
        before = compute_energy()
        apply_controls(plant, [0, 0, -1, 0], 1)
        assert (compute_energy() <= before + 1e-3).all()
    # Only weathervaning converts airspeed into rotation. Without it, the rates can only decay.
    table[[Row.weathervane_dps2_per_mps, Row.fin_weathervane_dps2_per_mps]] = 0
    table[[Row.dihedral_dps2_per_mps, Row.pitch_stability_deg_per_m2]] = 0
    plant.state[RATES] = np.random.default_rng(seed).uniform(-20, 20, (3, 256))
    for _ in range(50):
        before = (plant.state[RATES] ** 2).sum(0)
        assert (
            (apply_controls(plant, [0, 0, -1, 0], 1)[RATES] ** 2).sum(0) <= before * 1.00001
        ).all()


@given(seeds)
@property_settings
def test_dynamics_are_mirror_symmetric_without_torque(seed):
    plant = create_tumbling_plant(seed)
    plant.table[
        [Row.aileron_trim, Row.rudder_trim, Row.propeller_gyro_per_s, Row.cross_coupling]
    ] = 0
    initialize_actuators(plant.table, np.zeros((4, 1), np.float32))
    mirror = copy.deepcopy(plant)
    antisymmetric_rows = [State.east, State.velocity_east, State.qx, State.qz, State.p, State.r]
    mirror.state[antisymmetric_rows] *= -1
    for aileron, elevator, throttle, rudder in np.random.default_rng(seed).uniform(-1, 1, (5, 4)):
        apply_controls(plant, [aileron, elevator, throttle, rudder], 10)
        apply_controls(mirror, [-aileron, elevator, throttle, -rudder], 10)
    mirror.state[antisymmetric_rows] *= -1
    np.testing.assert_allclose(mirror.state, plant.state, atol=1e-3)


@given(seeds, st.floats(0, 150), st.floats(0, 300))
@property_settings
def test_state_stays_finite_from_extreme_initial_states(seed, speed, rate):
    plant = create_tumbling_plant(seed)
    rng = np.random.default_rng(seed)
    plant.table[Row.aileron_power_dps2 : Row.rudder_power_dps2 + 1, ::2] = 20_000
    plant.state[VELOCITY] = speed * rng.uniform(-1, 1, (3, 256))
    plant.state[RATES] = rate * rng.uniform(-1, 1, (3, 256))
    plant.state[State.height] = rng.choice([0.2, 1, 1e4], 256)
    for _ in range(30):
        apply_controls(plant, rng.choice([-1, 0, 1], 4), 15)
    assert np.isfinite(plant.table).all()
    assert np.linalg.norm(plant.state[VELOCITY], axis=0).max() < 150
    assert np.linalg.norm(plant.state[State.qw : State.qz + 1], axis=0) == pytest.approx(
        1, abs=1e-5
    )


def test_stiff_weathervane_is_stable_in_a_dive():
    airframe = NAMED_AIRFRAMES["foamy"].model_copy(
        update={"weathervane_dps2_per_mps": 5000, "aileron_trim": 0}
    )
    start = StartConditions(speed_mps=20, tipping_dps=180, height_m=1e4, attitude="any")
    state = apply_controls(
        SimPlant(64, (Conditions(airframe, start=start),), seed=0), [0, 0, 1, 0], 1000
    )
    assert abs(state[RATES]).max() < 0.3


def test_lift_decreases_beyond_stall_angle():
    def measure_lift(angle_deg):
        wing = Airframe(lift_per_m=0.5, stall_deg=15, side_drag_per_s=0.05)
        plant = SimPlant(1, (Conditions(wing, start=START_AT_REST),), seed=0)
        plant.state[State.qw : State.qz + 1, 0] = 1, 0, 0, 0
        plant.state[VELOCITY, 0] = (
            10 * np.cos(np.radians(angle_deg)),
            0,
            10 * np.sin(np.radians(angle_deg)),
        )
        before = plant.state[State.velocity_down, 0]
        return (
            GRAVITY_MPS2
            - (apply_controls(plant, [0, 0, 0.3, 0], 1)[State.velocity_down, 0] - before) / 0.02
        )

    assert measure_lift(3) < measure_lift(6) < measure_lift(11) > 1.5 * measure_lift(25)
    assert measure_lift(-11) == pytest.approx(-measure_lift(11), rel=0.1)


def test_parked_airplanes_stay_at_rest_and_roll_under_power():
    plant = SimPlant(256, scenario("hangar-runway"), seed=0)
    parked = plant.state.copy()
    np.testing.assert_allclose(
        apply_controls(plant, [0, 0, -1, 0], 100)[: State.dt], parked[: State.dt], atol=0.01
    )
    state = apply_controls(plant, [0, 0, 1, 0], 30)
    assert (
        not state[State.event].any() and np.hypot(state[State.north], state[State.east]).min() > 0.5
    )


@pytest.mark.parametrize(
    ("height_m", "inverted", "event"),
    [(0.3, False, Event.none), (3.0, False, Event.crashed), (0.3, True, Event.crashed)],
)
def test_only_slow_upright_touchdown_is_safe(height_m, inverted, event):
    plant = SimPlant(1, (Conditions(start=StartConditions(attitude="parked")),), seed=0)
    plant.state[State.height] = height_m
    plant.state[State.qw : State.qz + 1, 0] = (0, 1, 0, 0) if inverted else (1, 0, 0, 0)
    state = apply_controls(plant, [0, 0, -1, 0], 100)[:, 0]
    assert (state[State.event], state[State.height]) == (event, pytest.approx(0.2))


def test_reversed_channel_negates_its_control():
    (conditions,) = scenario("hangar-reversed")
    plant = SimPlant(200, (conditions,), seed=0)
    unreversed = copy.deepcopy(plant)
    unreversed.table[Row.reversed] = 0
    signs = np.where(plant.table[Row.reversed].astype(int) >> np.arange(4)[:, None] & 1, -1, 1)
    assert len(np.unique(signs, axis=1).T) == 16
    for _ in range(10):
        plant.step(np.float32(0.3 * signs))
    np.testing.assert_array_equal(plant.state, apply_controls(unreversed, [0.3] * 4, 10))
    assert not SimPlant(9, (replace(conditions, reversal_probability=0),)).table[Row.reversed].any()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda plant: pickle.loads(pickle.dumps(plant))])
def test_copied_plant_reproduces_trajectory(clone):
    plant = SimPlant(3, scenario("hangar-gusty"), seed=0)
    apply_controls(plant, [0, 0, 0.5, 0], 5)
    copied_plant = clone(plant)
    np.testing.assert_array_equal(
        apply_controls(copied_plant, [0.1] * 4, 20), apply_controls(plant, [0.1] * 4, 20)
    )
    np.testing.assert_array_equal(copied_plant.privileged_state, plant.privileged_state)
