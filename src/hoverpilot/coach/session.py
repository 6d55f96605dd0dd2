"""The `coach` command's session: one student's flight, its messages and its log columns."""

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from hoverpilot.coach.debrief import SESSION_KEY, SessionInfo, load_debrief
from hoverpilot.coach.log_columns import LOG_COLUMNS
from hoverpilot.coach.options import LESSONS, CoachOptions, Lesson
from hoverpilot.coach.progress import Progress, read_progress, select_next_lesson
from hoverpilot.coach.safety_monitor import HAZARD_NAMES
from hoverpilot.coach.shared_control import COUNTDOWN_S, SharedControl
from hoverpilot.coach.transmitter import StudentTransmitter
from hoverpilot.control.conventions import THROTTLE
from hoverpilot.envs.core import BuiltinCore
from hoverpilot.envs.protocol import Terminations
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.flight.log import FlightLog
from hoverpilot.flight.state import Floats, Mask, State
from hoverpilot.pilot.control_loop import Callback, ControlLoop
from hoverpilot.pilot.options import SessionOptions
from hoverpilot.pilot.policies import Policy
from hoverpilot.pilot.universal import shipped
from hoverpilot.rflink.start_gate import FLOOR_CLEARANCE_HEIGHT_M
from hoverpilot.sessions.flight_session import FlightSession, open_flight_session
from hoverpilot.sessions.status_panel import format_control
from hoverpilot.sim.conditions import scenario
from hoverpilot.support.run_directory import RUNS_DIRECTORY

TRANSMITTER_TIMEOUT_S = 8.0
"""A warning is logged if no stick has moved in this time."""
MIN_DEBRIEF_DURATION_S = 8.0
"""A session that fails after this time still returns its debrief."""
MIN_DISPLAYED_ASSIST = 0.005
HAZARD_BAR_WIDTH = 20
STDERR_DESCRIPTOR = 2


class CoachSession(Callback):
    """Reports one aircraft's `shared_control` to the student and to the flight log.

    It must precede `shared_control` in the loop's callbacks, so that it sees the blended controls.
    """

    def __init__(self, flight: FlightSession, lesson: Lesson, assist: float | None) -> None:
        assert flight.core.recorder
        self.transmitter = StudentTransmitter(flight)
        self.shared_control = SharedControl(
            flight.control_loop, self.transmitter.read_controls, [lesson], assist
        )
        self._flight = flight
        self._lesson = lesson
        self._rescue_count = 0
        self._has_warned_of_transmitter = False
        self._caption = ""
        self._displayed_countdown_s = round(COUNTDOWN_S)
        self._log_columns = dict.fromkeys(LOG_COLUMNS, 0.0) | {"coach_share": 1.0}
        flight.core.recorder.extra_columns = self._log_columns

    def after_reset(self, loop: ControlLoop, reset_mask: Mask) -> None:
        """Take off if the aircraft starts on the ground."""
        is_on_ground = loop.core.plant.state[State.height] < FLOOR_CLEARANCE_HEIGHT_M
        has_throttle = "throttle" in self._flight.active_channels
        self.shared_control.autopilot.request_upset_recovery(
            reset_mask & is_on_ground & has_throttle
        )

    def before_step(self, loop: ControlLoop) -> None:
        if not self._flight.channels_known:  # defer the handover until the channel check ends
            countdown_s = self.shared_control.countdown_s
            countdown_s.clip(min=1, out=countdown_s)
        self._check_required_channels()

    def override_controls(self, loop: ControlLoop, controls: Floats) -> Floats:
        """Set `LOG_COLUMNS` for this step's row of the flight log. `controls` are unchanged."""
        shared_control = self.shared_control
        status = shared_control.autopilot.get_status()
        rescue_code = self._get_hazard_index() + 1 if shared_control.rescue_mask[0] else 0
        values = np.concatenate(
            [
                shared_control.student_controls[:, 0],
                shared_control.coach_controls[:, 0],
                status.active_channels,
                status.effectiveness[:, 0],
                status.lag_s[:, 0],
                status.hover_trim[:, 0],
                [shared_control.coach_weight[0], shared_control.assist[0], rescue_code],
            ]
        )
        self._log_columns.update(zip(LOG_COLUMNS, values.tolist(), strict=True))
        return controls

    def after_step(self, loop: ControlLoop, terminations: Terminations) -> Terminations:
        flight = self._flight
        self._log_columns["coach_rescue"] = 0.0  # a reset's row would repeat it
        if self.shared_control.rescue_mask[0]:
            self._rescue_count += 1
            flight.log_message(f"I have it: it was {HAZARD_NAMES[self._get_hazard_index()]}.")
        self._update_caption()
        is_transmitter_idle = (
            flight.elapsed_s > TRANSMITTER_TIMEOUT_S and not self.transmitter.has_moved
        )
        if is_transmitter_idle and not self._has_warned_of_transmitter:
            self._has_warned_of_transmitter = True
            flight.log_message(self.transmitter.format_idle_warning(), fault=True)
        return terminations

    def get_panel_rows(self) -> list[tuple[str, str]]:
        """Return the status panel's (label, text) rows."""
        shared_control = self.shared_control
        controls = shared_control.student_controls[:, 0].tolist()
        control_texts = [
            f"{channel} {format_control(channel, control)}"
            for channel, control in zip(CHANNELS, controls, strict=True)
            if channel in self._lesson.channels
        ]
        hazard_level = min(float(shared_control.safety_monitor.hazard_levels.max()), 1)
        hazard_bar = "#" * round(HAZARD_BAR_WIDTH * hazard_level)
        return [
            ("Coach", self._caption),
            ("Flight", f"{self._flight.elapsed_s:.0f} s, rescues: {self._rescue_count}"),
            ("You", "  ".join(control_texts)),
            ("Danger", f"[{hazard_bar:<{HAZARD_BAR_WIDTH}}]"),
        ]

    def _get_hazard_index(self) -> int:
        """Return the index in `HAZARD_NAMES` of the highest hazard level."""
        return int(self.shared_control.safety_monitor.hazard_levels.argmax())

    def _check_required_channels(self) -> None:
        """Raise if the trainer locks a channel that the lesson needs.

        A lesson of all four channels uses whichever are active.
        """
        required_channels: list[Channel] = []
        if len(self._lesson.channels) < len(CHANNELS):
            required_channels += self._lesson.channels
        if self._lesson.has_roll_setpoint:
            required_channels.append("aileron")
        locked_channels = [
            channel for channel in required_channels if channel not in self._flight.active_channels
        ]
        if locked_channels:
            raise HoverpilotError(
                f"The trainer holds the {' and '.join(locked_channels)}; tick every channel in the "
                "Hover Trainer, or give `serve` --control-mode all."
            )

    def _update_caption(self) -> None:
        """Update the caption, and sound the terminal's bell when the countdown's number changes."""
        countdown_s = max(math.ceil(self.shared_control.countdown_s[0]), 0)
        if countdown_s != self._displayed_countdown_s and os.isatty(STDERR_DESCRIPTOR):
            os.write(STDERR_DESCRIPTOR, b"\a")  # the panel strips control codes from sys.stderr
        self._displayed_countdown_s = countdown_s
        self._caption = self._format_caption()
        if self._flight.window:
            self._flight.window.caption = self._caption

    def _format_caption(self) -> str:
        shared_control = self.shared_control
        if self._displayed_countdown_s == 0:
            if shared_control.assist[0] > MIN_DISPLAYED_ASSIST:
                return f"You have it, with {shared_control.assist[0]:.0%} help"
            return "You have it"
        if not shared_control.countdown_mask[0]:
            return "I have it"
        caption = f"Yours in {self._displayed_countdown_s}"
        if "throttle" in self._lesson.channels:
            hover_throttle = shared_control.autopilot.get_status().hover_trim[THROTTLE, 0]
            return f"Throttle to {format_control('throttle', hover_throttle)}. {caption}"
        return caption


def _select_lesson(options: CoachOptions, earlier_sessions: list[Progress]) -> tuple[str, Lesson]:
    """Return the lesson and its name. With other channels than its own, it is named after them."""
    name: str = options.lesson or "all"
    if name == "next":
        name = select_next_lesson(earlier_sessions)
    standard_lesson = LESSONS[name]
    lesson = standard_lesson._replace(channels=options.you or standard_lesson.channels)
    if set(lesson.channels) == set(standard_lesson.channels):
        return name, lesson
    channel_names = ", ".join(lesson.channels)
    return f"{channel_names}, {name}" if lesson.has_roll_setpoint else channel_names, lesson


def _compile_kernels(policy: Policy, lesson: Lesson) -> None:
    """Fly one simulated step, so that no compilation stalls the real flight."""
    loop = policy.pilot(BuiltinCore(policy.task, scenario("calm"), 1))
    centered_controls = np.zeros((len(CHANNELS), 1), np.float32)
    loop.add_callbacks(SharedControl(loop, lambda: centered_controls, [lesson], None))
    loop.reset()
    loop.step()


def run_coach_session(
    coach_options: CoachOptions,
    session_options: SessionOptions,
    log_message: Callable[[str], object],
) -> tuple[dict[str, Any], FlightLog]:
    """Fly a session in a new run directory, and return what `load_debrief` returns for it."""
    earlier_sessions = read_progress(RUNS_DIRECTORY)
    lesson_name, lesson = _select_lesson(coach_options, earlier_sessions)
    policy = shipped()
    metadata: dict[str, object] = {"checkpoint": "the coach"}
    error_message = None
    with open_flight_session(policy, session_options, "coach", metadata, log_message) as flight:
        _compile_kernels(policy, lesson)
        session = CoachSession(flight, lesson, coach_options.assist)
        same_lesson = [earlier for earlier in earlier_sessions if earlier.lesson == lesson_name]
        if coach_options.assist is None and same_lesson:
            session.shared_control.assist[:] = same_lesson[-1].assist
        info = SessionInfo(
            lesson=lesson_name,
            channels=lesson.channels,
            transmitter_hint=session.transmitter.format_idle_warning(),
        )
        event_log = flight.event_log
        event_log.record[SESSION_KEY] = info.model_dump(mode="json")
        event_log.save()
        event_log.log_message(f"You fly the {', '.join(lesson.channels)}. Ctrl-C ends the session.")
        try:
            flight.run([session, session.shared_control], session.get_panel_rows)
        except HoverpilotError as error:
            if flight.elapsed_s < MIN_DEBRIEF_DURATION_S:
                raise
            error_message = str(error)
    if not flight.elapsed_s:  # Ctrl-C came before the first step
        raise KeyboardInterrupt
    return load_debrief(event_log.flight_log_path.parent, event_log.record, error_message)
