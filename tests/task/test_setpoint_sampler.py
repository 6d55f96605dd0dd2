"""The smoothness, range and variety of sampled setpoint trajectories."""

import numpy as np
import pytest

from hoverpilot.control.autopilot import Autopilot
from hoverpilot.envs.core import BuiltinCore, HoverCore
from hoverpilot.flight.log import RecordingPlant, read_flight_log
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import STEP_S, State
from hoverpilot.sim.conditions import scenario
from hoverpilot.sim.plant import SimPlant
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import ROW_COUNT, Feature
from hoverpilot.task.setpoint_sampler import SetpointSampler
from hoverpilot.task.tracker import compute_logged_features

POSITION_AND_VELOCITY_ROWS = slice(Setpoint.forward, Setpoint.climb + 1)
VELOCITY_AND_ACCELERATION_ROWS = slice(Setpoint.velocity_forward, Setpoint.acceleration_up + 1)
ACCELERATION_ROWS = slice(Setpoint.acceleration_forward, Setpoint.acceleration_up + 1)
RATE_ROWS = [Setpoint.velocity_forward, Setpoint.velocity_right, Setpoint.climb, Setpoint.roll_rate]


def sample_trajectories(scale=1, aircraft_count=60, **task_settings):
    """Return 60 s of setpoints, with shape (len(Setpoint), time, aircraft)."""
    setpoint = np.zeros((len(Setpoint), aircraft_count), np.float32)
    feature_table = np.zeros((ROW_COUNT, aircraft_count), np.float32)
    feature_table[State.height] = 2
    feature_table[State.dt] = STEP_S
    sampler = SetpointSampler(TaskOptions(**{"control_mode": "all"} | task_settings), setpoint)
    sampler.rng = np.random.default_rng(0)
    sampler.scale[:] = scale
    sampler.reset_setpoints(np.arange(aircraft_count), feature_table)
    history = []
    for _ in range(3000):
        sampler.advance(feature_table)
        history.append(setpoint.copy())
    return np.stack(history, 1)


def test_trajectories_are_smooth_varied_and_inside_the_arena():
    setpoints = sample_trajectories()
    derivatives = np.gradient(setpoints, STEP_S, axis=1)[:, 1:-1]
    np.testing.assert_allclose(
        derivatives[POSITION_AND_VELOCITY_ROWS],
        setpoints[VELOCITY_AND_ACCELERATION_ROWS, 1:-1],
        atol=0.02,
    )
    np.testing.assert_allclose(
        derivatives[Setpoint.roll], setpoints[Setpoint.roll_rate, 1:-1], atol=0.01
    )
    assert abs(np.diff(setpoints[ACCELERATION_ROWS], axis=1)).max() < 0.15
    assert 2 < np.hypot(setpoints[Setpoint.forward], setpoints[Setpoint.right]).max() <= 3
    assert (
        -0.801 < setpoints[Setpoint.up].min() < -0.7 and 2.5 < setpoints[Setpoint.up].max() < 2.701
    )
    assert 0.2 < (setpoints[RATE_ROWS] == 0).all(0).mean() < 0.5  # stationary segments
    cross_product = (
        setpoints[Setpoint.velocity_forward] * setpoints[Setpoint.acceleration_right]
        - setpoints[Setpoint.velocity_right] * setpoints[Setpoint.acceleration_forward]
    )
    assert (cross_product > 0.05).mean() > 0.03  # clockwise arcs
    assert (cross_product < -0.05).mean() > 0.03  # anticlockwise arcs
    assert setpoints[Setpoint.roll_rate].min() < -1.5 and setpoints[Setpoint.roll_rate].max() > 1.5


def test_speed_scale_applies_per_aircraft():
    setpoints = sample_trajectories(np.repeat([0, 0.25, 1], 20))
    stationary, slow, nominal = abs(setpoints[RATE_ROWS]).reshape(4, -1, 3, 20).max((1, 3)).T
    assert not stationary.any()
    assert slow == pytest.approx(nominal / 4, rel=0.2)


def test_locked_axes_stay_zero_and_a_small_arena_limits_distance():
    setpoints = sample_trajectories(aircraft_count=10, control_mode="rudder", arena_radius_m=2)
    assert np.flatnonzero(setpoints.any((1, 2))).tolist() == [
        Setpoint.right,
        Setpoint.velocity_right,
        Setpoint.acceleration_right,
    ]
    assert abs(setpoints[Setpoint.right]).max() <= 1


def test_roll_setpoint_lead_is_limited():
    task = TaskOptions(control_mode="aileron", command_scale=1, episode_s=60)
    core = BuiltinCore(task, scenario("calm"), 16, 0)
    autopilot = Autopilot(16, ["aileron"])
    min_roll_errors_deg = []
    core.reset()
    for _ in range(1000):
        core.step(autopilot.compute_controls(core.plant.state, core.command)[:1].T.copy())
        min_roll_errors_deg.append(core.features["roll_error_deg"].min())
    assert -70 < min(min_roll_errors_deg[200:]) < -60


def test_replayed_log_reproduces_the_features(tmp_path):
    task = TaskOptions(control_mode="all", command_scale=3)
    path = tmp_path / "flight.csv"
    core = HoverCore(RecordingPlant(SimPlant(1, scenario("calm"), seed=0), path, "all"), task)
    core.seed(1)
    core.reset()
    for _ in range(60):
        core.step(np.array([[0.7, 0, 0.3, 0]], np.float32))
    core.close()
    rows = slice(Feature.lean_long_deg, Feature.aileron)
    replayed = compute_logged_features(read_flight_log(path))[rows, -1]
    assert abs(core.command).max() > 0.5
    assert replayed == pytest.approx(core.features.table[rows, 0], abs=1e-3)
