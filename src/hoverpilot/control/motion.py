"""Quantities derived from consecutive flight states.

Accelerations are backward differences over one step. The specific force is the acceleration less
gravity; its component along the nose is the thrust. The dynamic pressure on the surfaces,
relative to a hover, is

    pressure_ratio = thrust / g + (axial_airspeed / prop_wash_mps)^2

because by momentum theory the dynamic pressure of the prop wash is proportional to the thrust.
"""

from typing import Annotated

from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.conventions import (
    AILERON,
    CHANNEL_COUNT,
    DOWN,
    ELEVATOR,
    SURFACE_CHANNELS,
    TILT_CHANNELS,
    BodyAxes,
    StateColumn,
)
from hoverpilot.control.geometry import compute_heading, get_lateral_axis, project_onto_axis
from hoverpilot.control.parameters import MotionParameters
from hoverpilot.control.records import Array
from hoverpilot.flight.state import GRAVITY_MPS2, State

MIN_PRESSURE_RATIO = 0.25
PRESSURE_FILTER_S = 0.01
MIN_UPRIGHT_COSINE = 0.8
"""An aircraft is upright if the cosine of its tilt exceeds this."""
MAX_FLOOR_HEIGHT_M = 1.5
"""The hover trainer's floor, on which an upright aircraft can rest, is below this height."""
MAX_FLOOR_SINK_RATE_MPS = 1e-4


class ChannelMotion:
    """The motion about one control surface's axis. Means are over the last step."""

    rate_rps: float
    mean_rate_rps: float
    acceleration_rps2: float
    cross_flow_mps: float
    """Velocity along the lateral axis. This and the following are for tilt channels only."""
    mean_cross_flow_mps: float
    lateral_acceleration_mps2: float
    """Specific force along the lateral axis."""


class MotionState:
    """The motion of one aircraft."""

    elapsed_s: float
    """Time since the start of the flight."""
    reference_heading: complex
    """The heading at the start of the flight, which is the setpoint's forward direction."""
    horizontal_velocity_mps: complex
    sink_rate_mps: float
    axial_airspeed_mps: float
    """Velocity along the nose."""
    thrust_mps2: float
    """Specific force along the nose."""
    pressure_ratio: float
    """Dynamic pressure on the surfaces, relative to a hover."""
    is_on_floor: bool
    """Whether the hover trainer's floor supports the aircraft."""
    channels: Annotated[Array[ChannelMotion], CHANNEL_COUNT]
    """The throttle's element is unused."""


@compile_in_kernels
def _get_channel_rate(state: StateColumn, channel: int) -> float:
    """Return the body rate that the surface `channel` controls, in rad/s."""
    if channel == AILERON:
        return state[State.p]
    return -state[State.q] if channel == ELEVATOR else state[State.r]


@compile_in_kernels
def reset_motion(motion: MotionState, state: StateColumn, axes: BodyAxes) -> None:
    """Start a flight at `state`, assuming the dynamic pressure of a hover."""
    motion.elapsed_s = 0.0
    motion.reference_heading = compute_heading(axes)
    motion.horizontal_velocity_mps = complex(
        state[State.velocity_north], state[State.velocity_east]
    )
    motion.sink_rate_mps = state[State.velocity_down]
    motion.axial_airspeed_mps = 0.0
    motion.pressure_ratio = 1.0
    for channel in SURFACE_CHANNELS:
        motion.channels[channel].rate_rps = _get_channel_rate(state, channel)


@compile_in_kernels
def update_motion(
    motion: MotionState, state: StateColumn, axes: BodyAxes, parameters: MotionParameters
) -> None:
    """Advance `motion` to `state`, whose `dt` must be positive."""
    nose, _, _ = axes
    dt = state[State.dt]
    velocity = complex(state[State.velocity_north], state[State.velocity_east])
    sink_rate = state[State.velocity_down]
    horizontal_force = (velocity - motion.horizontal_velocity_mps) * (1 / dt)
    down_force = (sink_rate - motion.sink_rate_mps) / dt - GRAVITY_MPS2

    motion.elapsed_s += dt
    motion.is_on_floor = (
        -nose[DOWN] > MIN_UPRIGHT_COSINE
        and state[State.height] < MAX_FLOOR_HEIGHT_M
        and abs(sink_rate) + abs(motion.sink_rate_mps) < MAX_FLOOR_SINK_RATE_MPS
    )
    motion.horizontal_velocity_mps = velocity
    motion.sink_rate_mps = sink_rate
    motion.thrust_mps2 = project_onto_axis(nose, horizontal_force, down_force)
    motion.axial_airspeed_mps = project_onto_axis(nose, velocity, sink_rate)

    pressure_ratio = max(motion.thrust_mps2 / GRAVITY_MPS2, MIN_PRESSURE_RATIO)
    pressure_ratio += (max(motion.axial_airspeed_mps, 0.0) / parameters.prop_wash_mps) ** 2
    pressure_change = pressure_ratio - motion.pressure_ratio
    motion.pressure_ratio += pressure_change * dt / (dt + PRESSURE_FILTER_S)

    for channel in SURFACE_CHANNELS:
        channel_motion = motion.channels[channel]
        rate = _get_channel_rate(state, channel)
        channel_motion.acceleration_rps2 = (rate - channel_motion.rate_rps) / dt
        channel_motion.mean_rate_rps = (rate + channel_motion.rate_rps) / 2
        channel_motion.rate_rps = rate

    for channel in TILT_CHANNELS:
        channel_motion = motion.channels[channel]
        lateral_axis = get_lateral_axis(axes, channel)
        cross_flow = project_onto_axis(lateral_axis, velocity, sink_rate)
        channel_motion.mean_cross_flow_mps = (cross_flow + channel_motion.cross_flow_mps) / 2
        channel_motion.cross_flow_mps = cross_flow
        channel_motion.lateral_acceleration_mps2 = project_onto_axis(
            lateral_axis, horizontal_force, down_force
        )
