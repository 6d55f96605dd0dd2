"""Features, observations, rewards and terminations, from synthetic states."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.rotations import compute_hover_attitude
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import Event, State, create_empty_state
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import IS_FAILURE, Feature, Termination
from hoverpilot.task.tracker import FeatureTracker

ZERO_CONTROLS = np.zeros((4, 1), np.float32)


class SyntheticFlight:
    """A tracker for one aircraft whose state the test sets. Indexing returns a feature's value."""

    def __init__(self, heading=0.0, tilt=0.0, height=2, **task):
        self.state = create_empty_state(1)
        self.tracker = FeatureTracker(TaskOptions(**task), 1)
        self.state[State.height] = height
        self.state[State.qw : State.qz + 1, 0] = compute_hover_attitude(heading, tilt)
        self.tracker.reset_columns(self.state, np.arange(1))

    def step(self, attitude=None, **rows):
        """Set the quaternion and the named `State` rows, and return the `StepResult`."""
        for name, value in ({"dt": 0.02} | rows).items():
            self.state[State[name]] = value
        if attitude is not None:
            self.state[State.qw : State.qz + 1, 0] = attitude
        return self.tracker.update(self.state, ZERO_CONTROLS)

    def __getitem__(self, name):
        return float(self.tracker[name][0])


@given(
    st.floats(-3, 3), st.floats(-3, 3), st.floats(-1.4, 1.4), st.floats(-1.4, 1.4), st.booleans()
)
@settings(derandomize=True, deadline=None, max_examples=80)
def test_tilt_and_roll_are_recovered_at_any_heading(heading, roll, tilt_long, tilt_lat, is_negated):
    flight = SyntheticFlight(heading)
    flight.step(
        (-1 if is_negated else 1) * compute_hover_attitude(heading - roll, tilt_long, tilt_lat)
    )
    actual = [flight[name] for name in ("lean_long_deg", "lean_lat_deg", "roll_error_deg")]
    assert actual == pytest.approx(np.degrees([tilt_long, tilt_lat, roll]), abs=2e-3)


@given(st.floats(-3, 3), st.floats(-0.8, 0.8), st.floats(-0.8, 0.8))
@settings(derandomize=True, deadline=None, max_examples=40)
def test_longitudinal_tilt_is_the_inclination_projected_on_the_canopy_heading(
    heading, tilt_long, tilt_lat
):
    attitude = compute_hover_attitude(heading, tilt_long, tilt_lat)
    north, east, down = Rotation.from_quat(attitude, scalar_first=True).apply([1, 0, 0])
    inclination = np.arctan2(-down, np.hypot(north, east))
    azimuth = np.arctan2(east, north)
    flight = SyntheticFlight(heading)
    flight.step(attitude)
    projected = np.degrees(inclination - np.pi / 2) * np.cos(azimuth - (heading + np.pi))
    assert flight["lean_long_deg"] == pytest.approx(projected, abs=2e-3)


@pytest.mark.parametrize("tilt", [np.radians(0.05), np.radians(-0.05)])
def test_small_initial_tilt_does_not_reverse_the_longitudinal_axis(tilt):
    flight = SyntheticFlight(0.0, tilt)
    flight.step(north=0.5)
    assert flight["position_long_m"] == pytest.approx(0.5)


def test_elevator_mode_has_six_observations_and_quadratic_costs():
    flight = SyntheticFlight()
    flight.step(north=0.98, down=-0.29)
    result = flight.step(
        compute_hover_attitude(0, np.radians(3)), north=1.0, down=-0.3, q=np.radians(6)
    )
    expected = [(3 + 2 * 1 + 3 * 1) / 15, 6 / 30, 1 / 4, 1 / 5, 0.3 / 1.5, 0.5 / 5]
    assert result.observation[0] == pytest.approx(expected, rel=1e-3)
    weights = [1.0, 0.5, 0.2, 0.2, 0.1, 0.2]
    assert result.reward[0] == pytest.approx(1 - np.dot(weights, np.square(expected)), rel=1e-3)


def test_target_tilt_and_observations_are_clamped():
    flight = SyntheticFlight()
    result = flight.step(north=0.5, q=10)
    assert (flight["target_long_deg"], result.observation[0, 1]) == (-30, 5)


def test_velocity_is_a_finite_difference_over_physics_time():
    flight = SyntheticFlight()
    assert flight["velocity_long_mps"] == 0
    for rows, expected in [
        ({"north": 0.03, "dt": 0.03, "velocity_north": -9}, 1),  # ignores the reported velocity
        ({"dt": 0}, 1),  # a repeated timestamp keeps the estimate
        ({"north": 0.04, "dt": -5}, 0),
        ({"north": 0.08}, 2),
        ({"north": 3}, 0),  # a teleport
    ]:
        flight.step(**rows)
        assert flight["velocity_long_mps"] == pytest.approx(expected, rel=1e-4)


def test_quantized_positions_give_a_smooth_velocity_without_lag():
    flight = SyntheticFlight()
    errors = []
    resolution_m = 1 / 256
    for time_s in np.arange(1, 300) * 0.02:
        north = 0.3 * (1 - np.cos(2 * time_s))
        velocity = 0.6 * np.sin(2 * time_s)
        rounded = round(north / resolution_m) * resolution_m
        flight.step(north=rounded, velocity_north=velocity, resolution=resolution_m)
        errors.append(flight["velocity_long_mps"] - velocity)
    assert np.abs(errors).max() < 0.025  # A one-step difference errs by up to 0.2 m/s.


def test_integrals_are_independent_of_the_step_duration():
    long_steps = SyntheticFlight()
    short_steps = SyntheticFlight()
    for _ in range(20):
        long_steps.step(north=0.1, dt=0.05)
    for _ in range(100):
        short_steps.step(north=0.1, dt=0.01)
    assert long_steps["integral_long_ms"] == pytest.approx(
        short_steps["integral_long_ms"], rel=0.01
    )
    assert short_steps["integral_long_ms"] == pytest.approx(0.8 * (1 - np.exp(-1 / 8)), rel=0.01)


@pytest.mark.parametrize(
    ("rows", "expected_code"),
    [
        ({"north": 4.2, "east": 4.2}, Termination.none),
        ({"north": 4.3, "east": 4.3}, Termination.boundary),
        ({"height": 500, "down": -498}, Termination.none),
        ({"height": 0.3}, Termination.too_low),
        ({"event": Event.crashed}, Termination.crash),
        ({"event": Event.interrupted}, Termination.interrupted),
    ],
)
def test_builtin_termination_codes_and_crash_penalty(rows, expected_code):
    result = SyntheticFlight(default_rewards=False, reward={"crash": -25}).step(**rows)
    failed = expected_code in (Termination.boundary, Termination.too_low, Termination.crash)
    assert (result.termination[0], result.reward[0]) == (expected_code, -25 if failed else 0)


@pytest.mark.parametrize(("dt", "step_count"), [(0.02, 300), (0.09, 67), (0.01, 600)])
def test_time_limit_is_six_seconds_of_physics_time(dt, step_count):
    flight = SyntheticFlight()
    codes = [flight.step(dt=dt).termination[0] for _ in range(step_count)]
    assert codes == [0] * (step_count - 1) + [Termination.time_limit]


def test_weights_scales_and_terms_are_configurable():
    reward = {"alive": 2, "Tracking": 0, "near": {"weight": -1, "expression": "radial_m"}}
    flight = SyntheticFlight(reward=reward, scales={"position_long_m": 2, "height_m": 4})
    flight.step(north=1)
    result = flight.step()
    assert result.observation[0, [2, 6]] == pytest.approx([0.5, 0.5])
    assert result.reward[0] == pytest.approx(2 - 1 - 0.2 * 0.5**2)


@pytest.mark.parametrize(
    ("task", "hint"),
    [({"reward": {"positon": -1}}, "'position'"), ({"scales": {"tilt": 1}}, "'tilt_deg'")],
)
def test_misspelled_name_gets_a_suggestion(task, hint):
    with pytest.raises(HoverpilotError, match=hint):
        TaskOptions(**task)


def compute_attitude_from_degrees(heading, tilt_long, tilt_lat):
    """Return `compute_hover_attitude` for arguments in degrees."""
    return compute_hover_attitude(*np.radians([heading, tilt_long, tilt_lat]))


QUATERNIONS = st.tuples(*[st.sampled_from([0, 1, -1, 1e-4, 1e-7]) | st.floats(-1, 1)] * 4)
NOSE_DOWN_ATTITUDES = st.builds(
    compute_attitude_from_degrees,
    st.floats(-180, 180),
    st.floats(179.9, 180),
    st.floats(-1e-3, 1e-3),
)


@given(QUATERNIONS.filter(lambda q: np.linalg.norm(q) > 0.1) | NOSE_DOWN_ATTITUDES)
@settings(derandomize=True, deadline=None, max_examples=150)
def test_features_are_finite_and_consistent_at_any_attitude(quaternion):
    flight = SyntheticFlight(control_mode="all")
    attitude = Rotation.from_quat(quaternion, scalar_first=True)
    flight.state[State.qw : State.qz + 1, 0] = attitude.as_quat(scalar_first=True)
    flight.tracker.reset_columns(flight.state, np.arange(1))
    flight.step(north=0.03, east=0.04, down=-0.01)
    assert np.isfinite(flight.tracker.table).all()

    def get_features(*names):
        return [flight[name] for name in names]

    up = attitude.inv().apply([0, 0, -1])
    tilt = np.degrees(np.arctan2(np.hypot(*up[1:]), up[0]))
    assert flight["tilt_deg"] == pytest.approx(tilt, abs=0.01)
    assert np.hypot(*get_features("lean_long_deg", "lean_lat_deg")) == pytest.approx(tilt, abs=0.01)
    for pair in (("position_long_m", "position_lat_m"), ("forward_m", "right_m")):
        assert np.hypot(*get_features(*pair)) == pytest.approx(0.05, rel=1e-3)
    assert get_features("up_nose", "up_wing", "up_belly") == pytest.approx(up, abs=1e-5)
    body_velocity = get_features("velocity_nose_mps", "velocity_wing_mps", "velocity_belly_mps")
    assert body_velocity == pytest.approx(attitude.inv().apply([1.5, 2, -0.5]), abs=1e-4)


def test_total_roll_counts_whole_turns_and_ignores_a_loop():
    rolling = SyntheticFlight(1.0)
    looping = SyntheticFlight()
    for index in range(1, 201):
        rolling.step(compute_hover_attitude(1.0 + np.radians(4 * index), 0.2), p=np.radians(-200))
        looping.step(
            compute_attitude_from_degrees(0, 1.8 * index, 0.5 * np.sin(index * np.pi / 200))
        )
    assert rolling["roll_total_deg"] == pytest.approx(-800, abs=0.01)
    assert rolling["roll_error_deg"] == pytest.approx(-80, abs=0.01)
    assert looping["roll_total_deg"] == pytest.approx(0, abs=0.1)


def test_errors_are_relative_to_the_setpoint_and_the_boundary_to_the_origin():
    flight = SyntheticFlight(np.pi / 2)  # forward is east, and right is south
    setpoint = flight.tracker.setpoint[:, 0]
    setpoint[:] = [5, 1, 2, 0.5, -1, 0.25, 0.98, 0, 3, np.radians(-450), np.radians(-30)]
    flight.step(north=-1.02, east=4.99, down=-1.995)
    position = {"north": -1, "east": 5, "down": -2}
    # At a heading of 180 degrees, the belly points right.
    result = flight.step(compute_attitude_from_degrees(180, 0, 0), p=np.radians(-30), **position)
    errors = ("radial_m", "altitude_error_m", "speed_mps", "climb_mps", "roll_error_deg")
    assert [flight[name] for name in (*errors, "roll_rate_dps")] == pytest.approx([0] * 6, abs=1e-3)
    setpoint_features = [flight[Feature(Feature.command_forward_m + row).name] for row in Setpoint]
    assert setpoint_features == pytest.approx(
        [5, 1, 2, -1, -0.5, 0.25, 0, -0.98, 3, -450, -30], abs=1e-4
    )
    assert flight["target_lat_deg"] == pytest.approx(-np.degrees(0.1), abs=0.01)
    assert result.termination[0] == Termination.none

    # A setpoint jump does not affect the velocity.
    setpoint[[Setpoint.forward, Setpoint.right]] = -5, 1
    setpoint[[Setpoint.velocity_forward, Setpoint.velocity_right]] = 0
    assert flight.step().termination[0] == Termination.none
    assert (flight["forward_m"], flight["speed_mps"]) == (pytest.approx(10), 0)
    setpoint[Setpoint.forward] = 6
    assert flight.step(east=6).termination[0] == Termination.boundary


def test_arena_radius_sets_or_disables_the_boundary():
    codes = [
        SyntheticFlight(arena_radius_m=radius).step(north=9).termination[0] for radius in (0, 10, 8)
    ]
    assert codes == [Termination.none, Termination.none, Termination.boundary]


def test_too_low_applies_only_after_being_airborne():
    flight = SyntheticFlight(height=0.2)
    codes = [flight.step(height=height).termination[0] for height in (0.2, 0.6, 0.3, 1.1, 0.5, 0.3)]
    assert codes == [Termination.none] * 5 + [Termination.too_low]


def test_nan_state_propagates_to_the_observation():
    assert np.isnan(SyntheticFlight().step(north=np.nan).observation[0, [0, 2]]).all()


def test_observations_can_be_removed_and_added():
    observe = {"tracking_long_deg": False, "tilt_deg": True, "Over": "height_m - 3"}
    reward = {"high": {"weight": 1, "expression": "over"}}
    flight = SyntheticFlight(
        observe=observe, scales={"over": 0.5}, reward=reward, default_rewards=False
    )
    result = flight.step(compute_attitude_from_degrees(0, 4, 0), height=4)
    assert result.observation[0] == pytest.approx([0, 0, 0, 0, 0, 4, 2], abs=1e-3)
    assert result.reward[0] == flight["over"] == 1


def test_scales_that_name_every_observation_set_their_order():
    ordered_scales = {"elevator": 1.0} | TaskOptions().observations()
    assert list(TaskOptions(scales=ordered_scales).observations().items()) == list(
        ordered_scales.items()
    )
    assert list(TaskOptions(scales={"elevator": 1}).observations())[-1] == "elevator"


def test_stages_latch_in_sequence_and_have_timers():
    stages = {"back": "up * (height_m < 2.5)", "up": "height_m > 4"}
    flight = SyntheticFlight(stages=stages, observe={"up": True, "back": True, "up_s": True})
    observations = [flight.step(height=height).observation[0, -3:] for height in (2, 5, 3, 2, 3)]
    expected = [[0, 0, 0], [1, 0, 0], [1, 0, 0.02], [1, 1, 0.04], [1, 1, 0.06]]
    np.testing.assert_allclose(observations, expected, atol=1e-6)
    assert not flight.tracker.reset_columns(flight.state, np.arange(1))[0, -3:].any()


@pytest.mark.parametrize(
    ("rows", "name", "failed"),
    [
        ({"north": 7}, "none", False),
        ({"height": 1.4}, "too_low", True),
        ({"height": 5}, "there", False),
        ({"q": 2}, "tipping", True),
        ({"q": 2, "height": 5}, "tipping", True),
        ({"q": 2, "event": Event.interrupted}, "interrupted", False),
    ],
)
def test_custom_termination_codes_and_priority(rows, name, failed):
    endings = {"there": {"expression": "height_m > 4", "failure": False}, "boundary": False}
    endings |= {"tipping": "abs(pitch_rate_dps) > 90", "too_low": "height_m < 1.5"}
    result = SyntheticFlight(endings=endings, default_rewards=False, reward={"crash": -25}).step(
        **rows
    )
    assert TaskOptions(endings=endings).get_termination_names()[result.termination[0]] == name
    assert (IS_FAILURE[result.termination[0]], result.reward[0]) == (failed, -25 if failed else 0)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"reward": {"custom": {"weight": 1, "expression": ""}}}, "it is empty"),
        ({"reward": {"alive": {"weight": 1, "expression": ""}}}, "it is empty"),
        ({"observe": {"climb": False}}, "did you mean 'climb_mps'"),
        ({"observe": {"tilt_deg": "1"}}, "is taken"),
        ({"observe": {"a": "b", "b": "a + 1"}}, "depends on itself"),
        ({"observe": dict.fromkeys(TaskOptions().observations(), False)}, "every observation"),
        ({"stages": {"time": "1"}}, "'time_s' is taken"),
        ({"stages": {"far out": "1"}}, "a-z"),
        ({"endings": {"crash": False}}, "is taken"),
        ({"endings": {"x": "tilt > 3"}}, "did you mean 'tilt_deg'"),
        ({"measures": {"x": {"expression": "1", "over": "median"}}}, "'mean', 'p95'"),
        ({"judge_by": "radial_p95"}, "did you mean 'radial_p95_m'"),
        ({"judge_by": ""}, "it is empty"),
        ({"noise": {"position": 1}}, "did you mean 'position_m'"),
        ({"noise": {"position_m": -1}}, "position_m cannot be"),
    ],
)
def test_invalid_table_error_names_the_cause(task, message):
    with pytest.raises(HoverpilotError, match=message):
        TaskOptions.parse(task, "task.toml")
