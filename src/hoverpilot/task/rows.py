"""The row layout of the feature table, and the termination codes.

The table has one column per aircraft. Its rows are those of `State`, `Feature` and `Memory`.
Checkpoints store a hash of the names and values of these enums.
"""

from enum import IntEnum, auto

from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import State


class Feature(IntEnum):
    """Row indices of the quantities that an observation or an expression can name.

    `long` is horizontal toward the belly and `lat` toward the right wing; both rotate as the
    aircraft rolls. `forward` and `right` are those directions at the start of the flight, and are
    fixed. An error is the measured value minus the `Setpoint`.

    The suffix is the unit: deg, dps (deg/s), m, mps (m/s), mps2 (m/s^2), s, and for integrals ms
    (metre seconds) and degs (degree seconds). A feature without a suffix is dimensionless.
    """

    lean_long_deg = len(State)  # tilt of the nose from the vertical, toward the belly
    lean_lat_deg = auto()  # the same, toward the right wing
    tilt_deg = auto()  # angle between the nose and the vertical, from 0 to 180
    target_long_deg = auto()  # tilt that a PD position controller would request, long
    target_lat_deg = auto()  # the same, lat
    tracking_long_deg = auto()  # lean_long_deg minus target_long_deg
    tracking_lat_deg = auto()  # lean_lat_deg minus target_lat_deg
    roll_error_deg = auto()  # error of the roll since the start, wrapped to [-180, 180]
    roll_rate_dps = auto()  # error of the body rate p
    pitch_rate_dps = auto()  # body rate q
    yaw_rate_dps = auto()  # body rate r
    position_long_m = auto()  # position error, long
    position_lat_m = auto()  # position error, lat
    forward_m = auto()  # position error, forward
    right_m = auto()  # position error, right
    radial_m = auto()  # magnitude of the horizontal position error
    altitude_error_m = auto()  # position error, up
    distance_m = auto()  # horizontal distance from the origin
    height_m = auto()  # height above the ground
    velocity_long_mps = auto()  # velocity error, long
    velocity_lat_mps = auto()  # velocity error, lat
    velocity_forward_mps = auto()  # velocity error, forward
    velocity_right_mps = auto()  # velocity error, right
    speed_mps = auto()  # magnitude of the horizontal velocity error
    climb_mps = auto()  # velocity error, up
    up_nose = auto()  # unit up vector along the nose; continuous at every attitude
    up_wing = auto()  # the same, along the right wing
    up_belly = auto()  # the same, along the belly
    velocity_nose_mps = auto()  # velocity over the ground, along the nose
    velocity_wing_mps = auto()  # the same, along the right wing
    velocity_belly_mps = auto()  # the same, along the belly
    # The command_ rows are in the order of `Setpoint`.
    command_forward_m = auto()  # position setpoint, forward
    command_right_m = auto()  # position setpoint, right
    command_up_m = auto()  # position setpoint, up
    command_velocity_long_mps = auto()  # velocity setpoint, long
    command_velocity_lat_mps = auto()  # velocity setpoint, lat
    command_climb_mps = auto()  # velocity setpoint, up
    command_acceleration_long_mps2 = auto()  # acceleration setpoint, long
    command_acceleration_lat_mps2 = auto()  # acceleration setpoint, lat
    command_acceleration_up_mps2 = auto()  # acceleration setpoint, up
    command_roll_deg = auto()  # roll setpoint, not wrapped
    command_roll_rate_dps = auto()  # roll rate setpoint
    # The remaining features depend on earlier steps.
    integral_long_ms = auto()  # leaky integral of position_long_m
    integral_lat_ms = auto()  # leaky integral of position_lat_m
    integral_altitude_ms = auto()  # leaky integral of altitude_error_m
    integral_roll_degs = auto()  # leaky integral of roll_error_deg
    aileron = auto()  # the four controls of the last step, in [-1, 1]
    elevator = auto()
    throttle = auto()
    rudder = auto()
    aileron_change = auto()  # each control minus its value one step earlier
    elevator_change = auto()
    throttle_change = auto()
    rudder_change = auto()
    aileron_recent = auto()  # each control, low-pass filtered to approximate its actuator
    elevator_recent = auto()
    throttle_recent = auto()
    rudder_recent = auto()
    roll_total_deg = auto()  # roll since the start, not wrapped, independent of the setpoint
    airborne = auto()  # 1 once the aircraft has reached `AIRBORNE_HEIGHT_M`, else 0
    time_s = auto()  # physics time since the start of the flight
    failed = auto()  # 1 on the step that terminates the flight with a failure, else 0


class Memory(IntEnum):
    """Row indices of the internal state that the feature kernel carries between steps."""

    started = max(Feature) + 1  # 0 until the first state has been processed, then 1
    steps = started + 1  # the episode's physics time, in units of STEP_S
    ending = steps + 1  # the last step's termination code
    belly_north = ending + 1  # the forward unit vector: the belly's direction at the start
    belly_east = belly_north + 1
    velocity = belly_east + 1  # three rows of estimated velocity: north, east, down, in m/s
    stages = velocity + 3  # a row per stage: 0 until it is reached, then that step's time_s + 1


MAX_STAGES = 8
MAX_TERMINATIONS = 8
ROW_COUNT = Memory.stages + MAX_STAGES

# The kernel's tile has further rows after those of the table.
CONTROLS_ROW = ROW_COUNT
"""The first row of the controls that were just applied."""
SETPOINT_ROW = CONTROLS_ROW + len(CHANNELS)
"""The first row of the `Setpoint`."""
PREVIOUS_STATE_ROW = SETPOINT_ROW + len(Setpoint)
"""The first row of the previous state's position, height and velocity."""
FIRST_REGISTER_ROW = PREVIOUS_STATE_ROW + State.qw
"""The first of the rows that store the result of each operation of a `Program`."""

MIN_HEIGHT_M = 0.4


class Termination(IntEnum):
    """The built-in codes for the cause of an episode's end."""

    none = 0  # the episode continues
    boundary = 1  # failure: outside the arena
    too_low = 2  # failure: below `MIN_HEIGHT_M` after being airborne
    crash = 3  # failure: the plant reported `Event.crashed`
    time_limit = 4  # truncation: the episode reached `episode_s`
    interrupted = 5  # the plant reported `Event.interrupted`; the step is invalid for training


CUSTOM_FAILURE_CODES = range(len(Termination), len(Termination) + MAX_TERMINATIONS)
CUSTOM_TRUNCATION_CODES = range(
    CUSTOM_FAILURE_CODES.stop, CUSTOM_FAILURE_CODES.stop + MAX_TERMINATIONS
)
SUCCESS_CODES = range(CUSTOM_TRUNCATION_CODES.stop, CUSTOM_TRUNCATION_CODES.stop + MAX_TERMINATIONS)
"""`TaskOptions.get_termination_names` maps the custom codes to their names."""
FAILURE_CODES = (
    Termination.boundary,
    Termination.too_low,
    Termination.crash,
    *CUSTOM_FAILURE_CODES,
)
IS_FAILURE = tuple(code in FAILURE_CODES for code in range(SUCCESS_CODES.stop))
"""Indexed by termination code, as are `IS_SUCCESS` and `IS_TERMINAL`."""
IS_SUCCESS = tuple(code in SUCCESS_CODES for code in range(SUCCESS_CODES.stop))
IS_TERMINAL = tuple(IS_FAILURE[code] or IS_SUCCESS[code] for code in range(SUCCESS_CODES.stop))
"""True if no reward follows the last step. Any other nonzero code is a truncation."""
