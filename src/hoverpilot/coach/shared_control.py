"""Blending of the student's and the coach's controls, with handovers and rescues.

    control = coach_weight * coach_control + (1 - coach_weight) * student_control

The weight is 1 until a countdown ends, and then fades to `assist`. A rescue sets it to 1 and
restarts the countdown, which runs only while the aircraft is settled.
"""

from collections.abc import Callable

import numpy as np

from hoverpilot.coach.lesson_setpoints import LessonSetpoints
from hoverpilot.coach.options import Lesson
from hoverpilot.coach.safety_monitor import SLIDING_HAZARD_INDEX, SafetyMonitor
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import Floats, Mask, State
from hoverpilot.pilot.control_loop import Callback, ControlLoop
from hoverpilot.pilot.universal import UniversalEnvironment

COUNTDOWN_S = 3.0
HANDOVER_FADE_S = 0.6
"""The time in which the coach's weight would fall from 1 to 0."""
SAFE_HAZARD_LEVEL = 0.6
"""Adaptive assistance decays only below this level, and a handover needs a slide level below it."""

INITIAL_ASSIST = 0.5
MAX_ASSIST = 0.9
ASSIST_INCREASE_PER_RESCUE = 0.15
ASSIST_DECAY_S = 60.0
"""The time in which adaptive assistance would fall from 1 to 0 at a hazard level of 0."""


class SharedControl(Callback):
    """Shares a batch of aircraft between their students and the shipped pilot.

    Args:
        loop: The shipped pilot's control loop, to which the caller adds this callback.
        read_student_controls: Returns the (channel, aircraft) controls. Called once per step.
        lessons: Each aircraft's lesson.
        assist: The coach's minimum weight in the students' channels, or None to adapt it.
    """

    def __init__(
        self,
        loop: ControlLoop,
        read_student_controls: Callable[[], Floats],
        lessons: list[Lesson],
        assist: float | None,
    ) -> None:
        assert isinstance(loop.env, UniversalEnvironment)
        aircraft_count = loop.core.aircraft_count
        controls_shape = (len(CHANNELS), aircraft_count)
        self.autopilot = loop.env.autopilot
        self.safety_monitor = SafetyMonitor(self.autopilot)
        self.student_channel_mask = np.array(
            [np.isin(CHANNELS, lesson.channels) for lesson in lessons]
        ).T
        """(channel, aircraft): the channels that the lessons assign to the students."""
        self.assist = np.full(aircraft_count, INITIAL_ASSIST if assist is None else assist)
        self.countdown_s = np.full(aircraft_count, COUNTDOWN_S)
        """The time until the handover. The student flies while it is not positive."""

        # The values of the last step.
        self.coach_weight = np.ones(aircraft_count)
        self.student_controls = np.zeros(controls_shape, np.float32)
        self.coach_controls = np.zeros(controls_shape, np.float32)
        self.countdown_mask = np.zeros(aircraft_count, bool)
        """The aircraft whose countdown ran."""
        self.rescue_mask = np.zeros(aircraft_count, bool)
        """The aircraft whose rescue began."""

        self._read_student_controls = read_student_controls
        self._is_assist_adaptive = assist is None
        self._setpoints = LessonSetpoints(loop.core, self.autopilot, lessons)
        self._gain_reduction = np.zeros(controls_shape)

    def after_reset(self, loop: ControlLoop, reset_mask: Mask) -> None:
        self.countdown_s[reset_mask] = COUNTDOWN_S
        if not loop.core.resumed:  # a resumed flight has the same airplane and setpoint
            self.safety_monitor.reset_state(reset_mask)
            self._setpoints.reset_state(reset_mask)

    def before_step(self, loop: ControlLoop) -> None:
        """Freeze the autopilot's gain adaptation while the student causes the control chatter."""
        gain_reduction = self.autopilot.get_status().gain_reduction
        self._gain_reduction = np.where(self.coach_weight < 1, self._gain_reduction, gain_reduction)
        self.autopilot.set_gain_reduction(self._gain_reduction)

    def override_controls(self, loop: ControlLoop, controls: Floats) -> Floats:
        """Return the coach's `controls` blended with the student's, or alone in a rescue."""
        state = loop.core.plant.state
        dt = state[State.dt]
        self.student_controls = self._read_student_controls()
        self.coach_controls = controls.copy()
        self._setpoints.advance_roll(dt, is_student_flying=self.countdown_s <= 0)
        self._setpoints.advance_excitation(dt)
        margin_reference = self._setpoints.apply_trainer_center()
        self._advance_countdown(dt)

        self.coach_weight = np.clip(1 + self.countdown_s / HANDOVER_FADE_S, self.assist, 1)
        blended_controls = self._blend_controls()
        is_hazardous = self.safety_monitor.detect_hazards(state, blended_controls, margin_reference)
        self.rescue_mask = is_hazardous & (self.coach_weight < 1)
        self.countdown_s[self.rescue_mask] = COUNTDOWN_S
        self.coach_weight[self.rescue_mask] = 1
        if self._is_assist_adaptive:
            self._adapt_assist(dt)
        return np.where(self.rescue_mask, self.coach_controls, blended_controls)

    def _advance_countdown(self, dt: Floats) -> None:
        slide_level = self.safety_monitor.hazard_levels[SLIDING_HAZARD_INDEX]
        is_ready = self._setpoints.detect_settled() & (slide_level < SAFE_HAZARD_LEVEL)
        self.countdown_mask = (self.countdown_s <= 0) | is_ready
        self.countdown_s -= dt * self.countdown_mask

    def _blend_controls(self) -> Floats:
        """Return the blend in the students' active channels, and the coach's controls elsewhere."""
        weight = self.coach_weight
        blend = weight * self.coach_controls + (1 - weight) * self.student_controls
        is_shared = self.student_channel_mask & self.autopilot.get_status().active_channels[:, None]
        return np.where(is_shared, blend.astype(np.float32), self.coach_controls)

    def _adapt_assist(self, dt: Floats) -> None:
        """Increase `assist` at a rescue, and decrease it in proportion to the safety margin."""
        is_handover_complete = self.countdown_s < -HANDOVER_FADE_S
        hazard_level = self.safety_monitor.hazard_levels.max(axis=0)
        safety_margin = is_handover_complete * (1 - hazard_level / SAFE_HAZARD_LEVEL).clip(min=0)
        change = ASSIST_INCREASE_PER_RESCUE * self.rescue_mask - safety_margin * dt / ASSIST_DECAY_S
        self.assist = np.clip(self.assist + change, 0, MAX_ASSIST)
