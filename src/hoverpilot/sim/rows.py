"""The layout of the simulator's table, which has one column for each aircraft."""

from enum import IntEnum, auto

from hoverpilot.flight.state import State

SUBSTEP_S = 0.01
GROUND_CLEARANCE_M = 0.2
"""The height of an aircraft that touches the ground."""
PARKED_PITCH_DEG = 10.0
CONTROL_COUNT = 4
DELAY_QUEUE_LENGTH = 10
"""The number of slots in the delay queue. Slot k holds the controls of k + 1 substeps ago."""


class Row(IntEnum):
    """The rows that follow those of `State`.

    Checkpoints store a hash of this class's name and members, so a change requires a migration.
    A unit in a name is a suffix: `dps2` is deg/s^2, `mps` is m/s, and `per_s` is 1/s.
    """

    gust_north = len(State)  # gust velocity, m/s
    gust_east = gust_north + 1
    air_u = gust_east + 1  # velocity relative to the air along the nose, m/s
    air_v = auto()  # along the right wing, m/s
    air_w = auto()  # along the belly, m/s
    aileron = auto()  # surface deflection, on [-1, 1]
    elevator = auto()  # surface deflection, on [-1, 1]
    motor = auto()  # throttle after the motor's lag, on [0, 1]
    rudder = auto()  # surface deflection, on [-1, 1]

    # Constant during a flight: the fields of `Airframe`, which documents each and its unit.
    aileron_power_dps2 = auto()
    elevator_power_dps2 = auto()
    rudder_power_dps2 = auto()
    roll_damping_per_s = auto()
    pitch_damping_per_s = auto()
    yaw_damping_per_s = auto()
    aileron_trim = auto()
    elevator_trim = auto()
    rudder_trim = auto()
    hover_throttle = auto()
    servo_lag_s = auto()
    motor_lag_s = auto()
    delay_s = auto()
    jitter_s = auto()
    side_drag_per_s = auto()
    axial_drag_per_s = auto()
    weathervane_dps2_per_mps = auto()
    thrust_curve = auto()
    expo = auto()
    dead_band = auto()
    servo_rate_per_s = auto()
    cross_coupling = auto()
    fuselage_drag_ratio = auto()
    fin_weathervane_dps2_per_mps = auto()
    dihedral_dps2_per_mps = auto()
    elevator_push_mps2 = auto()
    rudder_push_mps2 = auto()
    rudder_roll_dps2 = auto()
    saturation = auto()
    propeller_gyro_per_s = auto()
    wash_mps = auto()
    fuselage_wash_mps = auto()
    axial_wash_mps = auto()
    tail_slide = auto()
    lift_per_m = auto()
    stall_deg = auto()
    pitch_stability_deg_per_m2 = auto()
    safe_sink_mps = auto()

    # Constant during a flight: the conditions.
    reversed = auto()  # bit k is set if channel k is reversed
    wind_north = auto()  # steady wind velocity, m/s
    wind_east = auto()
    gust_mps = auto()  # standard deviation of each gust component
    belly_north = auto()  # unit vector of the belly's initial heading, which orients locked axes
    belly_east = auto()

    queue = auto()  # first row of the delay queue, with `CONTROL_COUNT` rows for each slot


ROW_COUNT = max(Row) + CONTROL_COUNT * DELAY_QUEUE_LENGTH
DYNAMIC_ROW_COUNT = int(Row.aileron_power_dps2)
"""The number of leading rows that a step changes."""
PRIVILEGED_ROWS = slice(Row.air_u, Row.jitter_s)
"""The rows that a privileged critic or an oracle may observe."""
