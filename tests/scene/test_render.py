import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.rotations import compute_hover_attitude
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import STEP_S, State, create_empty_state
from hoverpilot.scene.airplane_mesh import build_airplane_mesh
from hoverpilot.scene.overlays import GIMBAL_CENTRES, GIMBAL_HALF_WIDTH
from hoverpilot.scene.render import (
    VIEW_ANGLE_RAD,
    FlightRenderer,
    compute_belly_heading,
    flight_frames,
)

NORTH_VIEW_HEADING_RAD = -VIEW_ANGLE_RAD
QUATERNION = slice(State.qw, State.qz + 1)


def make_hover_states(step_count=1, **row_overrides):
    states = create_empty_state(step_count)
    states[QUATERNION] = compute_hover_attitude(0.0)[:, None]
    states[State.dt] = STEP_S
    for name, values in row_overrides.items():
        states[State[name]] = values
    states[State.height] = 2 - states[State.down]
    return states


def render_pixels(states, step=0, controls=(0, 0, 0, 0), **renderer_options):
    """Return an image of shape (y, x, 3), with the camera facing north."""
    renderer = FlightRenderer(states, NORTH_VIEW_HEADING_RAD, **renderer_options)
    return np.asarray(renderer.render_frame(step, controls, 0.0)).astype(int)


def find_red_pixels(image):
    """Return the x and y coordinates of the airplane's red faces."""
    red, green, blue = np.moveaxis(image, 2, 0)
    return np.nonzero(((red > 130) & (green < 60) & (blue < 70)).T)


def test_image_position_follows_the_aircraft_position():
    states = make_hover_states(3, east=[0, 1, 0], down=[0, 0, -0.5])
    origin, east, above = (
        np.mean(find_red_pixels(render_pixels(states, step)), axis=1) for step in range(3)
    )
    assert east[0] > origin[0] + 80
    assert abs(east[1] - origin[1]) < 5
    assert above[1] < origin[1] - 40
    assert abs(above[0] - origin[0]) < 5


def test_tilt_toward_the_right_wing_moves_the_tail_left():
    states = make_hover_states()
    states[QUATERNION, 0] = compute_hover_attitude(0.0, 0.0, 0.4)
    x, y = find_red_pixels(render_pixels(states))
    is_tail = y > y.max() - 45
    assert x[is_tail].mean() < 320 - 30


@pytest.mark.parametrize(
    ("channel", "expected_right", "expected_left"),
    [("aileron", [0, 0, -1], [0, 0, 1]), ("elevator", [0, 0, 1], [0, 0, 1])],
)
def test_control_surfaces_deflect_in_the_correct_direction(channel, expected_right, expected_left):
    mesh = build_airplane_mesh()
    controls = [float(name == channel) for name in CHANNELS]
    displacements = mesh.compute_deflected_vertices(controls) - mesh.vertices
    assert np.sign(displacements[mesh.sides > 0].sum((0, 1))).tolist() == expected_right
    assert np.sign(displacements[mesh.sides < 0].sum((0, 1))).tolist() == expected_left


def test_positive_rudder_deflects_the_rudder_right():
    mesh = build_airplane_mesh()
    displacements = mesh.compute_deflected_vertices([0, 0, 0, 1]) - mesh.vertices
    assert np.sign(displacements.sum((0, 1))).tolist() == [0, 1, 0]


def test_gimbal_knobs_show_the_controls():
    controls = {"aileron": 1.0, "elevator": -0.5, "throttle": 0.5, "rudder": -1.0}
    image = render_pixels(make_hover_states(), controls=[controls[name] for name in CHANNELS])
    for (horizontal_channel, vertical_channel), (x, y) in GIMBAL_CENTRES.items():
        knob_x = int(x + GIMBAL_HALF_WIDTH * controls[horizontal_channel])
        knob_y = int(y - GIMBAL_HALF_WIDTH * controls[vertical_channel])
        assert image[knob_y, knob_x].tolist() == [255, 196, 30]


def test_trail_shows_only_past_positions():
    states = make_hover_states(100, east=np.linspace(-2, 2, 100))

    def count_yellow_pixels(step, columns):
        return (render_pixels(states, step)[150:260, columns] @ [1, 0, -1] > 60).sum()

    assert count_yellow_pixels(0, slice(400, 480)) == 0
    assert count_yellow_pixels(99, slice(160, 240)) > 50


def test_flight_frames_uses_the_requested_steps_and_width():
    states = make_hover_states(20, east=np.linspace(0, 1, 20))
    frames = list(flight_frames(states, np.zeros((4, 20)), [0, 19], width=240))
    assert [frame.size for frame in frames] == [(240, 180), (240, 180)]
    assert frames[0].tobytes() != frames[1].tobytes()


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(
    st.tuples(st.floats(-600, 600), st.floats(-600, 600), st.floats(-200, 1.8)),
    st.tuples(st.floats(-3, 3), st.floats(-3, 3), st.floats(-2, 2)),
    st.sampled_from([6, 0]),
)
def test_aircraft_is_always_in_view_and_large(position, attitude, arena_radius_m):
    north, east, down = position
    states = make_hover_states(2, north=[0, north], east=[0, east], down=[0, down])
    states[QUATERNION, 1] = compute_hover_attitude(*attitude)
    x, y = find_red_pixels(render_pixels(states, 1, arena_radius_m=arena_radius_m))
    assert 0 < x.mean() < 639
    assert 0 < y.mean() < 479
    assert np.hypot(np.ptp(x), np.ptp(y)) > 70


def test_route_is_drawn_ahead_and_the_camera_is_stationary():
    setpoints = np.zeros((len(Setpoint), 100), np.float32)
    setpoints[Setpoint.up] = np.linspace(0, 2, 100)
    states = make_hover_states(100, down=-setpoints[Setpoint.up])
    first_image = render_pixels(states, 0, setpoints=setpoints)
    last_image = render_pixels(states, 99, setpoints=setpoints)
    assert np.array_equal(first_image[290:390, 400:], last_image[290:390, 400:])
    assert first_image[100:140, 319:321].min() > 170
    assert render_pixels(make_hover_states())[20:60, 319:321, 0].max() < 170


def test_camera_stays_close_when_the_setpoint_follows_an_upset_recovery():
    setpoints = np.zeros((len(Setpoint), 300), np.float32)
    setpoints[Setpoint.up] = np.interp(range(300), (0, 100), (0, 30))
    velocity_down = np.where(np.arange(300) < 100, -15, 0)
    states = make_hover_states(300, down=-setpoints[Setpoint.up], velocity_down=velocity_down)
    states[QUATERNION, 0] = compute_hover_attitude(0.0, 1.5)
    for step in (50, 130, 299):
        _, y = find_red_pixels(render_pixels(states, step, setpoints=setpoints))
        assert np.ptp(y) > 110


@pytest.mark.parametrize(("arena_radius_m", "expects_boundary"), [(6, True), (0, False)])
def test_boundary_is_drawn_only_in_the_trainer(arena_radius_m, expects_boundary):
    image = render_pixels(make_hover_states(), arena_radius_m=arena_radius_m)
    is_orange = image[300:, 120:160] @ [1, -1, 0] > 60
    assert is_orange.any() == expects_boundary


@pytest.mark.parametrize("tilt_rad", [0, np.pi / 2, -np.pi / 2], ids=["hover", "level", "inverted"])
def test_belly_heading_inverts_hover_attitude(tilt_rad):
    state = make_hover_states()[:, 0]
    state[QUATERNION] = compute_hover_attitude(2.0, tilt_rad)
    assert compute_belly_heading(state) == pytest.approx(2.0, abs=1e-5)
