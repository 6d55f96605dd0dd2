import numpy as np
import pytest

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import STEP_S, Event, State
from hoverpilot.identification.kinematics import compute_tilt_deg
from hoverpilot.identification.safety_controller import SafetyController
from hoverpilot.rflink.options import LinkOptions
from hoverpilot.rflink.plant import LivePlant
from hoverpilot.sim.airframe import Airframe
from hoverpilot.sim.conditions import Conditions
from hoverpilot.task.options import ModeOptions
from tests.rflink.helpers import (
    RESET_MASK,
    compute_hover_controls,
    create_controls,
    fly_steps,
    get_event,
)


def assert_started_in_hover(server, plant):
    state = plant.state[:, 0]
    assert not state[[State.north, State.east, State.down, State.dt, State.event]].any()
    true_state = server.state[:, 0]
    assert true_state[State.height] >= 1 and abs(true_state[State.velocity_north]) <= 0.6
    assert abs(true_state[State.q]) <= np.radians(10)
    assert abs(1 - 2 * true_state[State.qy] ** 2) <= np.radians(10)


def test_closed_port_error_gives_hint(closed_port, clock):
    plant = LivePlant(LinkOptions(host="127.0.0.1", port=closed_port))
    with pytest.raises(HoverpilotError, match=r"enable RealFlight Link.*--sim builtin"):
        plant.reset(RESET_MASK)
    assert clock.now < 1
    plant.close()


def test_control_is_held_from_first_reset_until_close(start_server):
    server = start_server(lockstep=True)
    with pytest.raises(ZeroDivisionError), LivePlant(server.link()) as plant:
        plant.reset(~RESET_MASK)
        assert not server.injected and plant.privileged_state.shape == (0, 1)
        plant.reset(RESET_MASK)
        assert server.injected
        raise ZeroDivisionError
    assert not server.injected
    plant.close()
    with pytest.raises(HoverpilotError, match="reset before"):
        plant.step(create_controls())


@pytest.mark.parametrize(
    ("frame_rate_hz", "speed"), [(40, 1), (60, 1), (400, 1), (200, 0.25), (200, 20)]
)
def test_steps_follow_physics_time_grid(start_flight, clock, frame_rate_hz, speed):
    _, plant = start_flight(frame_rate_hz=frame_rate_hz, speed=speed, unevenness=0.4)
    start_time_s = plant.time_s
    states = fly_steps(plant, 100)
    dt = states[:, State.dt].astype(float)
    assert len(dt) == 100 and plant.overrun_count == 0
    assert dt.sum() == pytest.approx(plant.time_s - start_time_s, abs=1e-5)
    assert dt.mean() == pytest.approx(max(STEP_S, 1 / frame_rate_hz), rel=0.1)
    grid_indices = np.floor(dt.cumsum() / STEP_S + 1e-4)
    assert (np.diff(grid_indices) >= 1).all()
    statistics = plant.take_statistics()
    assert 1 <= statistics["exchange_rate_hz"] / statistics["step_rate_hz"] < 8
    assert plant.take_statistics()["step_rate_hz"] == 0


def test_late_caller_gets_current_state_and_overrun(start_flight, clock):
    server, plant = start_flight()
    fly_steps(plant, 50)
    clock.sleep(0.8)
    plant.step(create_controls())
    assert plant.state[State.dt, 0] == pytest.approx(0.8, abs=0.01)
    assert plant.state[State.north] == pytest.approx(server.state[State.north], abs=1e-3)
    assert (get_event(plant), plant.overrun_count) == (Event.none, 1)
    assert fly_steps(plant, 5)[:, State.dt].sum() == pytest.approx(0.1, abs=0.01)
    assert plant.take_statistics()["overruns"] == plant.overrun_count == 1


@pytest.mark.parametrize("hold_s", [0, 1])
@pytest.mark.parametrize("reset_works", [True, False])
def test_moving_aircraft_is_reset_or_steered_to_start(start_flight, reset_works, hold_s):
    recorded = []
    safety_controller = SafetyController(ModeOptions())

    def record_and_control(state):
        recorded.append(state[:, 0].copy())
        return safety_controller(state)

    server, plant = start_flight(
        controller=record_and_control, lockstep=True, reset_works=reset_works, hold_s=hold_s
    )
    server.press_space_bar()  # so that the centre is known
    plant.reset(RESET_MASK)
    fly_steps(plant, 40 + 50 * hold_s, lambda state: create_controls(0.3))
    plant.reset(RESET_MASK)
    assert_started_in_hover(server, plant)
    assert server.summary()["repositions"] == 1 + reset_works
    assert (len(recorded) > 50) == (not reset_works)
    assert reset_works or recorded[0][State.dt] == 0 < recorded[0][State.north]
    assert not fly_steps(plant, 80)[:, State.event].any()


def test_aircraft_on_floor_climbs_to_start(start_flight):
    recorded = []

    def record_and_control(state):
        recorded.append(state[State.down, 0])
        return create_controls(0.036) + np.array([[0], [0], [0.02], [0]], np.float32)

    server, plant = start_flight(
        controller=record_and_control, lockstep=True, reset_works=False, control_mode="throttle"
    )
    server.displace(height_m=1.31)
    plant.reset(RESET_MASK)
    assert recorded[0] == pytest.approx(0.69, abs=1e-3) and plant.state[State.height] >= 1.8
    assert_started_in_hover(server, plant)


def test_connecting_to_falling_aircraft_requests_one_reset(start_server, clock):
    server = start_server(control_mode="all")
    clock.sleep(0.6)
    assert server.state[State.velocity_down, 0] > 1
    with LivePlant(server.link(), anywhere=True) as plant:
        plant.reset(RESET_MASK)
        assert plant.state[State.height, 0] > 1.9
        fly_steps(plant, 20, lambda state: -np.ones((4, 1), np.float32))
        plant.reset(RESET_MASK)
    assert server.summary()["repositions"] == 1


@pytest.mark.parametrize("hold_s", [0, 1])
@pytest.mark.parametrize("flags", [True, False])
def test_episode_never_starts_from_crashed_state(start_flight, hold_s, flags):
    server, plant = start_flight(control_mode="all", reset_works=False, hold_s=hold_s, flags=flags)
    while plant.state[State.height, 0] > 0.3:
        plant.step(np.array([[0], [0], [-1], [0]], np.float32))
    plant.reset(RESET_MASK)
    assert_started_in_hover(server, plant)
    assert server.summary()["repositions"] == 1
    assert not fly_steps(plant, 60)[:, State.event].any()


def test_episode_never_starts_outside_boundary(start_flight):
    server, plant = start_flight(lockstep=True, reset_works=False)
    server.press_space_bar()
    plant.reset(RESET_MASK)
    for along_m in np.arange(0, 6.02, 0.03):  # increments below the teleport threshold
        server.displace(along_m)
        plant.step(create_controls())
    server.displace(6.02)
    plant.reset(RESET_MASK)
    assert server.state[State.north, 0] == 0


def test_aircraft_tilted_into_wind_starts_without_crash(start_flight):
    windy_scenario = (Conditions(Airframe(side_drag_per_s=1.0), wind_mps=3),)
    controller = SafetyController(ModeOptions(control_mode="all"))
    server, plant = start_flight(
        scenario=windy_scenario, control_mode="all", controller=controller, reset_works=False
    )
    fly_steps(plant, 400, controller)
    start_time_s = plant.time_s
    plant.reset(RESET_MASK)
    assert compute_tilt_deg(plant.state) > 6 and plant.time_s - start_time_s < 10
    assert server.summary()["repositions"] == 0


@pytest.mark.parametrize("reset_works", [True, False])
@pytest.mark.parametrize("connect_after_s", [1, 3, 4.5, 6])
def test_connecting_during_drift_starts_at_trainer_center(
    start_flight, connect_after_s, reset_works
):
    server, plant = start_flight(connect_after_s=connect_after_s, reset_works=reset_works)
    assert abs(server.state[State.north, 0]) < 0.3 and plant.time_s < 1000 + connect_after_s + 6


def test_origin_is_above_floor_if_aircraft_does_not_climb(start_flight):
    _, plant = start_flight(control_mode="throttle", connect_after_s=2, reset_works=False)
    assert plant.state[[State.height, State.down], 0] == pytest.approx([1.31, 0.69], abs=1e-3)


@pytest.mark.parametrize("frame_rate_hz", [20, 30])
def test_slow_frames_are_not_counted_as_overruns(start_flight, frame_rate_hz):
    _, plant = start_flight(frame_rate_hz=frame_rate_hz, frame_locked=True)
    assert fly_steps(plant, 40)[:, State.dt].mean() == pytest.approx(1 / frame_rate_hz, rel=0.1)
    assert plant.overrun_count == 0


@pytest.mark.parametrize(("late_s", "compute_time_s"), [(0, 0), (0.05, 0), (0.03, 0.01)])
def test_delay_includes_link_and_caller(start_flight, clock, late_s, compute_time_s):
    _, plant = start_flight(late_share=1, late_s=late_s)
    fly_steps(plant, 20, lambda state: clock.sleep(compute_time_s) or compute_hover_controls(state))
    assert plant.delay_s == pytest.approx(late_s + compute_time_s, abs=0.002)


def test_wait_for_hover_times_out_and_sends_idle_controls(start_flight, messages):
    server, plant = start_flight({"max_wait_s": 4}, None, control_mode="aileron", reset_works=False)
    plant.idle_controls = (0.5, 0, -0.5, 0)
    server.displace(lean_deg=50)
    with pytest.raises(HoverpilotError, match=r"in 4 s: its nose is 50\.0 deg.*space bar"):
        plant.reset(RESET_MASK)
    assert server.session.received_channels == [0.75, 0.5, 0.25, 0.5, *[0] * 8]
    assert len(messages) == 1
