"""The complete autopilot, in closed loop with the built-in simulator."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from hoverpilot.control.autopilot import INITIAL_TRIM, Autopilot
from hoverpilot.control.conventions import ELEVATOR, SURFACE_CHANNELS, THROTTLE
from hoverpilot.control.flight_phase import FlightPhase
from hoverpilot.control.parameters import DEFAULT_PARAMETERS, ExcitationParameters
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import STEP_S, State
from hoverpilot.sim.conditions import scenario
from hoverpilot.sim.plant import SimPlant
from hoverpilot.sim.rows import Row

SEED = 2**32 + 5  # larger than any seed that the tuning draws


def create_loop(scenario_name, aircraft_count=128, active_channels=CHANNELS):
    plant = SimPlant(aircraft_count, scenario(scenario_name), active_channels, SEED)
    return plant, Autopilot(aircraft_count, active_channels)


def simulate(plant, autopilot, duration_s, setpoint=None):
    """Run the closed loop, and return the last controls."""
    for _ in range(round(duration_s / STEP_S)):
        controls = autopilot.compute_controls(plant.state, setpoint)
        plant.step(controls)
    return controls


def compute_distances(plant):
    """Return each aircraft's distance from the origin, or infinity if it has crashed."""
    return np.where(plant.state[State.event], np.inf, np.linalg.norm(plant.state[:3], axis=0))


def test_autopilot_hovers_and_identifies_the_hangar_airplanes():
    plant, autopilot = create_loop("hangar", 256)
    simulate(plant, autopilot, 10)
    assert (compute_distances(plant) < 0.1).mean() >= 0.99

    table, status = plant.table, autopilot.get_status()
    powers = np.radians(table[Row.aileron_power_dps2 : Row.rudder_power_dps2 + 1])
    ratio = status.effectiveness[list(SURFACE_CHANNELS)] / (powers * (1 - table[Row.expo] / 2))
    assert ((ratio > 0.5) & (ratio < 2)).mean() > 0.97
    lag_error_s = status.lag_s[ELEVATOR] - table[Row.delay_s] - table[Row.servo_lag_s]
    assert np.median(abs(lag_error_s)) < 0.015
    assert np.median(abs((status.trim[THROTTLE] + 1) / 2 - table[Row.hover_throttle])) < 0.005


def test_autopilot_detects_reversed_channels():
    plant, autopilot = create_loop("hangar-reversed")
    simulate(plant, autopilot, 10)
    reversed_bits = 2 ** np.arange(4) @ (autopilot.get_status().effectiveness < 0)
    is_correct = reversed_bits == plant.table[Row.reversed]
    assert (is_correct & (compute_distances(plant) < 0.1)).mean() > 0.97


def test_autopilot_tolerates_sensor_noise_and_variable_steps():
    rng = np.random.default_rng(0)
    deviations = np.zeros((len(State), 1), np.float32)
    deviations[State.north : State.height + 1] = 0.002
    deviations[State.velocity_north : State.velocity_down + 1] = 0.005
    deviations[State.qw : State.qz + 1] = 0.0004
    deviations[State.p : State.r + 1] = 0.003
    plant, autopilot = create_loop("hangar")
    elapsed_s = 0
    while elapsed_s < 10:
        noise = deviations * rng.standard_normal(plant.state.shape, np.float32)
        dt = rng.uniform(0.015, 0.04)
        plant.step(autopilot.compute_controls(plant.state + noise), dt)
        elapsed_s += dt
    assert (compute_distances(plant) < 0.1).mean() > 0.97


@pytest.mark.parametrize("active", [["elevator"], ["aileron", "throttle"], ["throttle", "rudder"]])
def test_autopilot_moves_only_the_active_channels(active):
    plant, autopilot = create_loop("varied", 16, active)
    controls = simulate(plant, autopilot, 15)
    assert compute_distances(plant).max() < 0.05
    inactive_surfaces = [index for index in SURFACE_CHANNELS if CHANNELS[index] not in active]
    assert not controls[inactive_surfaces].any()


def test_autopilot_tracks_position_setpoint():
    setpoint = np.zeros((len(Setpoint), 16), np.float32)
    setpoint[[Setpoint.forward, Setpoint.right, Setpoint.up]] = [[1.0], [-0.5], [0.7]]
    plant, autopilot = create_loop("calm", 16)
    simulate(plant, autopilot, 15, setpoint)
    heading = plant.table[Row.belly_north] + 1j * plant.table[Row.belly_east]
    position = (plant.state[State.north] + 1j * plant.state[State.east]) / heading
    assert abs(position - (1 - 0.5j)).max() < 0.05
    assert abs(plant.state[State.down] + 0.7).max() < 0.05


@pytest.mark.parametrize("scenario_name", ["hangar-catch", "hangar-runway"])
def test_autopilot_reaches_a_hover_from_an_upset_and_from_the_runway(scenario_name):
    plant, autopilot = create_loop(scenario_name, 512)
    simulate(plant, autopilot, 15)
    is_airborne = (plant.state[State.event] == 0) & (plant.state[State.height] > 1.5)
    assert (is_airborne & (autopilot.get_status().phase == FlightPhase.HOVER)).mean() > 0.95


def test_diverged_aircraft_recovers_at_its_current_position():
    plant, autopilot = create_loop("hangar")
    simulate(plant, autopilot, 3)
    plant.state[State.north] += 9
    plant.state[State.height] += 30
    plant.state[State.velocity_north] = 6
    setpoint = np.zeros((len(Setpoint), 128), np.float32)
    simulate(plant, autopilot, 12, setpoint)
    speed = np.linalg.norm(plant.state[State.velocity_north : State.velocity_down + 1], axis=0)
    assert (np.hypot(setpoint[Setpoint.forward], setpoint[Setpoint.right]) > 8).all()
    assert (speed < 0.2).mean() > 0.9


def test_recovery_request_and_reset_affect_only_the_selected_aircraft():
    plant, autopilot = create_loop("hangar", 3)
    simulate(plant, autopilot, 1)
    autopilot.request_upset_recovery(np.array([True, False, False]))
    autopilot.reset_state(np.array([False, True, False]))
    status = autopilot.get_status()
    expected_phases = [FlightPhase.UPSET_RECOVERY, FlightPhase.UNINITIALIZED, FlightPhase.HOVER]
    assert status.phase.tolist() == expected_phases
    assert status.is_recovering.tolist() == [True, False, False]
    assert tuple(status.hover_trim[:, 1]) == INITIAL_TRIM
    assert status.t_statistic.all(axis=0).tolist() == [True, False, True]


def test_channel_that_is_deactivated_in_flight_outputs_its_hover_trim():
    plant, autopilot = create_loop("hangar", 2)
    simulate(plant, autopilot, 0.1)
    autopilot.set_active_channels(["aileron", "throttle", "rudder"])
    autopilot.set_hover_trim("elevator", [0.25, -0.5])
    controls = autopilot.compute_controls(plant.state)
    assert autopilot.get_status().active_channels.tolist() == [True, False, True, True]
    assert controls[ELEVATOR] == pytest.approx([0.25, -0.5], abs=0.05)
    assert controls[ELEVATOR] == pytest.approx(autopilot.get_status().hover_trim[ELEVATOR])


def test_estimator_uses_the_applied_controls():
    plant, autopilot = create_loop("calm", 4)
    signs = np.float32([[1], [-1], [1], [1]])
    rng = np.random.default_rng(0)
    applied_controls = np.zeros((4, 4), np.float32)
    for _ in range(40):
        autopilot.compute_controls(plant.state, None, signs * applied_controls)
        applied_controls = rng.uniform(-0.3, 0.3, (4, 4)).astype(np.float32)
        plant.step(applied_controls)
    assert (np.sign(autopilot.get_status().effectiveness) == signs).all()


def test_each_aircraft_uses_its_own_parameters():
    plant, autopilot = create_loop("calm", 2)
    no_excitation = ExcitationParameters(0, 0, 0)
    autopilot.set_parameters(
        [DEFAULT_PARAMETERS, replace(DEFAULT_PARAMETERS, excitation=no_excitation)]
    )
    plant.state[:, 1] = plant.state[:, 0]
    controls = autopilot.compute_controls(plant.state)
    assert controls[:, 0] - controls[:, 1] == pytest.approx(0.1)


def test_status_is_read_only_and_follows_a_copied_autopilot():
    plant, original = create_loop("calm", 1)
    with pytest.raises(ValueError, match="read-only"):
        original.get_status().trim[:] = 0
    duplicate = copy.deepcopy(original)
    duplicate.compute_controls(plant.state)
    assert duplicate.get_status().phase == FlightPhase.HOVER
    assert original.get_status().phase == FlightPhase.UNINITIALIZED


def test_restored_snapshot_continues_identically():
    plant, autopilot = create_loop("hangar-catch", 8)
    applied_controls = simulate(plant, autopilot, 1).copy()
    restored = Autopilot(8)
    restored.restore_snapshot(autopilot.create_snapshot())
    np.testing.assert_array_equal(
        restored.compute_controls(plant.state, None, applied_controls),
        autopilot.compute_controls(plant.state, None, applied_controls),
    )
    with pytest.raises(ValueError, match="for 4 aircraft"):
        Autopilot(4).restore_snapshot(autopilot.create_snapshot())
