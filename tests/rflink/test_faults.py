"""The plant's handling of each link fault, injected by the server."""

import subprocess
import sys
from typing import get_args

import numpy as np
import pytest

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import Event, State
from hoverpilot.rflink.client import Client
from hoverpilot.rflink.plant import LivePlant
from hoverpilot.serve.options import MalformedResponseKind
from hoverpilot.sim.airframe import Airframe
from hoverpilot.sim.conditions import Conditions
from tests.rflink.helpers import RESET_MASK, create_controls, fly_steps, get_event


def assert_flight_continues(server, plant, step_count=40):
    states = fly_steps(plant, step_count)
    assert not states[:, State.event].any()
    assert (states[:, State.dt] > 0).all()
    assert states[-1, State.north] != 0
    assert plant.state[State.q] == pytest.approx(server.state[State.q], abs=1e-3)


def assert_interrupted(server, plant, origin_preserved=False):
    before = plant.state.copy()
    previous_origin_m = server.state[State.north, 0] - before[State.north, 0]
    plant.step(create_controls())
    assert (get_event(plant), plant.state[State.dt, 0]) == (Event.interrupted, 0)
    np.testing.assert_array_equal(plant.state[: State.dt], before[: State.dt])
    plant.reset(RESET_MASK)
    assert plant.origin_preserved == origin_preserved
    origin_m = previous_origin_m if origin_preserved else server.state[State.north, 0]
    assert_flight_continues(server, plant)
    assert plant.state[State.north] == pytest.approx(server.state[State.north] - origin_m, abs=1e-3)


@pytest.mark.parametrize(
    "fault",
    [
        {"cut_share": 0.02},
        {"cut_share": 0.3},
        {"split_share": 1.0},
        {"late_share": 0.1, "late_s": 0.01},
        {"odd_replies": True},
    ],
    ids=str,
)
def test_recoverable_reply_faults_log_nothing(start_flight, messages, fault):
    server, plant = start_flight(**fault)
    assert_flight_continues(server, plant, 80)
    assert (plant.take_statistics()["retries"] > 0) == ("cut_share" in fault)
    plant.close()
    assert (messages, server.summary()["injections"], server.injected) == ([], 1, False)


@pytest.mark.parametrize("response_kind", get_args(MalformedResponseKind))
def test_malformed_replies_are_retried_until_timeout(start_flight, response_kind):
    server, plant = start_flight({"max_wait_s": 0.5}, garbage=response_kind)
    server.change(garbage_share=0.1)
    assert_flight_continues(server, plant, 20)
    assert plant.take_statistics()["retries"] > 0
    server.change(garbage_share=1.0)
    before = plant.state.copy()
    with pytest.raises(HoverpilotError, match=r"Gave up after 0\.5 s.*(reply|refused)"):
        plant.step(create_controls())
    np.testing.assert_array_equal(plant.state, before)


@pytest.mark.parametrize("duration_s", [1, 30])
def test_outage_interrupts_flight(start_flight, messages, duration_s):
    server, plant = start_flight()
    fly_steps(plant, 30)
    server.outage(duration_s)
    assert_interrupted(server, plant, origin_preserved=duration_s == 1)
    assert [message[:13] for message in messages] == ["Lost the link", "The link is b"]
    assert plant.take_statistics()["reconnections"] == 1


def test_stall_interrupts_flight_with_reason(start_flight):
    _, plant = start_flight(stall_s=0.4, stall_every_s=1)
    assert 45 < len(fly_steps(plant, 100)) < 55
    assert (get_event(plant), plant.interruption_reason) == (
        Event.interrupted,
        "the link stalled for 0.4 s",
    )


def test_outage_timeout_raises_and_suggests_restore(start_flight, messages):
    server, plant = start_flight({"max_wait_s": 2})
    server.outage(1000)
    with pytest.raises(HoverpilotError, match="Gave up after 2 s"):
        plant.step(create_controls())
    plant.close()
    assert "hoverpilot-ppo restore" in messages[-1]


def test_server_restart_interrupts_flight(start_flight):
    server, plant = start_flight()
    fly_steps(plant, 30)
    server.restart()
    assert_interrupted(server, plant)
    assert plant.time_s < 10


def test_stale_controller_is_replaced(start_server, clock):
    server = start_server(lockstep=True, heading_deg=0)
    Client("127.0.0.1", server.port).inject()
    with LivePlant(server.link()) as plant:
        plant.reset(RESET_MASK)
        assert_flight_continues(server, plant)
    assert not server.injected


@pytest.mark.parametrize("silently", [False, True])
def test_lost_injection_is_reinjected_with_rate_limit(start_flight, clock, messages, silently):
    server, plant = start_flight()
    fly_steps(plant, 20)
    server.drop_injection(silently)
    assert_flight_continues(server, plant, 20)
    assert server.summary()["injections"] == 2 and "Another program took" in messages[0]
    server.drop_injection(silently)
    fly_steps(plant, 50)
    assert (get_event(plant), server.summary()["injections"]) == (Event.interrupted, 3)
    assert clock.now >= 1.4 and plant.interruption_reason.startswith("control was lost for 0.6")


def test_always_false_controller_flag_does_not_end_flight(start_flight, messages):
    server, plant = start_flight(controller_flag=False)
    assert_flight_continues(server, plant, 150)
    assert (server.summary()["injections"], messages) == (1, [])
    server.press_space_bar()
    server.drop_injection(silently=True)  # the flag cannot signal this loss
    assert_interrupted(server, plant)
    assert server.session.simulation.is_client_controlled


def test_repeated_injection_loss_raises_conflict(start_flight, messages):
    server, plant = start_flight()
    other_client = Client("127.0.0.1", server.port)
    with pytest.raises(HoverpilotError, match=r"another program keeps taking control\. Close"):
        for _ in range(3):
            fly_steps(plant, 60)
            other_client.restore()
            plant.step(create_controls())
    assert not any("link" in message for message in messages)


def test_second_client_does_not_interrupt_first(start_flight, clock, monkeypatch):
    server, first = start_flight()
    sleep = clock.sleep

    def fly_first_client_during_sleep(duration_s):
        monkeypatch.setattr(clock, "sleep", sleep)
        fly_steps(first, round(duration_s / 0.02))

    monkeypatch.setattr(clock, "sleep", fly_first_client_during_sleep)
    with pytest.raises(HoverpilotError, match="another program is flying the aircraft"):
        LivePlant(server.link()).reset(RESET_MASK)
    assert_flight_continues(server, first)


def test_injection_loss_at_each_reset_is_recovered(start_flight, messages):
    server, plant = start_flight(injection_lost_at_reset=True)
    for _ in range(2):
        fly_steps(plant, 60, lambda state: create_controls(0.4))
        plant.reset(RESET_MASK)
        assert_flight_continues(server, plant, 20)
    assert (server.summary()["injections"], messages) == (3, [])


def test_pause_delays_step_without_event(start_flight, messages, clock):
    def unpause(message):
        messages.append(message)
        server.pause(False)

    server, plant = start_flight(log_message=unpause)
    server.pause()
    plant.step(create_controls())
    assert get_event(plant) == Event.none and 0.015 < plant.state[State.dt, 0] < 0.04
    assert clock.now > 1 and server.summary()["exchanges"] < 150
    assert "in Background" in messages[0] and "in Menu" in messages[0] and len(messages) == 2


def test_pause_timeout_raises(start_flight):
    server, plant = start_flight({"max_wait_s": 0.5})
    server.pause()
    with pytest.raises(HoverpilotError, match=r"paused for 0\.5 s.*in Background.*in Menu"):
        plant.step(create_controls())


@pytest.mark.parametrize(("without_flag", "offset_m"), [(True, 0.2), (False, 0.0)])
@pytest.mark.parametrize("frame_rate_hz", [40, 400])
def test_user_reset_is_interruption_not_crash(start_flight, without_flag, offset_m, frame_rate_hz):
    server, plant = start_flight(frame_rate_hz=frame_rate_hz)
    while abs(plant.state[State.north, 0]) < offset_m:
        fly_steps(plant, 1)
    server.press_space_bar(without_flag)
    assert_interrupted(server, plant)
    assert server.summary()["repositions"] == 1  # the plant requested no further reset


@pytest.mark.parametrize(
    ("mode", "flags", "row", "low", "high"),
    [
        ("elevator-throttle", True, State.height, 0, 0.3),
        ("elevator-throttle", False, State.height, 0, 0.3),
        ("elevator", False, State.north, 6, 12),
    ],
)
def test_crash_is_detected_with_or_without_flags(start_flight, mode, flags, row, low, high):
    server, plant = start_flight(control_mode=mode, flags=flags)
    states = fly_steps(plant, 500, lambda state: np.array([[0], [0.3], [-1], [0]], np.float32))
    assert get_event(plant) == Event.crashed and low < states[-1, row] < high
    plant.reset(RESET_MASK)
    assert plant.state[State.height, 0] == pytest.approx(2, abs=0.01)
    assert (server.summary()["crashes"], server.summary()["repositions"]) == (1, 1)


@pytest.mark.parametrize("frame_rate_hz", [40, 200])
def test_aggressive_flight_far_from_origin_is_not_detected_as_reset(start_flight, frame_rate_hz):
    airframe = Airframe(aileron_power_dps2=900, elevator_power_dps2=600, rudder_power_dps2=600)
    server, plant = start_flight(
        scenario=(Conditions(airframe, wind_mps=2, gust_mps=1),),
        control_mode="all",
        flags=False,
        frame_rate_hz=frame_rate_hz,
        origin_east_m=46_000,
    )
    rng = np.random.default_rng(0)
    for crashes in (1, 2):
        while not get_event(plant):
            controls = rng.uniform([-1, -1, 0, -1], 1).astype(np.float32)
            fly_steps(plant, 15, lambda state, controls=controls: controls)
        assert (get_event(plant), server.summary()["repositions"]) == (Event.crashed, crashes)
        plant.reset(RESET_MASK)


UNCLOSED_PLANT_SCRIPT = """
import sys, numpy
from hoverpilot.rflink.options import LinkOptions
from hoverpilot.rflink.plant import LivePlant
plant = LivePlant(LinkOptions(host="127.0.0.1", port=sys.argv[1]))
plant.reset(numpy.ones(1, bool))
print(sorted({"torch", "numba"} & set(sys.modules)), flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("terminated", [False, True])
def test_control_is_released_at_exit_without_close(start_server, terminated):
    if terminated and sys.platform == "win32":
        pytest.skip("terminating is killing outright on Windows")
    server = start_server(lockstep=True)
    command = [sys.executable, "-c", UNCLOSED_PLANT_SCRIPT, str(server.port)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        assert process.stdout.readline().strip() == b"[]" and server.injected
        if terminated:
            process.terminate()
        process.communicate(timeout=60)
    assert not server.injected
