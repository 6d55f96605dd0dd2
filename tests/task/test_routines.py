"""Routine parsing, trajectory planning, feasibility checks, following and scoring."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hoverpilot.control.autopilot import Autopilot
from hoverpilot.envs.core import BuiltinCore
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import STEP_S, State
from hoverpilot.sim.conditions import scenario
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.routines import NAMED_ROUTINES, Follower, parse_routine, read_routine
from hoverpilot.task.rows import ROW_COUNT, Feature

POSE_ROWS = [Setpoint.forward, Setpoint.right, Setpoint.up, Setpoint.roll]
RATE_ROWS = [Setpoint.velocity_forward, Setpoint.velocity_right, Setpoint.climb, Setpoint.roll_rate]
POSITION_AND_VELOCITY_ROWS = slice(Setpoint.forward, Setpoint.climb + 1)
VELOCITY_AND_ACCELERATION_ROWS = slice(Setpoint.velocity_forward, Setpoint.acceleration_up + 1)
ACCELERATION_ROWS = slice(Setpoint.acceleration_forward, Setpoint.acceleration_up + 1)


def build_routine(*steps, **top_level_keys):
    """Return a routine whose steps last 8 s unless they specify a duration."""
    return parse_routine(
        {"step": [{"duration_s": 8} | step for step in steps]} | top_level_keys, "r.toml"
    )


def compute_end_poses(routine):
    """Return forward, right, up and roll in degrees at the end of each step."""
    return routine.compute_setpoints(routine.start_times_s[1:])[POSE_ROWS].T * [
        1,
        1,
        1,
        180 / np.pi,
    ]


def fly_routine(routine, initial_roll_deg=0):
    """Hover for 8 s, fly `routine` with the autopilot, and return the scores and the core."""
    core = BuiltinCore(TaskOptions(control_mode="all"), scenario("calm"), 1, seed=0)
    core.reset()
    autopilot = Autopilot(1, core.task.mode.channels)
    core.set_command(roll=np.radians(initial_roll_deg))
    for _ in range(400):
        core.step(autopilot.compute_controls(core.plant.state, core.command).T.copy())
    follower = Follower(routine, core.command)
    while not follower.finished.all():
        core.command[:] = follower.advance(core.features.table)
        core.step(autopilot.compute_controls(core.plant.state, core.command).T.copy())
    return follower.scores(), core


def test_steps_reach_their_targets_and_keep_omitted_values(tmp_path):
    path = tmp_path / "custom.toml"
    path.write_text(
        "[[step]]\nduration_s = 8\nforward_m = 2\nright_m = -1\nup_m = 1.5\n"
        "[[step]]\nduration_s = 12\nRoll-Rate-Dps = -75\n"
        "[[step]]\nduration_s = 6\nforward_m = 0\n",
        encoding="utf-8",
    )
    routine = read_routine(path)
    expected = [[2, -1, 1.5, 0], [2, -1, 1.5, -825], [0, -1, 1.5, -1275]]
    np.testing.assert_allclose(compute_end_poses(routine), expected, atol=1e-3)
    assert np.degrees(routine.compute_setpoints([14, 25])[Setpoint.roll_rate]) == pytest.approx(
        [-75, -75]
    )
    assert routine.duration_s == 27  # includes 1 s to stop the roll


def test_arcs_turn_clockwise_about_their_centre_and_can_climb():
    routine = build_routine(
        {"forward_m": 1}, {"arc_deg": 90}, {"arc_deg": -180, "centre_right_m": 2, "up_m": 1}
    )
    np.testing.assert_allclose(
        compute_end_poses(routine)[1:, :3], [[0, 1, 0], [0, 3, 1]], atol=1e-6
    )
    assert routine.compute_setpoints(20)[:3, 0] == pytest.approx([-1, 2, 0.5], abs=1e-6)


def test_absolute_roll_keeps_whole_turns_made_at_a_constant_rate():
    steps = [{"roll_deg": -270}, {"roll_deg": -360}, {"roll_rate_dps": -100}, {"roll_deg": 0}]
    routine = build_routine(*steps, {"roll_by_deg": 90, "repeat": 2})
    assert compute_end_poses(routine)[:, 3] == pytest.approx([-270, -360, -1060, -1080, -990, -900])


def test_repeats_nest():
    routine = build_routine({}, {"repeat": 2}, {"repeat": 2, "repeat_from": 2}, repeat=2)
    assert [number for number, _ in routine.steps] == [1, 2, 2, 3, 2, 2, 3] * 2


METRES = st.floats(-3, 3)
DEGREES = st.floats(-400, 400)
STEPS = st.tuples(
    st.fixed_dictionaries({"duration_s": st.floats(0.2, 6)}, optional={"up_m": METRES}),
    st.dictionaries(st.sampled_from(["forward_m", "right_m"]), METRES)
    | st.builds(dict, arc_deg=DEGREES, centre_forward_m=st.just(np.pi)),
    st.dictionaries(
        st.sampled_from(["roll_rate_dps", "roll_deg", "roll_by_deg"]), DEGREES, max_size=1
    ),
).map(lambda parts: parts[0] | parts[1] | parts[2])


@given(st.lists(STEPS, min_size=1, max_size=4))
@settings(derandomize=True, deadline=None, max_examples=60)
def test_trajectory_is_smooth_bounded_and_ends_at_rest(steps):
    routine = build_routine(*steps)
    dt = 0.004
    table = routine.compute_setpoints(np.arange(0, routine.duration_s + 2 * dt, dt))
    derivatives = np.diff(table, axis=1) / dt
    midpoints = (table[:, 1:] + table[:, :-1]) / 2
    np.testing.assert_allclose(
        derivatives[POSITION_AND_VELOCITY_ROWS],
        midpoints[VELOCITY_AND_ACCELERATION_ROWS],
        atol=0.01,
    )
    np.testing.assert_allclose(derivatives[Setpoint.roll], midpoints[Setpoint.roll_rate], atol=0.02)
    assert (
        abs(derivatives[ACCELERATION_ROWS]).max() < 15 and abs(table[ACCELERATION_ROWS]).max() < 4
    )
    assert not table[:, 0].any() and table[RATE_ROWS, -1] == pytest.approx([0] * 4, abs=1e-6)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([], "has no steps"),
        ([{}, {"foward_m": 1}], "step 2: foward_m is not a setting; did you mean 'forward_m'"),
        ([{"duration_s": 0}], "step 1: duration_s cannot be '0'"),
        ([{"up_m": float("nan")}], "up_m cannot be"),
        ([{"up_m": True}], "up_m cannot be"),
        ([{"up_m": "high"}], "up_m cannot be"),
        ([{"roll_deg": 1, "roll_rate_dps": 1}], "both roll_deg and roll_rate_dps"),
        ([{"arc_deg": 90, "right_m": 1}], "both arc_deg and right_m"),
        ([{"arc_deg": 90}], "begins its arc on the centre"),
        ([{"centre_right_m": 1}], "no arc_deg"),
        ([{"repeat": 2, "repeat_from": 2}], "a later step"),
        ([{"repeat": 40}, {"repeat": 40, "repeat_from": 1}], "over 1000 steps"),
        ([{"duration_s": 1801, "repeat": 2}], "over 3600 s"),
    ],
)
def test_invalid_step_gives_a_one_line_error(steps, message):
    with pytest.raises(HoverpilotError, match=message) as raised:
        build_routine(*steps)
    assert str(raised.value).startswith("r.toml") and "\n" not in str(raised.value)


def test_routine_names_are_normalized_and_misspellings_get_a_suggestion():
    assert len(read_routine("Rolling_Circle").steps) == 4
    with pytest.raises(HoverpilotError, match="did you mean 'square'"):
        read_routine("sqare")


def test_feasibility_error_names_the_step():
    routine = build_routine(
        {"forward_m": 1}, {"arc_deg": 360, "centre_forward_m": 4}, {"up_m": -1.6}
    )
    routine.check_feasible(3, 0)
    for height_m, radius_m, message in [(3, 6, "step 2 goes outside"), (2, 0, "step 3 goes below")]:
        with pytest.raises(HoverpilotError, match=message):
            routine.check_feasible(height_m, radius_m)


def test_named_routines_are_complete():
    assert set(NAMED_ROUTINES) == {
        "torque-roll",
        "square",
        "circle",
        "rolling-circle",
        "pogo",
        "tail-touch",
    }


@pytest.mark.parametrize("name", NAMED_ROUTINES)
def test_named_routine_is_feasible_and_scores_full_points(name):
    routine = read_routine(name)
    routine.check_feasible(2, 6)
    scores, _ = fly_routine(routine)
    assert [score.points for score in scores] == [10] * len(routine.steps)
    assert sum(score.flown_s for score in scores) == pytest.approx(routine.duration_s, abs=0.1)


def test_roll_against_torque_runs_at_the_achievable_rate_and_is_reported():
    (roll, hover), core = fly_routine(
        build_routine({"duration_s": 4, "roll_by_deg": 180}, {"duration_s": 4})
    )
    max_rate_dps = (1 - 0.78) * 154 / 2  # aileron beyond trim * effectiveness / damping
    assert 0.7 * 180 / max_rate_dps < roll.flown_s < 1.15 * 180 / max_rate_dps
    assert "instead of 4" in str(roll) and roll.points < 5 and not hover.slowed
    assert core.features["roll_total_deg"] == pytest.approx(180, abs=2)


@pytest.mark.parametrize("rate_dps", [75, 720])
def test_unachievable_roll_rate_keeps_the_schedule_and_a_later_angle_is_reached(rate_dps):
    steps = {"roll_rate_dps": rate_dps, "forward_m": 1}, {"duration_s": 10, "roll_deg": 0}, {}
    (roll, realignment, hover), core = fly_routine(build_routine(*steps))
    assert roll.flown_s == pytest.approx(8, abs=0.1) and roll.distance_m < 0.1 and roll.points < 1
    assert str(roll).endswith("it asks too much, so it rolled at only 17 deg/s")
    assert realignment.completed and hover.points == 10
    assert (core.features["roll_total_deg"] + 180) % 360 == pytest.approx(180, abs=2)


def test_forward_is_the_belly_direction_at_the_start_of_the_routine():
    _, core = fly_routine(build_routine({"forward_m": 1}), initial_roll_deg=-90)
    assert core.command[:2, 0] == pytest.approx([0, 1], abs=0.03)


def test_failure_or_stall_ends_the_routine_for_that_aircraft_only():
    table = np.zeros((ROW_COUNT, 3), np.float32)
    table[State.dt] = STEP_S
    follower = Follower(
        build_routine({"forward_m": 2}, {}), np.zeros((len(Setpoint), 3), np.float32)
    )
    for step_index in range(1500):
        setpoint = follower.advance(table)
        table[Feature.failed, 1] = step_index == 500  # Aircraft 1 crashes.
        table[Feature.forward_m, 2] = -setpoint[Setpoint.forward, 2]  # Aircraft 2 never moves.
    assert follower.finished.all() and follower.failed.tolist() == [False, True, True]
    points = [[score.points for score in follower.scores(index)] for index in range(3)]
    assert points == [[10, 10], [10, 0], [0]]
