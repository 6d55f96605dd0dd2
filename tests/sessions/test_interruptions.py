"""A stall of the link changes neither the origin nor the heading reference."""

import json
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from hoverpilot.cli.main import main
from hoverpilot.coach.options import LESSONS
from hoverpilot.coach.safety_monitor import HAZARD_NAMES
from hoverpilot.coach.shared_control import SharedControl
from hoverpilot.envs.core import BuiltinCore
from hoverpilot.envs.live import LiveCore
from hoverpilot.flight.log import read_flight_log
from hoverpilot.flight.rotations import compute_hover_attitude
from hoverpilot.flight.state import STEP_S, State
from hoverpilot.pilot.universal import shipped
from hoverpilot.sim.conditions import scenario
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import Feature, Termination
from hoverpilot.task.tracker import compute_logged_features

STALL_S = 0.3


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def schedule_stall(clock):
    """Stall a lockstep server once, when `condition(state)` first holds, while physics goes on.

    `disturb(state)` may change the true state in each frame of the stall.
    """

    def schedule(server, condition, disturb=lambda state: None):
        session = server.session
        handle_request = session.handle_request

        def handle_request_with_stall(request):
            if condition(session.simulation.plant.state[:, 0]):
                session.handle_request = handle_request
                for _ in range(round(STALL_S / STEP_S)):
                    disturb(session.simulation.plant.state[:, 0])
                    session.step_frame(STEP_S)
                clock.sleep(STALL_S)
            return handle_request(request)

        session.handle_request = handle_request_with_stall

    return schedule


def compute_heading_deg(state):
    """Return the belly's heading of an upright aircraft, from 0 to 360."""
    w, x, y, z = state[State.qw : State.qz + 1]
    return np.degrees(2 * np.arctan2(z - x, w + y)) % 360


def run_command(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def accelerate_upward(state):
    """Gain enough speed during the stall for the autopilot to start an upset recovery."""
    state[State.velocity_down] -= 0.33


@pytest.mark.parametrize(
    "disturb", [lambda state: None, accelerate_upward], ids=["calm", "recovery"]
)
def test_routine_restarts_from_its_original_position_and_heading(
    start_server, schedule_stall, capsys, disturb
):
    server = start_server(lockstep=True, control_mode="all", heading_deg=0)
    Path("routine.toml").write_text(
        "[[step]]\nduration_s = 5\nforward_m = 1.5\nroll_deg = -60\n[[step]]\nduration_s = 1\n",
        encoding="utf-8",
    )
    schedule_stall(server, lambda state: state[State.north] > 1.2, disturb)
    summary = run_command(capsys, "fly", "--port", server.port, "--routine", "routine.toml")
    state = server.state[:, 0]
    assert (summary["interruptions"], summary["crashes"]) == (1, 0)
    assert summary["routine"]["completed"]
    assert state[[State.north, State.east, State.height]] == pytest.approx([1.5, 0, 2], abs=0.15)
    assert compute_heading_deg(state) == pytest.approx(60, abs=5)


def test_hover_after_takeoff_keeps_its_setpoint(start_server, schedule_stall, capsys):
    server = start_server("hangar", lockstep=True, field="open")
    simulation = server.session.simulation
    stall_time_s = simulation.time_s + 7
    schedule_stall(server, lambda state: simulation.time_s > stall_time_s)
    summary = run_command(capsys, "fly", "--port", server.port, "--duration-s", 9)
    log = read_flight_log(Path(summary["folder"]))
    (interrupted_row,) = np.flatnonzero(log.state[State.event])
    assert log.state[State.down, -1] < -1.5  # the origin is still on the runway
    np.testing.assert_array_equal(log.setpoint[:, -1], log.setpoint[:, interrupted_row - 1])


def test_belly_in_lesson_stays_belly_in(start_server, schedule_stall, capsys):
    server = start_server(lockstep=True, control_mode="all", heading_deg=0)
    schedule_stall(server, lambda state: abs(compute_heading_deg(state) - 180) < 10)
    lesson = ("--lesson", "belly-in", "--assist", 1, "--duration-s", 20)
    debrief = run_command(capsys, "coach", "--port", server.port, *lesson)
    log = read_flight_log(Path(debrief["folder"]))
    (interrupted_row,) = np.flatnonzero(log.state[State.event])
    headings_deg = compute_heading_deg(log.state[:, interrupted_row:])
    assert len(headings_deg) > 200 and abs(headings_deg - 180).max() < 25


def test_coach_rescues_inside_the_boundary_after_a_stall(start_server, schedule_stall, capsys):
    server = start_server(lockstep=True, control_mode="all", heading_deg=0)
    session = server.session
    step_frame = session.step_frame

    def step_frame_with_drifting_student(dt):
        """Set the transmitter's elevator to fly north at 0.7 m/s."""
        state = session.simulation.plant.state[:, 0]
        tilt = 1 - 2 * (state[State.qy] ** 2 + state[State.qz] ** 2)
        error = 4 * tilt - 2 * state[State.q] + 0.5 * (state[State.velocity_north] - 0.9)
        transmitter = (0.5, float(0.5 - 0.5 * np.clip(error, -1, 1)), 0.5, 0.5)
        options = session.simulation.options
        session.simulation.options = options.model_copy(update={"transmitter": transmitter})
        step_frame(dt)

    session.step_frame = step_frame_with_drifting_student
    schedule_stall(server, lambda state: state[State.north] > 3)
    lesson = ("--you", "elevator", "--assist", 0, "--duration-s", 32)
    debrief = run_command(capsys, "coach", "--port", server.port, *lesson)
    assert server.summary()["crashes"] == 0
    assert [rescue["danger"] for rescue in debrief["rescues"]] == ["straying"]


def test_coach_measures_its_margin_from_the_trainer_center():
    task = TaskOptions(control_mode="all")
    core = BuiltinCore(task, scenario("calm"), 1, seed=0)
    core.plant.trainer_center = (-2.4, 1.8)
    centered_controls = np.zeros((4, 1), np.float32)
    loop = shipped(task).pilot(core)
    shared_control = SharedControl(loop, lambda: centered_controls, [LESSONS["all"]], 1.0)
    loop.add_callbacks(shared_control)
    loop.reset()
    for _ in range(40):
        loop.step()
    hazard_level = shared_control.safety_monitor.hazard_levels[HAZARD_NAMES.index("straying"), 0]
    assert hazard_level == pytest.approx(3.0 / 4.5, abs=0.1)


@pytest.mark.parametrize("reset_works", [True, False])
def test_gymnasium_reset_after_a_stall_keeps_origin_and_heading(
    start_server, schedule_stall, reset_works
):
    server = start_server(lockstep=True, control_mode="all", heading_deg=0, reset_works=reset_works)
    settings = {"host": "127.0.0.1", "port": server.port, "control_mode": "all"}
    action = np.float32([0.3, 0.04, 0.3, 0.0])
    with closing(
        gymnasium.make("HoverPilot/RealFlightHover-v0", info="features", **settings)
    ) as environment:
        environment.reset()
        environment.unwrapped.set_command(up=0.25)
        schedule_stall(server, lambda state: 20 < compute_heading_deg(state) < 180)
        while not any(environment.step(action)[2:4]):
            pass
        features = environment.reset()[1]["features"]
        state = server.state[:, 0]
    assert server.summary()["repositions"] == 0
    assert features["roll_error_deg"] == pytest.approx(-compute_heading_deg(state), abs=0.5)
    assert abs(features["roll_error_deg"]) > 20
    assert features["forward_m"] == pytest.approx(state[State.north], abs=2e-3)
    assert features["altitude_error_m"] == pytest.approx(state[State.height] - 2.25, abs=2e-3)


def test_log_reproduces_the_features_of_a_resumed_flight(start_server, schedule_stall):
    """`play` and `train` fly this core, and `report` recomputes its features from the log."""
    server = start_server(lockstep=True, control_mode="all", heading_deg=0)
    task = TaskOptions(control_mode="all")
    action = np.float32([[0.3, 0.04, 0.3, 0.0]])
    with closing(LiveCore(task, server.link(), Path("flight.csv"))) as core:
        core.reset()
        schedule_stall(server, lambda state: 20 < compute_heading_deg(state) < 180)
        while not (termination := core.step(action).termination[0]):
            pass
        core.reset()
        core.step(action)
    log = read_flight_log(Path("flight.csv"))
    rows = slice(Feature.lean_long_deg, Feature.failed)
    assert termination == Termination.interrupted and len(log.get_flight_slices()) == 1
    assert compute_logged_features(log)[rows, -1] == pytest.approx(
        core.features.table[rows, 0], abs=1e-3
    )


def test_teleport_during_a_stall_sets_a_new_origin_and_heading(start_server, schedule_stall):
    server = start_server(lockstep=True, control_mode="all", heading_deg=0)
    action = np.float32([[0.78, 0.04, 0.3, 0.0]])

    def teleport(state):
        state[State.north] = 2.0
        state[State.qw : State.qz + 1] = compute_hover_attitude(np.pi / 2)

    task = TaskOptions(control_mode="all")
    with closing(LiveCore(task, server.link(), anywhere=True)) as core:
        core.reset()
        schedule_stall(server, lambda state: True, teleport)
        assert core.step(action).termination[0] == Termination.interrupted
        core.reset()
        assert not core.plant.origin_preserved and not core.resumed
        assert core.features.table[[Feature.distance_m, Feature.roll_error_deg], 0] == (
            pytest.approx([0, 0], abs=1e-3)
        )
        assert core.plant.trainer_center == pytest.approx((0, 0), abs=0.02)
