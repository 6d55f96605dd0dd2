"""The setpoint: the position, roll angle and their derivatives that an aircraft should track."""

from enum import IntEnum, auto


class Setpoint(IntEnum):
    """Row indices of a setpoint table, which has one column per aircraft.

    Forward and right are the horizontal directions of the belly and the right wing at the start
    of the flight. A column of zeros is a stationary hover at the origin.
    """

    forward = 0  # m from the origin
    right = auto()  # m from the origin
    up = auto()  # m above the origin
    velocity_forward = auto()  # m/s
    velocity_right = auto()  # m/s
    climb = auto()  # m/s, positive up
    acceleration_forward = auto()  # m/s^2
    acceleration_right = auto()  # m/s^2
    acceleration_up = auto()  # m/s^2
    roll = auto()  # rad since the start, not wrapped; positive aileron increases it
    roll_rate = auto()  # rad/s
