"""The coach's setpoints: the lesson's roll, an identification manoeuvre and the hover position."""

import numpy as np

from hoverpilot.coach.options import Lesson
from hoverpilot.control.autopilot import Autopilot
from hoverpilot.control.conventions import AILERON, ELEVATOR, RUDDER
from hoverpilot.envs.core import HoverCore
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import Floats, Mask, get_trainer_center
from hoverpilot.task.rows import Feature

ROLL_GAIN_PER_S = 3
MAX_ROLL_RATE_RPS = np.radians(45)

EXCITATION_START_S = 0.8
EXCITATION_DURATION_S = 3.0
EXCITATION_DISTANCE_M = 0.2
FULL_EXCITATION_EFFECTIVENESS_RPS2 = 20.0
"""Below this tail effectiveness the distance shrinks in proportion, to keep control."""

# The tolerances of `LessonSetpoints.detect_settled`.
SETTLED_DISTANCE_M = 1.0
SETTLED_HEIGHT_ERROR_WEIGHT = 2
SETTLED_SPEED_MPS = 1.0
SETTLED_ROLL_ERROR_DEG = 25.0
SETTLED_ROLL_RATE_RPS = 0.1


class LessonSetpoints:
    """Writes `core.command` for a batch of aircraft, each with its own entry of `lessons`."""

    def __init__(self, core: HoverCore, autopilot: Autopilot, lessons: list[Lesson]) -> None:
        self._core = core
        self._autopilot = autopilot
        self._roll_rad = np.radians([lesson.roll_deg for lesson in lessons])
        self._roll_rate_rps = np.radians([lesson.roll_rate_dps for lesson in lessons])
        self._hover_time_s = np.zeros(core.aircraft_count)
        self._was_recovering = np.zeros(core.aircraft_count, bool)

    def reset_state(self, reset_mask: Mask) -> None:
        """Clear the setpoints of `reset_mask`, except those that an upset recovery controls."""
        self._hover_time_s[reset_mask] = 0
        self._core.command[:, reset_mask & ~self._autopilot.get_status().is_recovering] = 0

    def advance_roll(self, dt: Floats, is_student_flying: Mask) -> None:
        """Turn towards the lesson's roll angle, or roll at its rate while the student flies.

        A continuous roll pauses during a rescue, so that the student retries that orientation.
        """
        setpoint = self._core.command
        status = self._autopilot.get_status()
        roll_error = (self._roll_rad - setpoint[Setpoint.roll]) * (self._roll_rate_rps == 0)
        turn_rate = np.clip(ROLL_GAIN_PER_S * roll_error, -MAX_ROLL_RATE_RPS, MAX_ROLL_RATE_RPS)
        roll_rate = turn_rate + self._roll_rate_rps * is_student_flying
        can_roll = status.active_channels[AILERON] & ~status.is_recovering
        setpoint[Setpoint.roll_rate] = roll_rate * can_roll
        setpoint[Setpoint.roll] += setpoint[Setpoint.roll_rate] * dt

    def advance_excitation(self, dt: Floats) -> None:
        """Move diagonally out and back once per flight, to identify the weathervane moment.

        The velocity is proportional to sin(phase) (1 - cos(phase)), whose acceleration is zero at
        both ends.
        """
        setpoint = self._core.command
        status = self._autopilot.get_status()
        self._hover_time_s = (self._hover_time_s + dt) * ~status.is_recovering
        frequency_rps = 2 * np.pi / EXCITATION_DURATION_S
        phase = frequency_rps * (self._hover_time_s - EXCITATION_START_S)
        is_active = abs(phase - np.pi) < np.pi
        min_effectiveness = abs(status.effectiveness[[ELEVATOR, RUDDER]]).min(axis=0)
        distance_scale = np.minimum(min_effectiveness / FULL_EXCITATION_EFFECTIVENESS_RPS2, 1)
        amplitude_mps = EXCITATION_DISTANCE_M * distance_scale / 2 * frequency_rps * is_active
        velocity = amplitude_mps * np.sin(phase) * (1 - np.cos(phase))
        acceleration = amplitude_mps * frequency_rps * (np.cos(phase) - np.cos(2 * phase))
        setpoint[Setpoint.forward : Setpoint.up] += velocity * dt
        setpoint[Setpoint.velocity_forward : Setpoint.climb] = velocity
        setpoint[Setpoint.acceleration_forward : Setpoint.acceleration_up] = acceleration

    def apply_trainer_center(self) -> Floats:
        """Return the setpoint from which the boundary margin is measured.

        That is the trainer's centre if it is known, and otherwise the current setpoint. An upset
        recovery leaves the setpoint wherever it ended, so that is then moved to the centre too.
        """
        setpoint = self._core.command
        is_recovering = self._autopilot.get_status().is_recovering
        recovery_ended = self._was_recovering & ~is_recovering
        self._was_recovering = is_recovering
        center = get_trainer_center(self._core.plant)
        if center is None:
            return setpoint
        position = complex(*center) * self._core.features.reference_heading.conjugate()
        reference = setpoint.copy()
        reference[Setpoint.forward] = position.real
        reference[Setpoint.right] = position.imag
        setpoint[:, recovery_ended] = reference[:, recovery_ended]
        return reference

    def detect_settled(self) -> Mask:
        """Return the aircraft that hover at their setpoint, in the lesson's orientation."""
        features = self._core.features.table
        weighted_height_error = SETTLED_HEIGHT_ERROR_WEIGHT * features[Feature.altitude_error_m]
        distance_m = np.hypot(features[Feature.radial_m], weighted_height_error)
        speed_mps = np.hypot(features[Feature.speed_mps], features[Feature.climb_mps])
        return (
            (distance_m < SETTLED_DISTANCE_M)
            & (speed_mps < SETTLED_SPEED_MPS)
            & (abs(features[Feature.roll_error_deg]) < SETTLED_ROLL_ERROR_DEG)
            & (abs(self._core.command[Setpoint.roll_rate]) <= SETTLED_ROLL_RATE_RPS)
            & (self._hover_time_s > EXCITATION_START_S)
        )
