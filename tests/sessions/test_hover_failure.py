"""`fly` names the cause of a flight that reaches no hover."""

import numpy as np
import pytest

from hoverpilot.cli.main import main
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import State
from hoverpilot.sessions.hover_failure import HoverFailureAnalyzer
from hoverpilot.sim.options import SimOptions
from hoverpilot.sim.plant import SimPlant


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def get_diagnosis(clock, capsys, monkeypatch):
    """Fly on a server until the message that no hover is reached, and return that message."""

    def fly_until_diagnosis(server):
        messages = []

        def record_message(session, text, fault=False):
            if "does not reach a hover" in text:
                messages.append(text)
                session.is_finished = True

        monkeypatch.setattr(
            "hoverpilot.sessions.flight_session.FlightSession.log_message", record_message
        )
        assert main(["fly", "--port", str(server.port), "--duration-s", "30"]) == 0
        (message,) = messages
        assert "--channel-order" not in message
        return message

    return fly_until_diagnosis


def limit_throttle(server, max_throttle_control):
    simulation = server.session.simulation
    apply_controls = simulation.apply_client_controls

    def apply_limited_controls(controls):
        aileron, elevator, throttle, rudder = controls
        apply_controls([aileron, elevator, min(throttle, max_throttle_control), rudder])

    simulation.apply_client_controls = apply_limited_controls


def test_long_link_delay_is_named(start_server, get_diagnosis):
    server = start_server(control_mode="all", frame_rate_hz=60, late_share=1, late_s=0.2)
    assert "link's delay of 200 ms is too long" in get_diagnosis(server)


def test_stopped_engine_is_named(start_server, get_diagnosis):
    server = start_server(lockstep=True, control_mode="all")
    limit_throttle(server, -1.0)
    assert "engine gives no thrust" in get_diagnosis(server)


@pytest.mark.parametrize(
    ("max_throttle_control", "expected"),
    [(-1.0, "did not move at 100% throttle; start its engine"), (-0.6, "but stayed below 1 m")],
)
def test_failed_takeoff_is_named(
    start_server, get_diagnosis, monkeypatch, max_throttle_control, expected
):
    monkeypatch.setattr("hoverpilot.sessions.flight_sequencer.HOVER_TIMEOUT_S", 4.0)
    server = start_server("hangar", lockstep=True, field="open")
    limit_throttle(server, max_throttle_control)
    message = get_diagnosis(server)
    assert "take-off failed" in message and expected in message


@pytest.mark.parametrize(
    ("spreads", "expected"),
    [({"servo_lag_s": 0.4}, "servos are too slow"), ({"delay_s": 0.1}, "act after a delay")],
)
def test_slow_response_is_named(start_server, get_diagnosis, monkeypatch, spreads, expected):
    monkeypatch.setattr(
        "hoverpilot.sessions.flight_sequencer.HOVER_TIMEOUT_S", 1.9
    )  # before it has settled
    assert expected in get_diagnosis(
        start_server(lockstep=True, control_mode="all", spreads=spreads)
    )


def test_fault_free_airplane_gets_no_specific_cause(start_server, get_diagnosis, monkeypatch):
    monkeypatch.setattr("hoverpilot.sessions.flight_sequencer.HOVER_TIMEOUT_S", 1.9)
    assert "cannot hold this airplane" in get_diagnosis(
        start_server(lockstep=True, control_mode="all")
    )


def test_channel_order_is_suggested_on_evidence_of_a_swap():
    plant = SimPlant(1, SimOptions().build_scenario("calm"), seed=0)
    plant.reset(np.ones(1, bool))
    analyzer = HoverFailureAnalyzer()
    rng = np.random.default_rng(0)
    trim = np.float32([[0.7], [0.0], [0.3], [0.0]])
    for _ in range(20):
        controls = trim + rng.uniform(-0.3, 0.3, (4, 1)).astype(np.float32)
        for _ in range(5):
            plant.step(controls[[0, 3, 2, 1]])
            analyzer.record_step(plant.state, controls)
    assert plant.state[State.height, 0] > 1
    assert "rudder stick; give --channel-order" in analyzer.diagnose(CHANNELS, 0.0)
