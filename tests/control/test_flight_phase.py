import math

import pytest

from hoverpilot.control.flight_phase import (
    FlightPhase,
    PhaseEvent,
    apply_event,
    has_diverged,
    has_lifted_off,
    move_setpoint_to_aircraft,
    start_flight_phase,
)
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import State


@pytest.mark.parametrize(
    ("tilt_rad", "height_m", "speed_mps", "expected_phase"),
    [
        (0.1, 2.0, 1.0, FlightPhase.HOVER),
        (0.1, 2.0, 5.0, FlightPhase.UPSET_RECOVERY),
        (1.4, 20.0, 0.0, FlightPhase.UPSET_RECOVERY),
        (1.4, 0.2, 5.0, FlightPhase.UPSET_RECOVERY),
        (1.4, 0.2, 0.0, FlightPhase.GROUND_ROLL),
    ],
)
def test_first_state_alone_selects_the_phase(
    autopilot_state, inputs, build_body_axes, tilt_rad, height_m, speed_mps, expected_phase
):
    inputs.state[[State.height, State.velocity_east]] = height_m, speed_mps
    for previous_phase in FlightPhase:
        autopilot_state.flight.phase = previous_phase
        start_flight_phase(autopilot_state.flight, inputs.state, build_body_axes(tilt_rad))
        assert autopilot_state.flight.phase == expected_phase


def test_take_off_passes_through_each_phase(autopilot_state):
    for event, expected_phase in [
        (PhaseEvent.RECOVERY_REQUESTED, FlightPhase.UNINITIALIZED),
        (PhaseEvent.STARTED_ON_GROUND, FlightPhase.GROUND_ROLL),
        (PhaseEvent.RECOVERY_REQUESTED, FlightPhase.GROUND_ROLL),
        (PhaseEvent.LIFTED_OFF, FlightPhase.UPSET_RECOVERY),
        (PhaseEvent.STABILIZED, FlightPhase.HOVER),
        (PhaseEvent.LIFTED_OFF, FlightPhase.HOVER),
        (PhaseEvent.DIVERGED, FlightPhase.UPSET_RECOVERY),
    ]:
        apply_event(autopilot_state.flight, event)
        assert autopilot_state.flight.phase == expected_phase


def test_lift_off_is_a_rise_of_the_nose_or_the_aircraft(autopilot_state, inputs, build_body_axes):
    flight = autopilot_state.flight
    start_flight_phase(flight, inputs.state, build_body_axes(1.4))
    assert not has_lifted_off(flight, inputs.state, build_body_axes(1.4))
    assert has_lifted_off(flight, inputs.state, build_body_axes(1.3))
    inputs.state[State.height] += 0.1
    assert has_lifted_off(flight, inputs.state, build_body_axes(1.4))


@pytest.mark.parametrize(
    ("north_m", "velocity_mps", "expected"),
    [(9, 3 + 0j, True), (7, 3 + 0j, False), (9, -3 + 0j, False), (9, 3j, False)],
)
def test_divergence_needs_distance_and_outward_speed(inputs, north_m, velocity_mps, expected):
    inputs.state[State.north] = north_m
    inputs.motion.horizontal_velocity_mps = velocity_mps
    assert has_diverged(inputs.state, inputs.setpoint, inputs.motion) == expected


def test_recovery_setpoint_is_a_stationary_hover_at_the_aircraft(inputs):
    inputs.motion.reference_heading = 1j
    inputs.state[[State.north, State.east, State.down]] = 1, 2, -3
    inputs.setpoint[:] = 9
    move_setpoint_to_aircraft(inputs.setpoint, inputs.state, inputs.axes, inputs.motion)
    expected = {Setpoint.forward: 2, Setpoint.right: -1, Setpoint.up: 3, Setpoint.roll: math.pi / 2}
    assert inputs.setpoint == pytest.approx([expected.get(row, 0) for row in Setpoint])
