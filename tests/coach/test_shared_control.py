"""Shared control, rescues and the assessment, with batches of simulated students."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hoverpilot.coach.options import LESSONS
from hoverpilot.coach.shared_control import COUNTDOWN_S, HANDOVER_FADE_S
from hoverpilot.envs.core import BuiltinCore
from hoverpilot.flight.state import STEP_S
from hoverpilot.sim.conditions import scenario
from hoverpilot.task.options import TaskOptions
from tests.helpers.coached_flights import CoachedFlights, create_hangar_students
from tests.helpers.linear_aircraft_model import compute_errors, compute_heading

SEED = 2**32 + 6


@pytest.fixture(scope="module")
def unassisted_session():
    plant, students = create_hangar_students(SEED, airframe_count=4)
    flights = CoachedFlights.from_students(plant, students, assist=0.0)
    return students, flights, flights.simulate_session(120)


def test_rescues_prevent_crashes_without_interrupting_competent_students(unassisted_session):
    students, _, recording = unassisted_session
    names = students.profile_names
    rescue_counts = recording.rescue_mask.sum(axis=0)
    assert not recording.crash_mask.any()
    assert not rescue_counts[names == "competent"].any()
    assert rescue_counts[np.isin(names, ["frozen", "flailing"])].min() >= 8
    assert (recording.coach_weight[:, names == "mediocre"] < 1).mean() > 0.6


def test_students_crash_when_rescues_are_disabled():
    plant, students = create_hangar_students(SEED, 4, ("frozen", "flailing", "reversed"))
    flights = CoachedFlights.from_students(plant, students, 0.0, "belly-in")
    flights.shared_control.safety_monitor.detect_hazards = lambda *arguments: np.zeros(12, bool)
    assert flights.simulate_session(30).crash_mask.any(axis=0).all()


def test_handover_fades_in_after_countdown(unassisted_session):
    _, _, recording = unassisted_session
    weight_changes = np.diff(recording.coach_weight, axis=0)
    assert weight_changes.min() == pytest.approx(-STEP_S / HANDOVER_FADE_S, rel=1e-3)
    countdown_steps = round(COUNTDOWN_S / STEP_S)
    for step, index in np.argwhere(recording.rescue_mask):
        assert (recording.coach_weight[step : step + countdown_steps, index] == 1).all()


def test_assessment_identifies_error_pattern_and_reaction_delay(unassisted_session):
    students, flights, recording = unassisted_session
    assessments = flights.assess_students(recording)
    names = students.profile_names.tolist()
    for assessment, name, delay_s in zip(assessments, names, students.delay_s, strict=True):
        expected_pattern = None if name in ("competent", "mediocre") else name
        expected_delay_s = None if name == "flailing" else pytest.approx(delay_s, abs=0.05)
        assert assessment["habit"] == expected_pattern
        assert assessment["delay_s"] == expected_delay_s
    assert assessments[names.index("reversed")]["reversed"] == ["the rudder when belly-in"]


def test_adaptive_assist_decays_only_for_competent_students():
    plant, students = create_hangar_students(SEED, 2, ("competent", "flailing"))
    flights = CoachedFlights.from_students(plant, students, assist=None)
    flights.simulate_session(60)
    assist = flights.shared_control.assist
    assert assist[students.profile_names == "competent"].max() == 0
    assert assist[students.profile_names == "flailing"].min() > 0.4


def create_flights_with_constant_controls(student_controls, lessons, assist):
    task = TaskOptions(control_mode="all", episode_s=600)
    core = BuiltinCore(task, scenario("hangar"), len(lessons), SEED)
    return CoachedFlights(core, lambda: student_controls, lessons, assist)


@settings(derandomize=True, max_examples=5, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.floats(-1, 1)] * 4), min_size=8, max_size=8), st.floats(0, 1))
def test_constant_controls_are_blended_by_channel_and_never_crash(controls_by_lesson, assist):
    student_controls = np.float32(controls_by_lesson).T.copy()
    flights = create_flights_with_constant_controls(
        student_controls, list(LESSONS.values()), assist
    )
    shared_control = flights.shared_control
    for _ in range(600):
        assert not flights.loop.step().any()
        weight = np.where(shared_control.student_channel_mask, shared_control.coach_weight, 1)
        expected_controls = weight * shared_control.coach_controls + (1 - weight) * student_controls
        assert flights.loop.core.controls == pytest.approx(expected_controls, abs=1e-6)
        assert shared_control.coach_weight.min() >= assist


def test_coach_tracks_lesson_roll_setpoint():
    lessons = [LESSONS[name] for name in ("tail", "side-on", "belly-in", "torque-roll")]
    flights = create_flights_with_constant_controls(np.zeros((4, 4), np.float32), lessons, 1.0)
    plant = flights.loop.core.plant
    initial_heading = compute_heading(plant.state)
    flights.simulate_session(12)
    roll = compute_errors(plant.state, initial_heading)[0, 0]
    expected_roll = np.radians([0, 90, 180, -164])
    assert abs(np.angle(np.exp(1j * (roll - expected_roll)))).max() < 0.1
