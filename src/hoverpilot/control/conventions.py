"""Indices, types, signs and units that all controllers share.

- The world frame is north-east-down. A horizontal vector is a complex number, north + i east.
- A control is a stick position on [-1, 1], for the throttle too.
- A channel's rate is positive in the direction in which a positive control normally accelerates
  it: p for the aileron, -q for the elevator and r for the rudder.
- A channel's acceleration is in rad/s^2 for a control surface and in m/s^2 for the throttle.
- The air velocity is not measured, so airspeed and cross flow are computed from ground velocity.
"""

from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import Floats

CHANNEL_COUNT = len(CHANNELS)
AILERON = CHANNELS.index("aileron")
ELEVATOR = CHANNELS.index("elevator")
THROTTLE = CHANNELS.index("throttle")
RUDDER = CHANNELS.index("rudder")
SURFACE_CHANNELS = (AILERON, ELEVATOR, RUDDER)
TILT_CHANNELS = (ELEVATOR, RUDDER)
"""The channels that tilt the nose, and thereby control the horizontal position."""

NORTH, EAST, DOWN = range(3)

type Vector = tuple[float, float, float]
"""Indexed by `NORTH`, `EAST` and `DOWN`."""

type BodyAxes = tuple[Vector, Vector, Vector]
"""Unit vectors along the nose, the right wing and the belly. Upright, `nose[DOWN]` is -1."""

type Controls = Floats
"""Shape (CHANNEL_COUNT, aircraft_count)."""

type Setpoints = Floats
"""Shape (len(Setpoint), aircraft_count)."""

type StateColumn = Floats
"""One aircraft's flight state, indexed by `State`."""

type SetpointColumn = Floats
"""One aircraft's setpoint, indexed by `Setpoint`."""
