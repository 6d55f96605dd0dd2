"""Tests of the JSBSim plant and loader, on variants of `plank.xml` and on JSBSim's own aircraft."""

import re
import select
import socket
from pathlib import Path

import numpy as np
import psutil
import pytest
from lxml import etree

from hoverpilot.cli.main import main
from hoverpilot.control.autopilot import Autopilot
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.rotations import compute_hover_attitude
from hoverpilot.flight.state import Event, State, create_empty_state
from hoverpilot.rflink.plant import LivePlant
from hoverpilot.sim.jsbsim import JsbsimPlant
from tests.rflink.helpers import RESET_MASK, fly_steps

jsbsim = pytest.importorskip("jsbsim")

PLANK_PATH = Path(__file__).with_name("plank.xml")
PLANK_XML = PLANK_PATH.read_text("utf-8")
AEROBAT_PATH = Path(__file__).resolve().parents[3] / "shared/airplanes/aerobat3d/aerobat3d.xml"
AIRCRAFT_PATHS = [
    PLANK_PATH,
    pytest.param(
        AEROBAT_PATH, marks=pytest.mark.skipif(not AEROBAT_PATH.exists(), reason="file is absent")
    ),
]
ENGINE_XML = """<engine file="{motor}"><thruster file="DJI_9450">
  <location unit="M"><x>0</x><y>{y_m}</y><z>0</z></location><sense>{sense}</sense>
</thruster></engine>"""
BODY_RATE_ROWS = slice(State.p, State.r + 1)
ATTITUDE_ROWS = slice(State.qw, State.qz + 1)
VELOCITY_ROWS = slice(State.velocity_north, State.velocity_down + 1)


def create_state(tilt_deg=0.0, height_m=2.0):
    """Return a state at rest, tilted by `compute_tilt_deg` from the hover toward level flight."""
    state = create_empty_state(1)
    state[State.height] = height_m
    state[ATTITUDE_ROWS, 0] = compute_hover_attitude(1.0, np.radians(tilt_deg))
    return state


def apply_constant_sticks(plant, sticks, step_count):
    return fly_steps(plant, step_count, lambda state: np.float32(sticks)[:, None])


def write_aircraft(path, xml):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(xml, encoding="utf-8")
    return path


def append_section(section, xml=PLANK_XML):
    return xml.replace("</fdm_config>", f"{section}</fdm_config>")


def create_propeller_plank(engine_count, motor="DJI_E305"):
    """Return the plank's XML with one motor and propeller, or a counter-rotating pair."""
    mounts = [(0.0, 1)] if engine_count == 1 else [(-0.2, 1), (0.2, -1)]
    engines = "".join(ENGINE_XML.format(motor=motor, y_m=y_m, sense=sense) for y_m, sense in mounts)
    propulsion = f"<propulsion>{engines}</propulsion>"
    return re.sub("<external_reactions>.*</external_reactions>", propulsion, PLANK_XML, flags=re.S)


def copy_stock_aircraft(name, directory):
    """Copy a JSBSim aircraft without its I/O, so that a regression here opens no socket."""
    source_directory = Path(jsbsim.get_default_root_dir(), "aircraft", name)
    path = source_directory.copy_into(directory) / f"{name}.xml"
    root = etree.fromstring(path.read_bytes())
    for element in root.xpath("input | output"):
        root.remove(element)
    path.write_bytes(etree.tostring(root))
    return path


@pytest.mark.parametrize("seed", range(4))
def test_plant_starts_at_any_state_and_integrates_its_velocity(seed):
    start = create_state(tilt_deg=0.01, height_m=32.0)
    if seed > 0:
        start[: State.dt, 0] += np.random.default_rng(seed).normal(size=State.dt)
    start[ATTITUDE_ROWS] /= np.linalg.norm(start[ATTITUDE_ROWS])
    plant = JsbsimPlant(PLANK_PATH, start)
    actual = plant.state.copy()
    actual[ATTITUDE_ROWS] *= np.sign(actual[State.qw] * start[State.qw])
    np.testing.assert_allclose(actual, start, atol=2e-5)
    plant.step(np.zeros((4, 1), np.float32), 0.007)
    mean_velocity = (start + plant.state)[VELOCITY_ROWS] / 2
    np.testing.assert_allclose((plant.state - start)[:3], 0.007 * mean_velocity, atol=2e-4)


@pytest.mark.parametrize("reversed_coefficient", [None, "0.59", "-0.885", "1.475"])
def test_sticks_have_documented_signs_delay_lag_and_throws(tmp_path, reversed_coefficient):
    xml = PLANK_XML
    if reversed_coefficient:
        xml = xml.replace(f">{reversed_coefficient}<", f">{-float(reversed_coefficient)}<")
    path = write_aircraft(tmp_path / "plank.xml", xml)
    plant = JsbsimPlant(path, create_state(), throws=0.5, servo_lag_s=0.05, delay_s=0.04)
    states = apply_constant_sticks(plant, [0.02, 0.02, 0.0, 0.02], 12)
    assert abs(states[:, State.velocity_down]).max() < 0.02  # It starts at the hover throttle.
    rates = states[:, BODY_RATE_ROWS] * [1, -1, 1]
    assert abs(rates[1]).max() < 1e-4
    effective_duration_s = 0.2 - 0.05 * (1 - np.exp(-0.2 / 0.05))
    expected_rate = 20 * 0.01 * effective_duration_s  # A full stick gives 20 rad/s^2.
    assert rates[-1] == pytest.approx([expected_rate] * 3, rel=0.05)


def test_fall_ends_in_crash_and_repeats_after_reset():
    plant = JsbsimPlant(PLANK_PATH, create_state())
    first_flight = apply_constant_sticks(plant, [0, 0, -1, 0], 100)
    assert first_flight[-1, State.event] == Event.crashed and 30 < len(first_flight) < 50
    plant.reset(RESET_MASK)
    second_flight = apply_constant_sticks(plant, [0, 0, -1, 0], 100)
    np.testing.assert_allclose(second_flight, first_flight, atol=1e-4)


@pytest.mark.parametrize("path", AIRCRAFT_PATHS, ids=["plank", "aerobat3d"])
def test_served_aircraft_hovers_and_taxis(start_server, path):
    with LivePlant(
        start_server(lockstep=True, jsbsim=path, throws=0.25, delay_s=0.02).link()
    ) as plant:
        plant.reset(RESET_MASK)
        states = fly_steps(plant, 200, Autopilot().compute_controls)
    assert len(states) == 200 and abs(states[-1, :3]).max() < 0.1
    server = start_server(lockstep=True, jsbsim=path, field="open", heading_deg=90)
    with LivePlant(server.link(), anywhere=True) as plant:
        plant.reset(RESET_MASK)
        states = apply_constant_sticks(plant, [0, 0, -0.5, 0], 50)
    assert not states[:, State.event].any() and server.session.simulation.has_ground_contact
    assert states[-1, State.east] > 0.5 and states[:, State.height].max() < 0.25


@pytest.mark.parametrize("xml", [None, "", "<html/>", "<fdm_config><metrics>", "<fdm_config/>"])
def test_invalid_aircraft_file_gives_one_line_error(tmp_path, capfd, xml):
    if xml is not None:
        write_aircraft(tmp_path / "a.xml", xml)
    assert main(["serve", "--port", "0", "--jsbsim", str(tmp_path / "a.xml")]) == 1
    captured = capfd.readouterr()
    assert (captured.out + captured.err).count("\n") == 1 and "a.xml" in captured.err


@pytest.mark.parametrize("variant", ["inline", "included", "namespace", "entity"])
def test_output_element_does_not_overwrite_file(tmp_path, variant):
    log_path = tmp_path / "notes.csv"
    log_path.write_text("user data", encoding="utf-8")
    output = f'<output name="{log_path.as_posix()}" type="CSV" rate="10"/>'
    xml = append_section(output)
    if variant == "included":
        write_aircraft(tmp_path / "logging.xml", output)
        xml = append_section('<output file="logging"/>')
    elif variant == "namespace":
        xml = xml.replace("<fdm_config ", '<fdm_config xmlns="urn:aircraft" ')
    elif variant == "entity":
        doctype = f"<!DOCTYPE fdm_config [<!ENTITY log '{output}'>]>"
        xml = append_section("&log;").replace("<fdm_config ", f"{doctype}<fdm_config ")
    plant = JsbsimPlant(write_aircraft(tmp_path / "plank.xml", xml), create_state())
    apply_constant_sticks(plant, [0, 0, 0, 0], 10)
    assert log_path.read_text("utf-8") == "user data"


def test_output_element_opens_no_connection(tmp_path):
    with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
        port = listener.getsockname()[1]
        xml = append_section(f'<output name="127.0.0.1" type="SOCKET" port="{port}" rate="10"/>')
        JsbsimPlant(write_aircraft(tmp_path / "plank.xml", xml), create_state())
        readable, _, _ = select.select([listener], [], [], 0)
    assert not readable


def test_input_element_opens_no_listener(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    path = write_aircraft(tmp_path / "plank.xml", append_section(f'<input port="{port}"/>'))
    plant = JsbsimPlant(path, create_state())
    assert port not in [connection.laddr.port for connection in psutil.Process().net_connections()]
    plant.close()


def test_input_element_is_not_passed_to_jsbsim(tmp_path):
    path = write_aircraft(tmp_path / "plank.xml", append_section('<input file="missing"/>'))
    assert JsbsimPlant(path, create_state()).privileged_state[0, 0] == pytest.approx(0.5, abs=0.01)


def test_missing_engine_file_is_named(tmp_path):
    path = write_aircraft(tmp_path / "plank.xml", create_propeller_plank(1, motor="no_such_motor"))
    with pytest.raises(HoverpilotError, match="no_such_motor"):
        JsbsimPlant(path, create_state())


def test_child_aircraft_is_rejected(tmp_path):
    path = write_aircraft(tmp_path / "plank.xml", append_section('<child name="glider"/>'))
    with pytest.raises(HoverpilotError, match="<child> aircraft are not supported"):
        JsbsimPlant(path, create_state())


@pytest.mark.parametrize("file_name", ["plank.bak", "UPPER.XML", "plank", "plank.v2.xml"])
def test_named_file_is_loaded_whatever_its_suffix(tmp_path, file_name):
    write_aircraft(tmp_path / "plank.xml", PLANK_XML)
    path = write_aircraft(tmp_path / file_name, PLANK_XML.replace(">4.4<", ">8.8<"))
    assert JsbsimPlant(path, create_state()).privileged_state[0, 0] == pytest.approx(0.25, abs=0.01)


def test_included_files_are_found_in_aircraft_directory(tmp_path):
    motor_xml = '<electric_engine name="motor"><power unit="WATTS">400</power></electric_engine>'
    write_aircraft(tmp_path / "Engines/motor.xml", motor_xml)
    xml = create_propeller_plank(2, motor="motor")
    propulsion = re.search("<propulsion>.*</propulsion>", xml, re.S)[0]
    write_aircraft(tmp_path / "parts/power.xml", propulsion)
    xml = xml.replace(propulsion, '<propulsion file="parts/power"/>')
    plant = JsbsimPlant(write_aircraft(tmp_path / "plank.xml", xml), create_state())
    assert 0.05 < plant.privileged_state[0, 0] < 0.5


def test_error_names_source_file_and_line(tmp_path):
    xml = PLANK_XML.replace('<ixx unit="KG*M2">', '<ixx unit="BOGUS">')
    line_number = xml[: xml.index("BOGUS")].count("\n") + 1
    with pytest.raises(HoverpilotError, match=rf"\([^/]*plank\.xml\W+line {line_number}\b"):
        JsbsimPlant(write_aircraft(tmp_path / "plank.xml", xml), create_state())


def compute_hover_throttle(engine_count):
    """Solve the DJI motor's steady state for a thrust of 1 kg, from the constants in its files."""
    density, diameter_m = 1.213, 9.4 * 0.0254
    speed_rps = np.sqrt(9.78 / engine_count / (0.1288 * density * diameter_m**4))
    torque_nm = 0.0666 * density * speed_rps**2 * diameter_m**5 / (2 * np.pi)
    current_a = torque_nm * 960 * 2 * np.pi / 60 + 0.45
    return (60 * speed_rps / 960 + 0.117 * current_a) / 14.63


@pytest.mark.parametrize("engine_count", [1, 2])
def test_propeller_aircraft_starts_at_hover_thrust(tmp_path, engine_count):
    path = write_aircraft(tmp_path / "plank.xml", create_propeller_plank(engine_count))
    plant = JsbsimPlant(path, create_state())
    throttle = compute_hover_throttle(engine_count)
    for _ in range(2):
        assert plant.privileged_state[0, 0] == pytest.approx(throttle, abs=0.01)
        states = apply_constant_sticks(plant, [0, 0, 2 * throttle - 1, 0], 10)
        assert abs(states[:, State.velocity_down]).max() < 0.05
        assert abs(states[:, State.r]).max() < 0.01  # Both engines have the same thrust.
        plant.reset(RESET_MASK)


def create_plank_with_throttle_filter():
    """Return the plank's XML with a first-order lag of 0.2 s on its thrust."""
    xml = PLANK_XML.replace(
        "<property>fcs/throttle-cmd-norm</property><value>4.4",
        "<property>fcs/motor</property><value>4.4",
    )
    lag_filter = """<flight_control name="motor"><channel name="motor">
      <lag_filter name="fcs/motor"><input>fcs/throttle-cmd-norm</input><c1>5</c1></lag_filter>
    </channel></flight_control>"""
    return append_section(lag_filter, xml)


def test_aircraft_filter_has_its_specified_time_constant(tmp_path):
    path = write_aircraft(tmp_path / "plank.xml", create_plank_with_throttle_filter())
    plant = JsbsimPlant(path, create_state(), motor_lag_s=0.0)
    climb_mps = -apply_constant_sticks(plant, [0, 0, 1, 0], 10)[-1, State.velocity_down]
    assert climb_mps == pytest.approx(9.8 * 0.2 / np.e, rel=0.05)


def test_aircraft_with_own_throttle_filter_starts_at_hover_thrust(tmp_path):
    path = write_aircraft(tmp_path / "plank.xml", create_plank_with_throttle_filter())
    plant = JsbsimPlant(path, create_state(), motor_lag_s=0.0)
    assert plant.privileged_state[0, 0] == pytest.approx(0.5, abs=0.01)
    assert abs(apply_constant_sticks(plant, [0, 0, 0, 0], 10)[:, State.velocity_down]).max() < 0.02


@pytest.mark.parametrize("name", ["c310", "p51d"])
def test_stock_aircraft_responds_to_throttle_and_rudder(tmp_path, name):
    start = create_state(tilt_deg=90, height_m=500.0)
    start[VELOCITY_ROWS, 0] = [50 * np.cos(1.0), 50 * np.sin(1.0), 0.0]
    plant = JsbsimPlant(copy_stock_aircraft(name, tmp_path), start)

    def fly_from_start(sticks, step_count):
        plant.reset(RESET_MASK)
        return apply_constant_sticks(plant, sticks, step_count)[-1]

    idle_speed_mps = np.linalg.norm(fly_from_start([0, 0, -1, 0], 150)[VELOCITY_ROWS])
    full_speed_mps = np.linalg.norm(fly_from_start([0, 0, 1, 0], 150)[VELOCITY_ROWS])
    assert full_speed_mps > idle_speed_mps + 2
    assert fly_from_start([0, 0, 1, 1], 15)[State.r] > fly_from_start([0, 0, 1, -1], 15)[State.r]


@pytest.mark.filterwarnings("error")
def test_diverged_integration_is_a_crash_and_reset_recovers(tmp_path):
    path = write_aircraft(tmp_path / "plank.xml", create_propeller_plank(1))
    plant = JsbsimPlant(path, create_state(height_m=5000.0))
    expected = apply_constant_sticks(plant, [0, 0, 0.5, 0], 5)
    rng = np.random.default_rng(0)
    for _ in range(1000):
        plant.step(rng.choice(np.float32([-1, 1]), (4, 1), p=[0.3, 0.7]), 0.02)
        assert np.isfinite(plant.state).all()
    assert plant.state[State.event, 0] == Event.crashed and plant.state[State.height, 0] > 1000
    plant.reset(RESET_MASK)
    np.testing.assert_allclose(apply_constant_sticks(plant, [0, 0, 0.5, 0], 5), expected, atol=1e-3)
