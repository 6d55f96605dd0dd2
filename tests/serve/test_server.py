import json
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from lxml import etree

from hoverpilot.cli.main import main
from hoverpilot.flight.state import State, create_empty_state
from hoverpilot.rflink import codec, errors
from hoverpilot.rflink.client import Client
from hoverpilot.rflink.plant import LivePlant
from hoverpilot.serve import responses
from hoverpilot.sim.conditions import START_AT_REST, scenario
from hoverpilot.sim.plant import SimPlant
from tests.rflink.helpers import RESET_MASK, create_controls, fly_steps

PITCH_DOWN_CHANNELS = (0.89, 0.7, 0.65, 0.5, *[0.0] * 8)


def connect_and_inject(server):
    client = Client("127.0.0.1", server.port)
    client.inject()
    return client


def assert_same_trajectory(link_plant, direct_plant, step_count=100):
    """Apply the same random controls to both plants, and compare their states at each step."""
    rng = np.random.default_rng(0)
    control_bias = rng.uniform(-0.3, 0.3, (4, 1)) * [[1], [1], [0], [1]]
    quaternion_rows = slice(State.qw, State.qz + 1)
    non_position_rows = slice(State.height, State.resolution)
    for _ in range(step_count):
        controls = create_controls() + control_bias + rng.uniform(-0.1, 0.2, (4, 1))
        controls = controls.astype(np.float32).clip(-1, 1)
        link_plant.step(controls)
        direct_plant.step(controls)
        actual = link_plant.state[:, 0].copy()
        expected = direct_plant.state[:, 0]
        actual[quaternion_rows] *= np.sign(actual[quaternion_rows] @ expected[quaternion_rows])
        np.testing.assert_allclose(actual[:3], expected[:3], atol=actual[State.resolution] + 1e-6)
        np.testing.assert_allclose(
            actual[non_position_rows], expected[non_position_rows], rtol=1e-6, atol=1e-6
        )
    assert abs(direct_plant.state[State.velocity_north : State.velocity_down]).max() > 0.1


def record_states(server, clock, duration_s):
    """Return the true state at intervals of 0.1 s, one column each."""
    states = []
    for _ in range(round(10 * duration_s)):
        clock.sleep(0.1)
        states.append(server.state)
    return np.hstack(states)


@pytest.mark.parametrize(
    ("heading_deg", "north_m", "east_m", "tilt_deg", "odd_replies"),
    [
        (0, 0, 0, 0, False),
        (180, 1400, -300, 0.05, True),
        (-77, -9000, 46_000, -0.05, False),
        (133, 20, 5, 0.4, True),
    ],
)
def test_trajectory_over_the_link_matches_the_simulator(
    start_server, heading_deg, north_m, east_m, tilt_deg, odd_replies
):
    server = start_server(
        lockstep=True,
        control_mode="all",
        heading_deg=heading_deg,
        origin_north_m=north_m,
        origin_east_m=east_m,
        ground_altitude_m=east_m / 50,
        odd_replies=odd_replies,
    )
    server.displace(lean_deg=tilt_deg)
    direct_plant = SimPlant(1, scenario("calm"))
    direct_plant.restore_snapshot(server.session.simulation.plant.simulator.get_snapshot())
    with LivePlant(server.link()) as link_plant:
        link_plant.reset(RESET_MASK)
        assert_same_trajectory(link_plant, direct_plant)


def test_seed_reproduces_the_simulators_aircraft_and_weather_with_a_custom_channel_map(
    start_server,
):
    gusty_scenario = tuple(
        replace(conditions, start=START_AT_REST) for conditions in scenario("gusty")
    )
    channel_map = {
        "channel_order": ("throttle", "rudder", "aileron", "elevator"),
        "reversed_channels": ("elevator", "throttle"),
    }
    server = start_server("gusty", lockstep=True, control_mode="all", seed=5, **channel_map)
    with LivePlant(server.link(**channel_map)) as link_plant:
        link_plant.reset(RESET_MASK)
        assert_same_trajectory(link_plant, SimPlant(1, gusty_scenario, seed=5), 60)


@pytest.mark.parametrize(("overrides", "expected_sign"), [({}, 1), ({"reversed_channels": ()}, -1)])
def test_airframe_channel_map_applies_unless_overridden(
    start_server, tmp_path, overrides, expected_sign
):
    path = tmp_path / "twin.toml"
    path.write_text('[channels]\nreversed_channels = ["elevator"]\n', encoding="utf-8")
    client = connect_and_inject(start_server(lockstep=True, airframe=path, **overrides))
    for _ in range(10):
        response = client.exchange(PITCH_DOWN_CHANNELS)
    assert expected_sign * response.pitch_rate_dps > 1


def test_out_of_sequence_actions_return_soap_faults(start_server):
    client = Client("127.0.0.1", start_server().port)
    inject_request = codec.encode_command_request(codec.INJECT, "x")
    with pytest.raises(errors.NotInjectedError):
        client.exchange(PITCH_DOWN_CHANNELS)
    assert not client.restore()
    client.inject()
    with pytest.raises(errors.AlreadyInjectedError):
        codec.extract_reply_body(client.transport.call(inject_request, 30))
    assert client.restore()


def test_responses_have_the_structure_of_realflight_captures(
    start_server, realflight_capture_directory
):
    def list_elements(body):
        return [(element.tag, dict(element.attrib)) for element in etree.fromstring(body).iter()]

    def read_capture(name):
        return (realflight_capture_directory / "captures" / f"{name}.xml").read_bytes()

    body = responses.encode_state_body(
        start_server().session.simulation, (1, 0, 0, 0), (0.5,) * 12, True, False
    )
    assert list_elements(body) == list_elements(read_capture("exchange-200-evolution-waiting"))
    assert responses.encode_acknowledgement(codec.INJECT).endswith(read_capture("inject-200"))
    assert responses.encode_fault(errors.NotInjectedError).endswith(
        read_capture("exchange-500-not-injected")
    )


def test_server_survives_a_malformed_request_and_closes_each_connection(start_server, monkeypatch):
    monkeypatch.setattr("hoverpilot.serve.listener.REQUEST_TIMEOUT_S", 0.2)
    server = start_server()
    malformed_request = b"POST / HTTP/1.1\r\ncontent-length: 1\r\n\r\n?"
    keep_alive_request = codec.encode_command_request(codec.RESET, "x").replace(
        b"close", b"keep-alive"
    )
    for request, expected_status in ((malformed_request, 500), (keep_alive_request, 200)):
        with socket.create_connection(("127.0.0.1", server.port), 30) as connection:
            connection.sendall(request)
            with connection.makefile("rb") as stream:
                assert stream.read().startswith(b"HTTP/1.1 %d" % expected_status)


def test_fields_are_float32_and_frame_durations_vary(start_server, clock):
    client = connect_and_inject(start_server(frame_rate_hz=60))
    responses = []
    for _ in range(100):
        clock.sleep(0.002)
        responses.append(client.exchange(PITCH_DOWN_CHANNELS))
    frame_durations_s = np.diff(np.unique([response.time_s for response in responses]))
    assert 9 <= len(frame_durations_s) <= 14
    assert frame_durations_s.std() > 0.001
    numeric_fields = responses[-1][1 : len(codec.NUMBER_TAGS)]
    assert all(float(np.float32(value)) == value for value in numeric_fields)


def test_uncontrolled_aircraft_is_reset_repeatedly_with_the_same_parameters(start_server, clock):
    server = start_server("varied", seed=1)
    simulator = server.session.simulation.plant.simulator
    initial_parameters = simulator.privileged_state[7:].copy()
    north, east = record_states(server, clock, 25)[:2]
    assert np.hypot(north, east).max() > 6
    assert server.summary()["repositions"] >= 2
    assert server.summary()["crashes"] == 0  # no client was in control
    np.testing.assert_array_equal(simulator.privileged_state[7:], initial_parameters)


@pytest.mark.parametrize("control_mode", ["throttle", "aileron-throttle"])
def test_aircraft_rests_on_the_floor_with_the_throttle_closed(start_server, clock, control_mode):
    server = start_server(control_mode=control_mode)
    assert record_states(server, clock, 5)[State.height, 10:] == pytest.approx(1.31)
    server.change(transmitter=(0.5, 0.5, 0.9))
    assert record_states(server, clock, 2)[State.height, -1] > 3
    assert server.summary()["repositions"] == 0


def test_rudder_mode_has_no_boundary_reset(start_server, clock):
    server = start_server(control_mode="rudder", transmitter=(0.5, 0.5, 0, 0.55))
    assert abs(record_states(server, clock, 10)[:2]).max() > 10
    assert server.summary()["repositions"] == 0


def test_responses_report_the_transmitter_while_the_client_is_in_control(start_server):
    channel_order = ("throttle", "aileron", "elevator", "rudder")
    server = start_server(lockstep=True, odd_replies=True, channel_order=channel_order)
    link_options = server.link(channel_order=channel_order, reversed_channels=("rudder",))
    with LivePlant(link_options) as plant:
        assert plant.transmitter_controls is None
        plant.reset(RESET_MASK)
        assert plant.transmitter_controls == [0, 0, -1, 0]
        server.change(transmitter=(1.0, 0.25, 0.5, 0.75))
        plant.step(create_controls())
        assert plant.transmitter_controls == [-0.5, 0, 1, -0.5]
    assert server.state[State.p, 0] == pytest.approx(0, abs=1e-3)


def test_open_field_starts_on_wheels_and_has_no_boundary(start_server):
    takeoff_controls = np.float32([[0.05], [-0.5], [1], [0]])
    dive_controls = np.float32([[0], [0.2], [0], [0]])
    server = start_server(lockstep=True, field="open", airframe="foamy", heading_deg=0)
    with LivePlant(server.link(), anywhere=True) as plant:
        plant.reset(RESET_MASK)
        assert plant.state[State.height, 0] == pytest.approx(0.2)
        states = fly_steps(plant, 150, lambda state: takeoff_controls)
        assert not states[:, State.event].any()
        assert states[5, State.height] < 0.21
        assert states[:, State.north].max() > 7
        assert states[:, State.height].max() > 1
        assert fly_steps(plant, 500, lambda state: dive_controls)[-1, State.event]
        plant.reset(RESET_MASK)
    assert server.summary()["crashes"] == 1
    assert server.summary()["north_m"] == 0


def test_client_can_start_from_any_attitude(start_server):
    server = start_server("hangar-catch", lockstep=True)
    with LivePlant(server.link(), anywhere=True) as plant:
        plant.reset(RESET_MASK)
        assert plant.state[State.height, 0] == 30
        assert abs(plant.state[State.p, 0]) > 0
    assert server.summary()["exchanges"] == 1


class VerticalPlant:
    """Climbs at the value of the throttle control, in m/s."""

    is_continuous = False
    privileged_names = ()
    privileged_state = np.zeros((0, 1))

    def __init__(self):
        self.state = create_empty_state(1)
        self.reset(RESET_MASK)

    def step(self, controls, dt=0.02):
        climb_rate_mps = controls[2]
        self.state[State.velocity_down] = -climb_rate_mps
        self.state[State.down] -= dt * climb_rate_mps
        self.state[State.height] += dt * climb_rate_mps

    def reset(self, mask):
        self.state[:] = 0
        self.state[State.height] = 2
        self.state[[State.qw, State.qy]] = 0.5**0.5


def test_custom_plant_can_be_served(start_server):
    with LivePlant(start_server(lockstep=True, plant=VerticalPlant()).link()) as plant:
        plant.reset(RESET_MASK)
        assert fly_steps(plant, 50)[-1, State.down] == pytest.approx(-0.3, abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "expected_hint"),
    [
        ("--field open --control-mode rudder", "remove --control-mode"),
        ("--throws 0.5", "add --jsbsim"),
        ("--jsbsim a.xml --airframe foamy", "remove them"),
    ],
)
def test_inapplicable_flags_are_rejected(capsys, flags, expected_hint):
    assert main(["serve", "--port", "0", *flags.split()]) == 1
    assert expected_hint in capsys.readouterr().err


def test_hold_freezes_the_aircraft_and_summary_reports_the_maximum_interval(start_server, clock):
    server = start_server(hold_s=1)
    client = connect_and_inject(server)
    client.reset_aircraft()
    is_pitching = []
    for interval_s in (0.9, 0.3, 0):
        is_pitching.append(client.exchange(PITCH_DOWN_CHANNELS).pitch_rate_dps < 0)
        clock.sleep(interval_s)
    assert is_pitching == [False, False, True]
    assert server.summary()["longest_gap_ms"] == 900


def test_port_in_use_error_names_the_flag(start_server, capsys):
    assert main(["serve", "--port", str(start_server().port)]) == 1
    assert "--port" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="terminate() cannot be handled on Windows")
def test_command_prints_its_address_runs_in_real_time_and_prints_a_summary():
    command = [sys.executable, "-m", "hoverpilot", "serve", "--port", "0", "--speed", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            client = Client("127.0.0.1", int(process.stdout.readline().rpartition(b":")[2]))
            client.inject()
            times_s = {client.exchange(PITCH_DOWN_CHANNELS).time_s for _ in range(100)}
        finally:
            process.terminate()
        summary = json.loads(process.stdout.read())
    assert process.returncode == 0
    assert summary["exchanges"] == 100
    assert len(times_s) > 1
