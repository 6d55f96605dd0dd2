"""Tests of start ranges and of the level-flight start."""

import numpy as np
import pytest

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import GRAVITY_MPS2, STEP_S, State
from hoverpilot.sim.options import SimOptions
from hoverpilot.sim.plant import SimPlant
from hoverpilot.sim.rows import Row
from hoverpilot.support.kernels import compute_body_axes

AIRCRAFT_COUNT = 400
VELOCITY_ROWS = slice(State.velocity_north, State.velocity_down + 1)


def create_plant(scenario="calm", channels=CHANNELS, **start):
    conditions = SimOptions(scenario=scenario, start=start).build_scenario("calm")
    return SimPlant(AIRCRAFT_COUNT, conditions, channels, seed=0)


def get_body_axes(state):
    return np.array(compute_body_axes.py_func(*state[State.qw : State.qz + 1]))


def assert_uniform(values, low, high):
    quantiles = np.quantile(values, [0, 0.5, 1])
    assert low - 1e-3 <= quantiles[0] and quantiles[-1] <= high + 1e-3
    assert quantiles == pytest.approx([low, (low + high) / 2, high], abs=0.08 * (high - low))


@pytest.mark.parametrize("outward", [False, True])
@pytest.mark.parametrize("channels", [CHANNELS, ("aileron", "elevator")])
def test_hover_start_values_are_uniform_in_their_ranges(channels, outward):
    ranges = {"distance_m": [1, 2], "speed_mps": [2, 3], "tilt_deg": [10, 20]}
    ranges |= {"tipping_dps": [30, 60], "roll_rate_dps": [-90, 20], "height_m": [3, 8]}
    state = create_plant(channels=channels, outward=outward, **ranges).state
    nose, _, _ = get_body_axes(state)
    values = {
        "distance_m": np.linalg.norm(state[State.north : State.down + 1], axis=0),
        "speed_mps": np.linalg.norm(state[VELOCITY_ROWS], axis=0),
        "tilt_deg": np.degrees(np.arccos(-nose[2])),
        "tipping_dps": np.degrees(np.hypot(state[State.q], state[State.r])),
        "roll_rate_dps": np.degrees(state[State.p]),
        "height_m": state[State.height],
    }
    for name, bounds in ranges.items():
        assert_uniform(values[name], *bounds)


def test_distance_range_is_vertical_and_above_the_ground_in_throttle_mode():
    state = create_plant(channels=("throttle",), distance_m=[0.5, 3]).state
    assert_uniform(abs(state[State.down]), 0.5, 3)
    assert state[State.down].max() > 0.5 and state[State.height].min() >= 1
    assert not state[[State.north, State.east]].any()


def test_ranges_apply_at_any_attitude():
    ranges = {"speed_mps": [5, 9], "tipping_dps": [20, 40], "height_m": [20, 50]}
    state = create_plant(attitude="any", **ranges).state
    assert_uniform(np.linalg.norm(state[VELOCITY_ROWS], axis=0), 5, 9)
    assert_uniform(np.degrees(abs(state[State.p : State.r + 1])), 20, 40)
    assert_uniform(state[State.height], 20, 50)


@pytest.mark.parametrize("scenario", ["calm", "hangar"])
def test_level_start_is_upright_and_balances_gravity_across_the_wing(scenario):
    plant = create_plant(scenario, attitude="level", speed_mps=[10, 16])
    velocity = plant.state[VELOCITY_ROWS].copy()
    nose, wing, belly = get_body_axes(plant.state)
    assert_uniform(np.hypot(*velocity[:2]), 10, 16)
    assert (plant.state[State.height] == 30).all() and not velocity[2].any()
    assert abs(wing[2]).max() < 1e-5 and (belly[2] > 0).all() and (nose[2] < 0).all()
    assert abs((wing * velocity).sum(0)).max() < 1e-4 and ((nose * velocity).sum(0) > 0).all()

    plant.step(plant.table[Row.aileron : Row.rudder + 1].copy())
    acceleration = (plant.state[VELOCITY_ROWS] - velocity) / STEP_S
    assert np.median(abs((belly * acceleration).sum(0))) < 0.15 * GRAVITY_MPS2


@pytest.mark.parametrize("value", [[8, 3], [1], [1, 2, 3], [-1, 2], [0, np.inf], ["a", 2], {}, -1])
def test_invalid_range_names_the_key_and_its_limits(value):
    with pytest.raises(HoverpilotError, match=r"start: height_m .*\[low, high\].*0 to 1000"):
        SimOptions(start={"height_m": value})
