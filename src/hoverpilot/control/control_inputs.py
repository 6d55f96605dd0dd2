"""The read-only inputs that the controllers of one aircraft share on each step."""

from typing import NamedTuple

from hoverpilot.control.conventions import BodyAxes, SetpointColumn, StateColumn
from hoverpilot.control.effectiveness_estimator import EstimatorState
from hoverpilot.control.motion import MotionState
from hoverpilot.control.records import Array


class ControlInputs(NamedTuple):
    """The measured state, the estimates and the setpoint of one aircraft."""

    state: StateColumn
    axes: BodyAxes
    setpoint: SetpointColumn
    motion: MotionState
    estimators: Array[EstimatorState]
    """Indexed by channel."""
    active_channels: Array[bool]
    """Indexed by channel. The simulator locks the axis of an inactive channel."""
    pitch_channel: int
    """`ELEVATOR`, or `RUDDER` if the elevator is inactive.

    The estimates of a locked axis are meaningless, and must not reduce the gains of the other.
    """
    yaw_channel: int
    """`RUDDER`, or `ELEVATOR` if the rudder is inactive."""
    is_recovering: bool
    """Whether the flight phase is an upset recovery or a ground roll."""
