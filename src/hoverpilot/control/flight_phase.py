"""The flight phase: its transition table, and the conditions that raise each event."""

import cmath
import math
from enum import IntEnum

import numpy as np

from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.conventions import DOWN, BodyAxes, SetpointColumn, StateColumn
from hoverpilot.control.geometry import compute_heading, compute_norm
from hoverpilot.control.motion import MIN_UPRIGHT_COSINE, MotionState
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import State


class FlightPhase(IntEnum):
    """What the autopilot is doing. Snapshots store these values."""

    UNINITIALIZED = 0
    """No flight state has been received since the last reset."""
    HOVER = 1
    """Tracking the setpoint."""
    UPSET_RECOVERY = 2
    """Ignoring the setpoint, to reach a hover anywhere. This includes the climb of a take-off."""
    GROUND_ROLL = 3
    """The part of a take-off on the wheels, in which only the elevator and the throttle move."""


class PhaseEvent(IntEnum):
    """What can change the flight phase."""

    STARTED_IN_HOVER = 0
    STARTED_IN_UPSET = 1
    STARTED_ON_GROUND = 2
    LIFTED_OFF = 3
    DIVERGED = 4
    RECOVERY_REQUESTED = 5
    STABILIZED = 6


TRANSITIONS: dict[tuple[FlightPhase, PhaseEvent], FlightPhase] = {
    # A new flight can start in any phase.
    **{(phase, PhaseEvent.STARTED_IN_HOVER): FlightPhase.HOVER for phase in FlightPhase},
    **{(phase, PhaseEvent.STARTED_IN_UPSET): FlightPhase.UPSET_RECOVERY for phase in FlightPhase},
    **{(phase, PhaseEvent.STARTED_ON_GROUND): FlightPhase.GROUND_ROLL for phase in FlightPhase},
    (FlightPhase.HOVER, PhaseEvent.DIVERGED): FlightPhase.UPSET_RECOVERY,
    (FlightPhase.HOVER, PhaseEvent.RECOVERY_REQUESTED): FlightPhase.UPSET_RECOVERY,
    (FlightPhase.UPSET_RECOVERY, PhaseEvent.STABILIZED): FlightPhase.HOVER,
    (FlightPhase.GROUND_ROLL, PhaseEvent.LIFTED_OFF): FlightPhase.UPSET_RECOVERY,
    (FlightPhase.GROUND_ROLL, PhaseEvent.STABILIZED): FlightPhase.HOVER,
}
"""The next phase for each (phase, event). Any other combination leaves the phase unchanged."""

NEXT_PHASE = np.array(
    [[TRANSITIONS.get((phase, event), phase) for event in PhaseEvent] for phase in FlightPhase]
)
"""`TRANSITIONS` as an array that is indexed by [phase, event], for compiled code."""

MAX_HOVER_START_SPEED_MPS = 4.0
TILT_RATE_RADIUS_M = 2.0
"""Converts a tilt rate to a speed, for the comparison with `MAX_HOVER_START_SPEED_MPS`."""
MAX_GROUND_START_HEIGHT_M = 1.0
MAX_GROUND_START_SPEED_MPS = 1.0
LIFT_OFF_HEIGHT_GAIN_M = 0.05
LIFT_OFF_PITCH_SINE_GAIN = 0.05
DIVERGENCE_DISTANCE_M = 8.0
DIVERGENCE_SPEED_MPS = 2.0
MIN_STEADY_TILT_COSINE = 0.95
MAX_STEADY_SPEED_MPS = 0.7
SAFE_HEIGHT_M = 2.0
"""A recovery with an active throttle ends only above this height."""
RECOVERY_TARGET_HEIGHT_M = SAFE_HEIGHT_M + 0.5


class FlightPhaseState:
    """The flight phase of one aircraft."""

    phase: int
    """A `FlightPhase`."""
    initial_height_m: float
    initial_pitch_sine: float


@compile_in_kernels
def apply_event(flight: FlightPhaseState, event: PhaseEvent) -> None:
    """Make the transition that `TRANSITIONS` gives for `event`."""
    flight.phase = NEXT_PHASE[flight.phase, event.value]


@compile_in_kernels
def is_recovering(flight: FlightPhaseState) -> bool:
    """Return whether the aircraft is on its way to a hover, from the air or from the ground."""
    return flight.phase == FlightPhase.UPSET_RECOVERY or flight.phase == FlightPhase.GROUND_ROLL


@compile_in_kernels
def start_flight_phase(flight: FlightPhaseState, state: StateColumn, axes: BodyAxes) -> None:
    """Select the first phase of a flight that starts at `state`."""
    nose, _, _ = axes
    flight.initial_height_m = state[State.height]
    flight.initial_pitch_sine = -nose[DOWN]
    ground_speed = compute_norm(complex(state[State.velocity_north], state[State.velocity_east]))
    tilt_rate = math.hypot(state[State.q], state[State.r])
    total_speed = ground_speed + abs(state[State.velocity_down]) + TILT_RATE_RADIUS_M * tilt_rate
    is_low = state[State.height] < MAX_GROUND_START_HEIGHT_M
    if -nose[DOWN] >= MIN_UPRIGHT_COSINE and total_speed <= MAX_HOVER_START_SPEED_MPS:
        apply_event(flight, PhaseEvent.STARTED_IN_HOVER)
    elif is_low and ground_speed < MAX_GROUND_START_SPEED_MPS:
        apply_event(flight, PhaseEvent.STARTED_ON_GROUND)
    else:
        apply_event(flight, PhaseEvent.STARTED_IN_UPSET)


@compile_in_kernels
def has_lifted_off(flight: FlightPhaseState, state: StateColumn, axes: BodyAxes) -> bool:
    """Return whether the nose or the whole aircraft has risen since the start of the flight."""
    nose, _, _ = axes
    return (
        -nose[DOWN] > flight.initial_pitch_sine + LIFT_OFF_PITCH_SINE_GAIN
        or state[State.height] > flight.initial_height_m + LIFT_OFF_HEIGHT_GAIN_M
    )


@compile_in_kernels
def _compute_setpoint_frame_position(state: StateColumn, motion: MotionState) -> complex:
    """Return the horizontal position in the setpoint's frame, as forward + i right."""
    return complex(state[State.north], state[State.east]) * motion.reference_heading.conjugate()


@compile_in_kernels
def has_diverged(state: StateColumn, setpoint: SetpointColumn, motion: MotionState) -> bool:
    """Return whether the aircraft is far from `setpoint` and moving away from it quickly."""
    target = complex(setpoint[Setpoint.forward], setpoint[Setpoint.right])
    error = (_compute_setpoint_frame_position(state, motion) - target) * motion.reference_heading
    distance_m = compute_norm(error)
    velocity_dot_error = (motion.horizontal_velocity_mps * error.conjugate()).real
    return (
        distance_m > DIVERGENCE_DISTANCE_M
        and velocity_dot_error > DIVERGENCE_SPEED_MPS * distance_m
    )


@compile_in_kernels
def is_steady_hover(axes: BodyAxes, motion: MotionState) -> bool:
    """Return whether the aircraft is nearly vertical and nearly at rest."""
    nose, _, _ = axes
    speed_squared = compute_norm(motion.horizontal_velocity_mps) ** 2 + motion.sink_rate_mps**2
    return -nose[DOWN] > MIN_STEADY_TILT_COSINE and speed_squared < MAX_STEADY_SPEED_MPS**2


@compile_in_kernels
def move_setpoint_to_aircraft(
    setpoint: SetpointColumn, state: StateColumn, axes: BodyAxes, motion: MotionState
) -> None:
    """Overwrite `setpoint` with a stationary hover at the current position and heading."""
    position = _compute_setpoint_frame_position(state, motion)
    for row in range(len(setpoint)):
        setpoint[row] = 0.0
    setpoint[Setpoint.forward] = position.real
    setpoint[Setpoint.right] = position.imag
    setpoint[Setpoint.up] = -state[State.down]
    setpoint[Setpoint.roll] = cmath.phase(
        motion.reference_heading * compute_heading(axes).conjugate()
    )
