"""The control effectiveness and trim that a policy was trained on."""

import numpy as np

from hoverpilot.flight.channels import Channel
from hoverpilot.flight.state import GRAVITY_MPS2, Floats
from hoverpilot.sim.conditions import Scenario
from hoverpilot.sim.plant import SimPlant
from hoverpilot.sim.rows import Row
from hoverpilot.support.options import Options

SAMPLE_COUNT = 1024
"""The number of aircraft from which a scenario's ranges are estimated."""
NOMINAL_PERCENTILE = 90
"""At the top of its range a policy still oscillates on an aircraft with a longer delay, and lower
down it lacks the authority that an aircraft with strong weathervaning needs."""


class ControlRange(Options):
    """The (minimum, maximum) of one channel's properties over the aircraft of a training."""

    effectiveness: tuple[float, float]
    """The acceleration per unit of control in a hover, in deg/s^2, or m/s^2 for the throttle."""
    nominal_effectiveness: float
    """The value to which an effectiveness above the range is scaled."""
    trim: tuple[float, float] = (-1.0, 1.0)
    """The control that holds a hover, on [-1, 1]."""


type ControlRanges = dict[Channel, ControlRange]

REAL_TIME_CONTROL_RANGES: ControlRanges = {
    channel: ControlRange(effectiveness=(0, 1500), nominal_effectiveness=1500)
    for channel in ("aileron", "elevator", "rudder")
}
"""For a policy that starts untrained in real time: the aircraft on which the initial gains and the
exploration noise are stable. There is no minimum, because the training raises the gains."""


def estimate_control_ranges(scenario: Scenario) -> ControlRanges:
    """Return each channel's range over a fixed sample of the aircraft of `scenario`."""
    table = SimPlant(SAMPLE_COUNT, scenario, seed=0).table
    hover_throttle = table[Row.hover_throttle]
    thrust_slope_mps2 = GRAVITY_MPS2 * (1 + table[Row.thrust_curve]) / (2 * hover_throttle)
    samples: dict[Channel, tuple[Floats, Floats]] = {
        "aileron": (table[Row.aileron_power_dps2], table[Row.aileron_trim]),
        "elevator": (table[Row.elevator_power_dps2], table[Row.elevator_trim]),
        "throttle": (thrust_slope_mps2, 2 * hover_throttle - 1),
        "rudder": (table[Row.rudder_power_dps2], table[Row.rudder_trim]),
    }
    return {
        channel: ControlRange(
            effectiveness=(round(float(gains.min()), 1), round(float(gains.max()), 1)),
            nominal_effectiveness=round(float(np.percentile(gains, NOMINAL_PERCENTILE)), 1),
            trim=(round(float(trims.min()), 3), round(float(trims.max()), 3)),
        )
        for channel, (gains, trims) in samples.items()
    }
