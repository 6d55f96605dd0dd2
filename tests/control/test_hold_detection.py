from dataclasses import replace

import numpy as np
import pytest

from hoverpilot.control.autopilot import Autopilot
from hoverpilot.control.flight_phase import FlightPhase
from hoverpilot.control.hold_detection import MAX_HOLD_S, detect_hold, reset_hold_detection
from hoverpilot.flight.state import STEP_S, State
from hoverpilot.sim.conditions import START_AT_REST, scenario
from hoverpilot.sim.plant import SimPlant
from hoverpilot.sim.rows import Row

HOLD_STEPS = np.arange(101)  # 0 to 2 s
FREE_STEPS = 125
AIRPLANE_COUNT = 4


def create_plant_at_rest(scenario_name, aircraft_count):
    conditions = tuple(replace(part, start=START_AT_REST) for part in scenario(scenario_name))
    return SimPlant(aircraft_count, conditions, seed=3)


@pytest.mark.parametrize(("delay_s", "max_added_distance_m"), [(0.0, 0.2), (0.08, 0.7)])
@pytest.mark.parametrize("are_actuators_held", [False, True])
def test_autopilot_hovers_after_every_hold(delay_s, max_added_distance_m, are_actuators_held):
    hold_steps = HOLD_STEPS.repeat(AIRPLANE_COUNT)
    plant = create_plant_at_rest("hangar", len(hold_steps))
    plant.table[:] = np.tile(plant.table[:, :AIRPLANE_COUNT], len(HOLD_STEPS))
    plant.table[Row.delay_s] = delay_s
    held_rows = plant.table if are_actuators_held else plant.state
    initial_rows = held_rows.copy()
    autopilot = Autopilot(len(hold_steps))
    max_distance_m = np.zeros(len(hold_steps))

    for step in range(HOLD_STEPS[-1] + FREE_STEPS):
        plant.step(autopilot.compute_controls(plant.state))
        np.copyto(held_rows, initial_rows, where=step < hold_steps)
        plant.state[State.dt] = STEP_S
        max_distance_m = np.maximum(max_distance_m, np.linalg.norm(plant.state[:3], axis=0))

    assert not plant.state[State.event].any()
    assert (autopilot.get_status().effectiveness > 0).all()
    distance_by_hold_m = max_distance_m.reshape(len(HOLD_STEPS), AIRPLANE_COUNT)
    assert (distance_by_hold_m - distance_by_hold_m[0]).max() < max_added_distance_m


def test_requested_recovery_persists_through_a_hold():
    state = create_plant_at_rest("calm", 1).state
    state[State.height] = 1.7
    autopilot = Autopilot()
    autopilot.compute_controls(state)
    autopilot.request_upset_recovery(np.ones(1, bool))
    state[State.dt] = STEP_S
    for _ in range(20):
        autopilot.compute_controls(state)
    assert autopilot.get_status().phase == FlightPhase.UPSET_RECOVERY


def test_hold_is_detected_immediately_and_for_a_bounded_time(autopilot_state, inputs):
    reset_hold_detection(autopilot_state.hold, inputs.state)
    is_held = [detect_hold(autopilot_state.hold, inputs.state) for _ in range(600)]
    held_times_s = (np.flatnonzero(is_held) + 1) * STEP_S
    assert held_times_s[0] == pytest.approx(STEP_S)
    assert held_times_s[-1] == pytest.approx(MAX_HOLD_S, abs=1.5 * STEP_S)


def test_aircraft_that_has_moved_is_never_held(autopilot_state, inputs):
    reset_hold_detection(autopilot_state.hold, inputs.state)
    moved_state = inputs.state.copy()
    moved_state[State.qx] += 1e-6
    states = [moved_state] + [inputs.state] * 20
    assert not any(detect_hold(autopilot_state.hold, state) for state in states)


def test_aircraft_on_the_floor_is_never_held(autopilot_state, inputs):
    inputs.state[State.height] = 1.31
    reset_hold_detection(autopilot_state.hold, inputs.state)
    assert not any(detect_hold(autopilot_state.hold, inputs.state) for _ in range(20))
