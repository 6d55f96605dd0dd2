from contextlib import closing
from itertools import count

import numpy as np
import pytest

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import ChannelOptions
from hoverpilot.flight.state import Event, State
from hoverpilot.picasim.plant import PicaSimPlant

ALL_AIRCRAFT = np.ones(1, bool)
CONTROLS = np.array([[0.1], [-0.2], [0.5], [0.3]], np.float32)
DIVE_CONTROLS = np.array([[0.5], [0.3], [-1.0], [0.0]], np.float32)
TIMEOUT_S = 3.0


@pytest.fixture
def messages():
    return []


@pytest.fixture
def plant(game, messages):
    """A plant whose airplane has been placed 50 m up, at rest."""
    options = ChannelOptions()
    with closing(
        PicaSimPlant("127.0.0.1", game.port, options, TIMEOUT_S, messages.append)
    ) as plant:
        game.state[State.height] += 50
        game.state[State.down] -= 50
        plant.reset(ALL_AIRCRAFT)
        yield plant


def step_until_event(plant, max_step_count=500, controls=CONTROLS):
    for _ in range(max_step_count):
        plant.step(controls)
        if plant.state.item(State.event):
            break
    return plant.state.item(State.event)


def call_after(game, delay_s, action):
    """Call `action` once, in the first frame after `delay_s` of the stand-in's clock."""
    run_frame, due_s = game.run_frame, game.clock_s + delay_s

    def run_frame_and_check():
        if game.clock_s >= due_s:
            game.run_frame = run_frame
            action()
        run_frame()

    game.run_frame = run_frame_and_check


@pytest.mark.parametrize("frame_rate_hz", [20, 60, 144])
def test_state_matches_the_simulator(game, plant, frame_rate_hz):
    game.frame_s = 1 / frame_rate_hz
    start_position, start_time_s = game.state[:3].copy(), plant.time_s
    assert step_until_event(plant, 50) == Event.none
    state = plant.state[:, 0]
    assert game.controls == pytest.approx(CONTROLS)
    assert state[:3] == pytest.approx(game.state[:3] - start_position, abs=1e-3)
    assert state[3:7] == pytest.approx(game.state[3:7], abs=1e-4)
    rates = slice(State.p, State.r + 1)
    assert state[rates] == pytest.approx(game.state[rates], abs=0.05)
    assert plant.time_s - start_time_s == pytest.approx(max(1, 50 / frame_rate_hz), abs=0.03)


def test_channel_map_is_applied(game):
    options = ChannelOptions(
        channel_order=("rudder", "elevator", "throttle", "aileron"), reversed_channels="elevator"
    )
    with closing(PicaSimPlant("127.0.0.1", game.port, options, TIMEOUT_S)) as plant:
        plant.reset(ALL_AIRCRAFT)
        plant.step(CONTROLS)
    assert game.controls[:, 0] == pytest.approx([0.3, 0.2, 0.5, 0.1])


def test_close_releases_control_and_reset_retakes_it(game, plant):
    plant.close()
    game.run_frame()
    assert not game.is_controlled
    plant.reset(ALL_AIRCRAFT)
    assert game.is_controlled


def test_split_and_malformed_lines_do_not_interrupt(game, plant):
    line_numbers = count()
    game.split_lines = True
    game.corrupt_line = lambda line: line if next(line_numbers) % 7 else line[:50] + b"\n"
    start_time_s, start_clock_s = plant.time_s, game.clock_s
    assert step_until_event(plant, 50) == Event.none
    assert plant.time_s - start_time_s == pytest.approx(game.clock_s - start_clock_s, abs=0.02)
    assert plant.take_statistics()["retries"] > 20


@pytest.mark.parametrize("garbage", [b"<html>\n", b"x" * 2000], ids=["lines", "no newline"])
def test_endless_garbage_names_the_address_flags(game, plant, garbage):
    game.corrupt_line = lambda line: garbage
    with pytest.raises(HoverpilotError, match=r"not valid telemetry.*--port"):
        plant.step(CONTROLS)


def test_pause_is_reported_and_the_flight_continues(game, plant, messages):
    game.is_paused = True
    call_after(game, 2.0, lambda: setattr(game, "is_paused", False))
    assert step_until_event(plant, 3) == Event.none
    assert "is paused" in messages[0] and "running again" in messages[1]


def test_endless_pause_times_out(game, plant):
    game.is_paused = True
    with pytest.raises(HoverpilotError, match=r"no telemetry for 3 s.*unpause"):
        plant.step(CONTROLS)


def test_low_frame_rate_is_reported_once(game, plant, messages):
    game.frame_s = 0.1
    step_until_event(plant, 20)
    assert len(messages) == 1 and "too slow" in messages[0] and "graphics" in messages[0]


def test_dropped_connection_interrupts_and_preserves_the_origin(game, plant, messages):
    start_position = game.state[:3].copy()
    step_until_event(plant, 20)
    game.drop_connection()
    assert step_until_event(plant) == Event.interrupted
    plant.reset(ALL_AIRCRAFT)
    assert plant.origin_preserved and game.is_controlled
    assert plant.state[:3, 0] == pytest.approx(game.state[:3] - start_position, abs=1e-3)
    assert "Lost the link" in messages[0] and messages[1] == "The link is back."


def test_closed_game_times_out_with_the_socket_hint(game, plant, monkeypatch):
    monkeypatch.setattr("hoverpilot.picasim.pose_stream.POLL_INTERVAL_S", TIMEOUT_S)
    game.close()
    with pytest.raises(HoverpilotError, match=r"Gave up after 3 s.*Enable socket controller"):
        plant.step(CONTROLS)


def test_change_of_airplane_interrupts_and_control_is_retaken(game, plant):
    def close_menu():
        game.load_airplane(seed=1)
        game.is_menu_open = False

    game.is_menu_open = True
    call_after(game, 0.5, close_menu)
    assert step_until_event(plant) == Event.interrupted
    plant.reset(ALL_AIRCRAFT)
    assert game.is_controlled and not plant.origin_preserved
    assert not plant.state[:3].any()


def test_impact_is_a_crash_and_reset_relaunches(game, plant):
    assert step_until_event(plant, 1500, DIVE_CONTROLS) == Event.crashed
    plant.reset(ALL_AIRCRAFT)
    assert game.reset_count == 1
    assert plant.state.item(State.height) < 0.5 and plant.state.item(State.event) == Event.none
