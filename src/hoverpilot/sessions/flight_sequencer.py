"""`fly`: reach a hover, hold it or fly a routine, and summarize the flight."""

import math
from array import array
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hoverpilot.control.flight_phase import FlightPhase
from hoverpilot.envs.protocol import Terminations
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import BOUNDARY_RADIUS_M, START_HEIGHT_M, Mask, State
from hoverpilot.pilot.control_loop import Callback, ControlLoop
from hoverpilot.pilot.options import SessionOptions
from hoverpilot.pilot.policies import Policy
from hoverpilot.rflink.start_gate import FLOOR_CLEARANCE_HEIGHT_M, is_repositioned_by_trainer
from hoverpilot.serve.simulation import TRAINER_FLOOR_HEIGHT_M
from hoverpilot.sessions.channel_estimates import (
    ChannelEstimates,
    collect_channel_estimates,
    format_channel_estimates,
)
from hoverpilot.sessions.flight_session import FlightSession, open_flight_session
from hoverpilot.sessions.flight_setup import get_delay_warning
from hoverpilot.sessions.hover_failure import HoverFailureAnalyzer
from hoverpilot.sessions.sequencer_phase import (
    PHASE_LABELS,
    RECOVERY_PHASES,
    SETTLED_PHASES,
    TRANSITIONS,
    SequencerEvent,
    SequencerPhase,
)
from hoverpilot.sessions.status_panel import PanelRows, format_control, format_panel_rows
from hoverpilot.task.routines import Follower, Routine
from hoverpilot.task.rows import Feature, Termination

MIN_SETTLING_S = 2.0
MAX_SETTLING_S = 10.0
"""Settling ends after the minimum if the aircraft is steady, and otherwise after the maximum."""
MAX_STEADY_DISTANCE_M = 0.08
MAX_STEADY_SPEED_MPS = 0.08
HOVER_TIMEOUT_S = 25.0
"""A flight that stays this long in one phase without having settled is restarted."""
MAX_TRACKING_DISTANCE_M = 0.5
MAX_TRACKING_ROLL_ERROR_DEG = 45.0
CHANNEL_CHECK_INTERVAL_S = 3.0
"""Beyond either tracking limit, the channels are checked for a swap at this interval."""
MAX_ROUTINE_ATTEMPTS = 6
"""A routine starts again after each crash, interruption or upset recovery."""
FAILED_ATTEMPTS_BEFORE_DIAGNOSIS = 3
HEIGHT_TOLERANCE_M = 0.03
MAX_STATIONARY_SETPOINT_RATE = 1e-3
"""In m/s or rad/s."""
TRIM_HOLDOFF_S = 4.0
"""The time after a manoeuvre until the autopilot's trims are those of a hover again."""
SETTLING_TRIM_FILTER_GAIN = 0.1
SETTLED_TRIM_FILTER_GAIN = 0.02
"""Per step. The filter is faster while settling, because a routine may start right after it."""

_POSITION_ERROR_ROWS = [Feature.forward_m, Feature.right_m, Feature.altitude_error_m]
_VELOCITY_ROWS = [Feature.velocity_forward_mps, Feature.velocity_right_mps, Feature.climb_mps]
_CONTROL_CHANGE_ROWS = [Feature[f"{channel}_change"] for channel in CHANNELS]
_SETPOINT_RATE_ROWS = [
    Setpoint.velocity_forward,
    Setpoint.velocity_right,
    Setpoint.climb,
    Setpoint.roll_rate,
]


class FlightSequencer(Callback):
    """Leads the aircraft of `session` to a hover and through `routine`, and records its errors.

    Attributes:
        phase: The current `SequencerPhase`.
        phase_start_s: The session's elapsed time at the last transition.
        follower: The setpoint generator of the latest attempt at the routine, if there was one.
    """

    def __init__(self, session: FlightSession, routine: Routine | None) -> None:
        self.session = session
        self.core = session.core
        self.routine = routine
        self.follower: Follower | None = None
        self.phase = SequencerPhase.INITIALIZING
        self.phase_start_s = 0.0
        self._features = self.core.features.table[:, 0]  # a view, which follows the flight
        self._settled_distances_m = array("f")
        self._settled_control_changes = array("f")
        self._filtered_trims = np.zeros(len(CHANNELS))
        self._trim_holdoff_end_s = 0.0
        self._last_channel_check_s = 0.0
        self._failed_attempt_count = 0
        self._has_reported_floor = False
        self._failure_analyzer = HoverFailureAnalyzer()
        self._routine_start_setpoint = self.core.command.copy()
        self._log_columns = self.core.recorder.extra_columns if self.core.recorder else {}
        self._log_columns["settled"] = False

    @property
    def _setpoint_height_m(self) -> float:
        return float(self._features[State.height] - self._features[Feature.altitude_error_m])

    def _compute_norm(self, rows: list[Feature]) -> float:
        return math.hypot(*self._features[rows].tolist())

    def _apply_event(self, event: SequencerEvent) -> None:
        self.phase = TRANSITIONS[self.phase, event]
        self.phase_start_s = self.session.elapsed_s

    def after_reset(self, loop: ControlLoop, reset_mask: Mask) -> None:
        """Start a new flight in the settling phase, and request a climb if it starts too low."""
        if not reset_mask[0]:
            return
        self._failure_analyzer.record_step(self.core.plant.state, self.core.controls)
        min_height_m = FLOOR_CLEARANCE_HEIGHT_M
        if self.routine:
            min_height_m = START_HEIGHT_M - HEIGHT_TOLERANCE_M
        autopilot = self.session.autopilot
        can_climb = "throttle" in self.session.active_channels
        if autopilot and can_climb and self._setpoint_height_m < min_height_m:
            autopilot.request_upset_recovery(reset_mask)
        self._apply_event(SequencerEvent.FLIGHT_STARTED)

    def before_step(self, loop: ControlLoop) -> None:
        """Write the routine's next setpoint."""
        if self.phase is SequencerPhase.ROUTINE and self.follower:
            self.core.command[:] = self.follower.advance(self.core.features.table)
            if self.follower.finished[0]:
                self.session.is_finished = True
            self._report_floor_contact()
        self._log_columns["settled"] = self.phase in SETTLED_PHASES

    def after_step(self, loop: ControlLoop, terminations: Terminations) -> Terminations:
        """Record the step and advance the phase. A timeout becomes an interruption."""
        session = self.session
        self._log_columns["settled"] = False  # for the row that a reset would log
        self._failure_analyzer.record_step(self.core.plant.state, self.core.controls)
        self._update_trim_filter()
        phase_duration_s = session.elapsed_s - self.phase_start_s
        has_large_error = (
            self._compute_norm(_POSITION_ERROR_ROWS) > MAX_TRACKING_DISTANCE_M
            or abs(self._features[Feature.roll_error_deg]) > MAX_TRACKING_ROLL_ERROR_DEG
        )

        if self.phase in SETTLED_PHASES:
            self._record_errors()
        elif phase_duration_s > HOVER_TIMEOUT_S:
            self._abort_attempt()
            terminations = np.array([Termination.interrupted], np.int8)
        elif self.phase in RECOVERY_PHASES and not session.is_recovering:
            self._apply_event(SequencerEvent.RECOVERY_ENDED)
        elif self.phase is SequencerPhase.SETTLING and not has_large_error:
            self._finish_settling_if_ready(phase_duration_s)

        is_check_due = session.elapsed_s > self._last_channel_check_s + CHANNEL_CHECK_INTERVAL_S
        if terminations[0] not in (Termination.none, Termination.time_limit):
            self._prepare_restart()
            self._record_failed_attempt()
        elif session.is_recovering and self.phase not in RECOVERY_PHASES:
            self._enter_recovery()
            if phase_duration_s:  # otherwise the flight started in this recovery
                self._record_failed_attempt()
        elif has_large_error and is_check_due:
            self._last_channel_check_s = session.elapsed_s
            session.check_channels()
        return terminations

    def _update_trim_filter(self) -> None:
        """Low-pass filter the autopilot's trims, except in a recovery or near a manoeuvre."""
        session = self.session
        if abs(self.core.command[_SETPOINT_RATE_ROWS]).max() > MAX_STATIONARY_SETPOINT_RATE:
            self._trim_holdoff_end_s = session.elapsed_s + TRIM_HOLDOFF_S
        elif (
            session.autopilot
            and not session.is_recovering
            and session.elapsed_s >= self._trim_holdoff_end_s
        ):
            is_settled = self.phase in SETTLED_PHASES
            gain = SETTLED_TRIM_FILTER_GAIN if is_settled else SETTLING_TRIM_FILTER_GAIN
            trims = session.autopilot.get_status().trim[:, 0].clip(-1, 1)
            self._filtered_trims += gain * (trims - self._filtered_trims)

    def _record_errors(self) -> None:
        self._settled_distances_m.append(self._compute_norm(_POSITION_ERROR_ROWS))
        total_change = float(abs(self._features[_CONTROL_CHANGE_ROWS]).sum())
        self._settled_control_changes.append(total_change / len(self.session.active_channels))

    def _finish_settling_if_ready(self, settling_s: float) -> None:
        """Start the hover or the routine if `settling_s`, the time in this phase, is sufficient."""
        session = self.session
        is_steady = (
            self._compute_norm(_POSITION_ERROR_ROWS) < MAX_STEADY_DISTANCE_M
            and self._compute_norm(_VELOCITY_ROWS) < MAX_STEADY_SPEED_MPS
        )
        required_s = MIN_SETTLING_S if is_steady and session.channels_known else MAX_SETTLING_S
        if settling_s < required_s:
            return
        height_m = self._setpoint_height_m
        session.log_message(f"Hovering {height_m:.1f} m up.")
        if not self.routine:
            self._apply_event(SequencerEvent.HOVER_STARTED)
            return
        self._apply_event(SequencerEvent.ROUTINE_STARTED)
        self.routine.check_feasible(height_m, self.core.task.radius_m, session.active_channels)
        self._routine_start_setpoint = self.core.command.copy()
        self.follower = Follower(self.routine, self.core.command)
        session.log_message(
            f"Flying {self.routine.source}, which takes {self.routine.duration_s:.0f} s."
        )

    def _enter_recovery(self) -> None:
        """Enter the phase of the recovery that the autopilot has started."""
        assert self.session.autopilot
        if self.session.autopilot.get_status().phase[0] == FlightPhase.GROUND_ROLL:
            self._apply_event(SequencerEvent.TAKEOFF_STARTED)
        else:
            self._apply_event(SequencerEvent.RECOVERY_STARTED)
        self.session.log_message(f"{PHASE_LABELS[self.phase].capitalize()}.")

    def _abort_attempt(self) -> None:
        """Report that `HOVER_TIMEOUT_S` has expired, and request a reset from the simulator."""
        session = self.session
        session.check_channels()
        if self._settled_distances_m:
            session.log_message(f"No hover after {HOVER_TIMEOUT_S:g} s.", fault=True)
        else:
            self._report_hover_failure()
        if session.link:
            session.link.interruption_reason = "a reset was asked for"
            session.link.request_reset()

    def _prepare_restart(self) -> None:
        """Clear the setpoint for a new flight, and select the one that a resumed flight gets."""
        resume_setpoint = self.core.resume_command
        if self.phase is SequencerPhase.ROUTINE:
            resume_setpoint = self._routine_start_setpoint
        self.core.set_command()
        self.core.resume_command = resume_setpoint

    def _record_failed_attempt(self) -> None:
        self._failed_attempt_count += 1
        if self.routine and self._failed_attempt_count == MAX_ROUTINE_ATTEMPTS:
            self.session.is_finished = True
        has_settled = len(self._settled_distances_m) > 0
        if self._failed_attempt_count == FAILED_ATTEMPTS_BEFORE_DIAGNOSIS and not has_settled:
            self._report_hover_failure()

    def _report_hover_failure(self) -> None:
        session = self.session
        link_delay_s = session.link.delay_s if session.link else 0.0
        cause = self._failure_analyzer.diagnose(session.active_channels, link_delay_s)
        session.log_message(f"It does not reach a hover. {cause}", fault=True)

    def _report_floor_contact(self) -> None:
        """Log a fault, once, if the trainer's floor holds the aircraft above its setpoint."""
        session = self.session
        if self._has_reported_floor or not session.link:
            return
        floor_distance_m = abs(self._features[State.height] - TRAINER_FLOOR_HEIGHT_M)
        setpoint_depth_m = TRAINER_FLOOR_HEIGHT_M - self._setpoint_height_m
        is_blocked = floor_distance_m < HEIGHT_TOLERANCE_M < setpoint_depth_m
        if is_blocked and not is_repositioned_by_trainer(session.active_channels):
            self._has_reported_floor = True
            session.log_message(
                f"The trainer's floor stops it {TRAINER_FLOOR_HEIGHT_M} m up, which costs points; "
                "tick the elevator too, or raise up_m.",
                fault=True,
            )

    def get_panel_rows(self) -> PanelRows:
        """Return the rows of the status panel."""
        session = self.session
        activity = PHASE_LABELS[self.phase]
        if self.phase is SequencerPhase.ROUTINE and (follower := self.follower):
            routine = follower.routine
            step_count = len(routine.steps)
            step_number = min(routine.get_step_indices(follower.clock_s)[0] + 1, step_count)
            activity = f"{routine.source}, step {step_number} of {step_count}"
        distance_m = self._compute_norm(_POSITION_ERROR_ROWS)
        height_m = self._features[State.height]
        controls = "  ".join(
            f"{channel} {format_control(channel, self._features[Feature[channel]])}"
            for channel in session.active_channels
        )
        link = f"{1000 * session.link.delay_s:.0f} ms of delay" if session.link else "built in"
        return [
            ("Flight", f"{activity}; {session.elapsed_s:.0f} s, crashes: {session.crash_count}"),
            ("Position", f"{distance_m:.2f} m from the spot, {height_m:.2f} m up"),
            ("Sticks", controls),
            ("Link", link),
            *format_channel_estimates(self._get_channel_estimates()),
        ]

    def _get_channel_estimates(self) -> ChannelEstimates:
        if self.session.autopilot is None:
            return {}
        status = self.session.autopilot.get_status()
        return collect_channel_estimates(status, self._filtered_trims, self.session.active_channels)

    def get_summary(self) -> dict[str, Any]:
        """Return the results that `fly --json` prints. The metrics are None if it never settled."""
        session = self.session
        distance_p95_m = None
        mean_control_change = None
        if self._settled_distances_m:
            distance_p95_m = float(np.percentile(self._settled_distances_m, 95))
            mean_control_change = float(np.mean(self._settled_control_changes))
        summary = {
            "flown_s": round(session.elapsed_s, 2),
            "crashes": session.crash_count,
            "interruptions": session.interruption_count,
            "live_channels": session.active_channels,
            "distance_p95_m": distance_p95_m,
            "stick_change_mean": mean_control_change,
            "learned": self._get_channel_estimates(),
            "link": session.link.take_statistics() if session.link else None,
        }
        if self.routine:
            summary |= _summarize_routine(self.routine, self.follower)
        return summary


def _summarize_routine(routine: Routine, follower: Follower | None) -> dict[str, Any]:
    """Return the `routine` and `scores` entries of the summary."""
    scores = follower.scores() if follower else []
    steps = [score._asdict() | {"slowed": score.slowed, "points": score.points} for score in scores]
    is_completed = len(scores) == len(routine.steps) and scores[-1].completed
    score_lines = [str(score) for score in scores]
    if not is_completed:
        score_lines.append("The routine was not completed.")
    return {
        "routine": {"name": routine.source, "completed": is_completed, "steps": steps},
        "scores": score_lines,
    }


def _validate_routine(routine: Routine, policy: Policy, options: SessionOptions) -> str | None:
    """Raise `HoverpilotError` if `routine` needs a channel that `policy` does not control.

    Return a warning if it would leave the boundary of the backend's Hover Trainer.
    """
    routine.check_feasible(math.inf, 0, policy.task.mode.channels)
    capabilities = options.backend.capabilities
    may_be_in_trainer = capabilities.is_real_time and capabilities.has_hover_trainer
    try:
        routine.check_feasible(math.inf, BOUNDARY_RADIUS_M if may_be_in_trainer else 0.0)
    except HoverpilotError as error:
        return f"If this is the Hover Trainer: {error}"
    return None


def _finish_flight(sequencer: FlightSequencer) -> dict[str, Any]:
    """Return control to the transmitter, then add the summary to the record, and return it."""
    sequencer.core.close()
    summary = sequencer.get_summary()
    sequencer.session.event_log.record |= summary
    return summary


def _log_summary(
    summary: dict[str, Any], elapsed_s: float, log_message: Callable[[str], object]
) -> None:
    if estimates := format_panel_rows(format_channel_estimates(summary["learned"])):
        log_message(f"\nWhat it learned of the airplane:\n{estimates}\n")
    for line in summary.get("scores", ()):
        log_message(line)
    if summary["distance_p95_m"] is None:
        accuracy = "It did not get into a steady hover."
    else:
        accuracy = f"It kept within {summary['distance_p95_m']:.3f} m of the spot 95% of the time."
    crash_count = summary["crashes"]
    crashes = {0: "no crash", 1: "1 crash"}.get(crash_count, f"{crash_count} crashes")
    log_message(f"Flew {elapsed_s:.0f} s with {crashes}. {accuracy}")


def run_flight_sequence(
    policy: Policy,
    options: SessionOptions,
    routine: Routine | None = None,
    metadata: Mapping[str, Any] = {},
    log_message: Callable[[str], object] = print,
) -> dict[str, Any]:
    """Hover with `policy`, or fly `routine`, and return the summary with the run's `folder`.

    The summary and `metadata` are also saved in the record of the new run directory.
    """
    boundary_warning = _validate_routine(routine, policy, options) if routine else None
    with open_flight_session(policy, options, "fly", metadata, log_message) as session:
        event_log = session.event_log
        if boundary_warning:
            event_log.log_message(boundary_warning)
        sequencer = FlightSequencer(session, routine)
        try:
            session.run([sequencer], sequencer.get_panel_rows)
        except Exception:
            for line in _finish_flight(sequencer).get("scores", ()):
                event_log.log_message(line)
            raise
        if delay_warning := get_delay_warning(policy, session.core):
            event_log.log_message(delay_warning, fault=True)
        summary = _finish_flight(sequencer)
    _log_summary(summary, session.elapsed_s, log_message)
    return summary | {"folder": str(event_log.flight_log_path.parent)}
