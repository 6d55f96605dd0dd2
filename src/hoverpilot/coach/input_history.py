"""The tracking errors that the student saw, and their controls, resampled at `STEP_S`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoverpilot.flight.state import STEP_S, Doubles, FlightState, Mask, State
from hoverpilot.support.kernels import compute_body_axes

ORIENTATIONS = ("canopy-in", "side-on", "belly-in")
ORIENTATION_BOUNDARIES_RAD = np.radians([45, 135])
"""The absolute roll angles that separate `ORIENTATIONS`."""
IDLE_WINDOW_STEPS = 10
MAX_IDLE_WINDOW_TRAVEL = 0.004
MAX_IDLE_STEP_TRAVEL = 0.001


class PilotInputHistory(NamedTuple):
    """Each state's errors, aligned with the controls that the student applied next."""

    errors: Doubles
    """(4, channel, step): angle in rad, rate in rad/s, position in m and velocity in m/s. The
    throttle's angle and rate are height and climb rate. A positive control increases each."""
    controls: Doubles
    """(channel, step)."""
    is_student_flying: Mask
    orientation: NDArray[np.intp]
    """(step,) indices into `ORIENTATIONS`."""

    @classmethod
    def from_log(
        cls,
        state: FlightState,
        student_controls: NDArray[np.floating],
        coach_weight: NDArray[np.floating],
        control_signs: ArrayLike,
        flight_numbers: NDArray[np.int64] | None = None,
    ) -> PilotInputHistory:
        """Resample a flight log, in which each row's controls are those that led to its state.

        Args:
            state: (State, row).
            student_controls: (channel, row).
            coach_weight: (row,) the coach's weight in the student's channels.
            control_signs: (channel,) the sign of each channel's control effectiveness.
            flight_numbers: (row,). Orientations are relative to each flight's first heading. By
                default, a flight begins at each row whose dt is 0.
        """
        w, x, y, z = state[State.qw : State.qz + 1].astype(float)
        _, wing_axis, belly_axis = compute_body_axes.py_func(w, x, y, z)
        # Rotates north + i east into the frame whose real axis is the belly's heading.
        to_heading_frame = np.exp(-2j * np.angle(w + y + 1j * (z - x)))
        if flight_numbers is None:
            is_flight_start = state[State.dt] <= 0
        else:
            is_flight_start = np.diff(flight_numbers, prepend=-1) != 0
        start_rows = np.maximum.accumulate(np.where(is_flight_start, np.arange(len(w)), 0))
        roll_rad = np.angle(to_heading_frame / to_heading_frame[start_rows])
        position = (state[State.north] + 1j * state[State.east]) * to_heading_frame
        velocity = (
            state[State.velocity_north] + 1j * state[State.velocity_east]
        ) * to_heading_frame
        zeros = np.zeros_like(w)
        errors = np.array(
            [
                [roll_rad, belly_axis[2], -state[State.down], wing_axis[2]],
                [state[State.p], -state[State.q], -state[State.velocity_down], state[State.r]],
                [zeros, position.real, zeros, position.imag],
                [zeros, velocity.real, zeros, velocity.imag],
            ]
        )
        orientation = np.digitize(abs(roll_rad), ORIENTATION_BOUNDARIES_RAD)
        time_s = np.cumsum(state[State.dt], dtype=float)
        rows = np.searchsorted(time_s, np.arange(STEP_S / 2, time_s[-1], STEP_S))
        return cls(
            errors=errors[..., rows - 1] * np.reshape(control_signs, (-1, 1)),
            controls=student_controls[:, rows].astype(float),
            is_student_flying=coach_weight[rows] < 1,
            orientation=orientation[rows - 1],
        )

    def detect_idle_steps(self, channels: list[int]) -> Mask:
        """Return the steps at which none of `channels` has moved in `IDLE_WINDOW_STEPS`."""
        controls = self.controls[channels]
        window_travel = abs(controls - np.roll(controls, IDLE_WINDOW_STEPS, axis=1))
        step_travel = abs(controls - np.roll(controls, 1, axis=1))
        has_moved = (window_travel > MAX_IDLE_WINDOW_TRAVEL) | (step_travel > MAX_IDLE_STEP_TRAVEL)
        return ~has_moved.any(axis=0)


def compute_moving_sum(values: Doubles | Mask, half_width: int) -> Doubles:
    """Return the sum of `values` over a centred window of `2 * half_width + 1` steps."""
    return np.convolve(values, np.ones(2 * half_width + 1))[half_width:-half_width]
