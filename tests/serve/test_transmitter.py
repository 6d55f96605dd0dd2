import json
import os

import pytest

pygame = pytest.importorskip("pygame", reason="the window extra is not installed")
from hoverpilot.serve.transmitter import Transmitter  # noqa: E402
from tests.serve.virtual_joystick import VirtualJoystick, load_sdl_library  # noqa: E402

FRAME_S = 0.05
AILERON_AXIS, ELEVATOR_AXIS, THROTTLE_AXIS, RUDDER_AXIS, SWITCH_AXIS = 0, 1, 2, 4, 5
THROTTLE_CLOSED, THROTTLE_OPEN = 1, -1  # the test radio's throttle axis is reversed
FAILSAFE_CONTROLS = [0, 0, -1, 0]
FLIGHT_STICK_TYPE = 4
FORMAT_1_MAPPING = """{"format": 1, "axes": {
    "throttle": [2, -1.0], "rudder": [4, 0.8], "elevator": [1, -1.0], "aileron": [0, 1.0]}}"""


@pytest.fixture(autouse=True)
def config_directory(monkeypatch, tmp_path):
    """Initialise SDL without a display, and redirect the stored mappings."""
    if load_sdl_library() is None:
        pytest.skip("this pygame does not bundle SDL")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_JOYSTICK_ALLOW_BACKGROUND_EVENTS", "1")
    directory = tmp_path / "config"
    monkeypatch.setattr("hoverpilot.serve.joystick.user_config_path", lambda *_, **__: directory)
    pygame.display.init()
    pygame.joystick.init()
    if pygame.joystick.get_count():
        pygame.quit()
        pytest.skip("a real joystick is connected")
    yield directory
    pygame.quit()


def store_mapping(config_directory, joystick, text=FORMAT_1_MAPPING):
    config_directory.mkdir(exist_ok=True)
    path = config_directory / f"joystick-{joystick.guid}.json"
    path.write_text(text, encoding="utf-8")
    return path


def run_frames(transmitter, duration_s=0.1):
    """Return the controls after `duration_s` of simulated frames."""
    for _ in range(round(duration_s / FRAME_S)):
        for event in pygame.event.get():
            transmitter.handle_event(event)
        controls = transmitter.read_controls(FRAME_S)
    return pytest.approx(controls, abs=1e-3)


def press_key(transmitter, key):
    transmitter.handle_event(pygame.Event(pygame.KEYDOWN, key=key))


def circle_sticks(transmitter, radio):
    for value in (0, 1, -1, 0):
        for axis_index in (AILERON_AXIS, ELEVATOR_AXIS, THROTTLE_AXIS, RUDDER_AXIS):
            radio.set_axis(axis_index, value)
        run_frames(transmitter)


def follow_prompts(transmitter, radio, pause_s=0.1):
    """Map `radio`, whose rudder has short travel, pausing for `pause_s` before each movement."""
    radio.set_axis(SWITCH_AXIS, 1)
    circle_sticks(transmitter, radio)
    assert "Close the throttle" in transmitter.prompt
    radio.set_axis(THROTTLE_AXIS, THROTTLE_CLOSED)
    run_frames(transmitter, pause_s)
    press_key(transmitter, pygame.K_RETURN)
    for axis_index, value in (
        (THROTTLE_AXIS, THROTTLE_OPEN),
        (RUDDER_AXIS, 0.8),
        (ELEVATOR_AXIS, -1),
        (AILERON_AXIS, 1),
    ):
        run_frames(transmitter, pause_s)
        radio.set_axis(axis_index, value)
        run_frames(transmitter, 1.2)
        radio.set_axis(axis_index, 0)
    assert not transmitter.prompt


def assert_radio_is_active(transmitter, radio):
    radio.set_axis(AILERON_AXIS, -0.25)
    radio.set_axis(ELEVATOR_AXIS, 0.5)
    radio.set_axis(THROTTLE_AXIS, -0.3)
    radio.set_axis(RUDDER_AXIS, 0.6)
    assert run_frames(transmitter) == [-0.25, -0.5, 0.3, 0.75]
    assert not transmitter.prompt


@pytest.mark.parametrize("pause_s", [0.1, 3])
def test_mapping_is_correct_and_saved_however_long_the_user_pauses(config_directory, pause_s):
    radio = VirtualJoystick(6)
    transmitter = Transmitter()
    follow_prompts(transmitter, radio, pause_s)
    assert_radio_is_active(transmitter, radio)
    (path,) = config_directory.iterdir()
    assert json.loads(path.read_text("utf-8"))["format"] == 1
    radio.disconnect()
    assert_radio_is_active(Transmitter(), VirtualJoystick(6))


def test_slow_stick_movement_is_mapped_at_its_full_travel():
    radio = VirtualJoystick(6)
    transmitter = Transmitter()
    circle_sticks(transmitter, radio)
    press_key(transmitter, pygame.K_RETURN)  # ignored, because the throttle is centred
    assert "Close the throttle" in transmitter.prompt
    radio.set_axis(THROTTLE_AXIS, THROTTLE_CLOSED)
    run_frames(transmitter)
    press_key(transmitter, pygame.K_RETURN)
    for percent in range(50, 101):
        radio.set_axis(THROTTLE_AXIS, THROTTLE_OPEN * percent / 100)
        run_frames(transmitter, FRAME_S)
    assert "open" in transmitter.prompt
    run_frames(transmitter, 1.2)
    assert "rudder" in transmitter.prompt


def test_format_1_mapping_loads(config_directory):
    radio = VirtualJoystick(6)
    store_mapping(config_directory, radio)
    assert_radio_is_active(Transmitter(), radio)


@pytest.mark.parametrize(
    "text",
    [
        FORMAT_1_MAPPING[:20],
        FORMAT_1_MAPPING.replace("[4,", "[9,"),
        FORMAT_1_MAPPING.replace("[4,", "[0,"),
        FORMAT_1_MAPPING.replace("0.8", "0.0"),
    ],
    ids=["truncated", "missing-axis", "duplicate-axis", "zero-travel"],
)
def test_invalid_stored_mapping_starts_the_wizard(config_directory, text):
    store_mapping(config_directory, VirtualJoystick(6), text)
    transmitter = Transmitter()
    run_frames(transmitter)
    assert transmitter.prompt


def test_mapped_radio_is_preferred_to_an_earlier_unmapped_device(config_directory):
    VirtualJoystick(4, FLIGHT_STICK_TYPE)
    radio = VirtualJoystick(6)
    store_mapping(config_directory, radio)
    assert_radio_is_active(Transmitter(), radio)


def test_most_recently_mapped_device_is_preferred(config_directory):
    os.utime(store_mapping(config_directory, VirtualJoystick(6, FLIGHT_STICK_TYPE)), (1e9, 1e9))
    radio = VirtualJoystick(6)
    store_mapping(config_directory, radio)
    assert_radio_is_active(Transmitter(), radio)


def test_wizard_maps_the_device_that_is_moved():
    VirtualJoystick(4, FLIGHT_STICK_TYPE)
    radio = VirtualJoystick(6)
    transmitter = Transmitter()
    follow_prompts(transmitter, radio)
    assert_radio_is_active(transmitter, radio)


def test_unsaved_mapping_survives_the_connection_of_another_device(config_directory):
    config_directory.touch()  # a file, so the directory cannot be created
    radio = VirtualJoystick(6)
    transmitter = Transmitter()
    follow_prompts(transmitter, radio)
    assert "could not be saved" in transmitter.hint
    other_device = VirtualJoystick(4, FLIGHT_STICK_TYPE)
    assert_radio_is_active(transmitter, radio)
    other_device.disconnect()
    assert_radio_is_active(transmitter, radio)


def test_throttle_is_closed_until_its_axis_reports(config_directory):
    radio = VirtualJoystick(6)
    store_mapping(config_directory, radio)
    transmitter = Transmitter()
    assert run_frames(transmitter) == FAILSAFE_CONTROLS
    radio.set_axis(AILERON_AXIS, 0.5)
    assert run_frames(transmitter) == [0.5, 0, -1, 0]
    for value in (0.5, 0):
        radio.set_axis(THROTTLE_AXIS, value)
        assert run_frames(transmitter) == [0.5, 0, -value, 0]


@pytest.mark.parametrize("has_other_device", [False, True])
def test_disconnection_closes_the_throttle_and_reconnection_resumes(
    config_directory, has_other_device
):
    radio = VirtualJoystick(6)
    store_mapping(config_directory, radio)
    if has_other_device:
        VirtualJoystick(4, FLIGHT_STICK_TYPE)
    transmitter = Transmitter()
    assert_radio_is_active(transmitter, radio)
    radio.disconnect()
    assert run_frames(transmitter) == FAILSAFE_CONTROLS
    assert "arrows" in transmitter.hint
    assert_radio_is_active(transmitter, VirtualJoystick(6))


def test_remapping_closes_the_throttle(config_directory):
    radio = VirtualJoystick(6)
    store_mapping(config_directory, radio)
    transmitter = Transmitter()
    assert_radio_is_active(transmitter, radio)
    press_key(transmitter, pygame.K_m)
    assert run_frames(transmitter) == FAILSAFE_CONTROLS
    follow_prompts(transmitter, radio)
