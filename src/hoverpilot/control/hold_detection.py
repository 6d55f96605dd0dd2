"""Detection of a simulator that holds the aircraft still after a reset, while its clock runs.

A held aircraft does not respond to the controls, so the estimator would conclude that they have no
effect, and would command full deflections at the release. The autopilot therefore restarts the
estimation on each step of a hold.

A hold is recognized by a pose that is exactly equal to the first pose of the flight. A free
aircraft that starts in exact equilibrium also counts as held until its first control takes effect,
because the two cannot be distinguished, and even a few steps of a hold corrupt the estimates.
"""

from typing import Annotated

from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.conventions import StateColumn
from hoverpilot.control.motion import MAX_FLOOR_HEIGHT_M
from hoverpilot.control.records import Array
from hoverpilot.flight.state import State

POSE_ROWS = tuple(
    row.value
    for row in (State.north, State.east, State.down, State.qw, State.qx, State.qy, State.qz)
)
MAX_HOLD_S = 10.0
"""After this the estimation resumes, in case the excitation was too small to move the aircraft."""


class HoldDetectionState:
    """The state of one aircraft."""

    initial_pose: Annotated[Array[float], len(POSE_ROWS)]
    stationary_s: float
    """The time from the start of the flight to the last state that had the initial pose."""
    has_moved: bool


@compile_in_kernels
def reset_hold_detection(hold: HoldDetectionState, state: StateColumn) -> None:
    """Start a flight at `state`."""
    for index in range(len(POSE_ROWS)):
        hold.initial_pose[index] = state[POSE_ROWS[index]]
    hold.stationary_s = 0.0
    hold.has_moved = False


@compile_in_kernels
def detect_hold(hold: HoldDetectionState, state: StateColumn) -> bool:
    """Update `hold` with the next `state`, and return whether the simulator holds the aircraft.

    An aircraft that is low enough to rest on the ground or the floor is never regarded as held,
    because it stays there until the estimator has increased or reversed its controls.
    """
    for index in range(len(POSE_ROWS)):
        if state[POSE_ROWS[index]] != hold.initial_pose[index]:
            hold.has_moved = True
    if hold.has_moved or state[State.height] < MAX_FLOOR_HEIGHT_M:
        return False
    hold.stationary_s += state[State.dt]
    return hold.stationary_s < MAX_HOLD_S
