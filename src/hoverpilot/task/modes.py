"""The control modes, from which spaces, rewards, probes and the linear actor are derived."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from hoverpilot.flight.channels import CHANNELS, Channel, convert_throttle_to_control

ControlModeName = Literal[
    "aileron",
    "elevator",
    "rudder",
    "throttle",
    "aileron-throttle",
    "elevator-throttle",
    "rudder-throttle",
    "all",
]


class Gain(NamedTuple):
    """A linear feedback term, `sign * gain * observation`, with a learned positive gain."""

    feature: str
    sign: float
    initial: float
    """The gain before training."""
    prior: float | None = None
    """The fixed gain of `elevator-pd`."""


@dataclass(frozen=True)
class ControlAxis:
    """The observations, feedback terms and reward terms that belong to one channel."""

    channel: Channel
    observations: dict[str, float]
    """The scale by which each observed feature is divided."""
    gains: tuple[Gain, ...]
    rewards: dict[str, tuple[float, str]]
    """Each term's weight and expression. `{feature}` expands to the feature over its scale."""
    probes: tuple[dict[str, float], ...]
    """Feature values that require a negative control. The probe also tests their negations."""
    setpoint_observations: dict[str, float]
    """Additional observations and their scales, for tasks with a moving setpoint."""
    trim: float | None = None
    """The initial value of the learned trim, typical of all aircraft; None if there is none."""
    mirror_invariant_observations: tuple[str, ...] = ()
    """Observations whose sign is unchanged by the axis's mirror symmetry."""


def _create_tilt_axis(channel: Channel, direction: str, rate: str, rate_sign: float) -> ControlAxis:
    """Return the elevator or the rudder axis.

    Args:
        channel: "elevator" or "rudder".
        direction: "long" or "lat", as in the feature names.
        rate: The name of the body rate feature.
        rate_sign: The sign of the rate that a positive control produces.
    """
    position = f"position_{direction}_m"
    velocity = f"velocity_{direction}_mps"
    return ControlAxis(
        channel,
        observations={
            f"tracking_{direction}_deg": 15.0,
            rate: 30.0,
            position: 1.0,
            velocity: 1.0,
            f"integral_{direction}_ms": 1.0,
            channel: 1.0,
            f"{channel}_recent": 1.0,
        },
        gains=(Gain(f"tracking_{direction}_deg", -1.0, 0.55), Gain(rate, -rate_sign, 0.45)),
        rewards={
            f"position_{direction}": (-0.6, f"soft({position} / 1.5) + abs({position}) / 50"),
            f"velocity_{direction}": (-0.01, f"soft({velocity})"),
            # Without this term, a large position error causes an unrecoverable tilt.
            f"tracking_{direction}": (
                -0.17,
                f"clip((abs(tracking_{direction}_deg) - 12) / 15, 0, 2)",
            ),
            rate.removesuffix("_dps"): (-0.02, f"({rate} / 30) ** 2"),
            f"{channel}_change": (-0.03, f"{channel}_change ** 2"),
        },
        probes=(
            {f"lean_{direction}_deg": 15.0},
            {rate: 30.0 * rate_sign},
            {position: 4.0},
            {velocity: 5.0},
            {position: 4.0, velocity: 2.0},
        ),
        setpoint_observations={
            f"command_velocity_{direction}_mps": 1.0,
            f"command_acceleration_{direction}_mps2": 1.0,
        },
    )


ELEVATOR_AXIS = _create_tilt_axis("elevator", "long", "pitch_rate_dps", -1.0)
RUDDER_AXIS = _create_tilt_axis("rudder", "lat", "yaw_rate_dps", 1.0)
AILERON_AXIS = ControlAxis(
    "aileron",
    observations={
        "roll_error_deg": 45.0,
        "roll_rate_dps": 60.0,
        "integral_roll_degs": 90.0,
        "aileron": 1.0,
        "aileron_recent": 1.0,
    },
    gains=(Gain("roll_error_deg", -1.0, 0.55), Gain("roll_rate_dps", -1.0, 0.45)),
    rewards={
        "roll": (-0.08, "soft(roll_error_deg / 45)"),
        # The linear term keeps a gradient at high roll rates, where soft() saturates.
        "roll_rate": (-0.03, "soft(roll_rate_dps / 60) + abs(roll_rate_dps) / 30"),
        "aileron_change": (-0.03, "aileron_change ** 2"),
    },
    probes=({"roll_error_deg": 30.0}, {"roll_rate_dps": 60.0}),
    setpoint_observations={"command_roll_rate_dps": 60.0},
    trim=0.55,
)
THROTTLE_AXIS = ControlAxis(
    "throttle",
    observations={
        "altitude_error_m": 0.5,
        "climb_mps": 1.0,
        "integral_altitude_ms": 1.0,
        "throttle": 1.0,
        "throttle_recent": 1.0,
    },
    gains=(Gain("altitude_error_m", -1.0, 0.25), Gain("climb_mps", -1.0, 0.45)),
    rewards={
        "altitude": (-0.1, "soft(altitude_error_m / 0.2) + abs(altitude_error_m) / 6"),
        "climb": (-0.03, "soft(climb_mps)"),
        "throttle_change": (-0.03, "throttle_change ** 2"),
    },
    probes=({"altitude_error_m": 1.0}, {"climb_mps": 1.0}),
    setpoint_observations={"command_climb_mps": 1.0, "command_acceleration_up_mps2": 1.0},
    trim=convert_throttle_to_control(0.625),
)

# The elevator-only mode has six observations and a quadratic cost.
ELEVATOR_ONLY_AXIS = replace(
    ELEVATOR_AXIS,
    observations={
        "tracking_long_deg": 15.0,
        "pitch_rate_dps": 30.0,
        "position_long_m": 4.0,
        "velocity_long_mps": 5.0,
        "altitude_error_m": 1.5,
        "climb_mps": 5.0,
    },
    mirror_invariant_observations=("altitude_error_m", "climb_mps"),
    gains=(Gain("tracking_long_deg", -1.0, 0.55, 1.0), Gain("pitch_rate_dps", 1.0, 0.45, 1.5)),
    rewards={
        "tracking": (-1.0, "{tracking_long_deg} ** 2"),
        "pitch_rate": (-0.5, "{pitch_rate_dps} ** 2"),
        "position": (-0.2, "{position_long_m} ** 2"),
        "velocity": (-0.2, "{velocity_long_mps} ** 2"),
        "altitude": (-0.1, "{altitude_error_m} ** 2"),
        "climb": (-0.2, "{climb_mps} ** 2"),
        "elevator_change": (-0.3, "elevator_change ** 2"),
    },
)

COMMON_REWARDS = {"alive": (1.0, "1"), "crash": (-25.0, "failed")}
SUCCESS_REWARD = (100.0, "succeeded")
"""The term `success` of a task that can succeed. A success forfeits the remaining `alive` reward,
whose discounted sum is 100 at a `gamma` of 0.99; with less, a policy would avoid succeeding."""


@dataclass(frozen=True)
class ControlMode:
    """The axes that a policy controls. The other axes are locked."""

    axes: tuple[ControlAxis, ...]
    """In the order of `CHANNELS`, which is also the order of the actions."""

    @property
    def channels(self) -> tuple[Channel, ...]:
        return tuple(axis.channel for axis in self.axes)

    @property
    def channel_indices(self) -> list[int]:
        return [CHANNELS.index(channel) for channel in self.channels]


CONTROL_MODES: dict[ControlModeName, ControlMode] = {
    "aileron": ControlMode((AILERON_AXIS,)),
    "elevator": ControlMode((ELEVATOR_ONLY_AXIS,)),
    "rudder": ControlMode((RUDDER_AXIS,)),
    "throttle": ControlMode((THROTTLE_AXIS,)),
    "aileron-throttle": ControlMode((AILERON_AXIS, THROTTLE_AXIS)),
    "elevator-throttle": ControlMode((ELEVATOR_AXIS, THROTTLE_AXIS)),
    "rudder-throttle": ControlMode((THROTTLE_AXIS, RUDDER_AXIS)),
    "all": ControlMode((AILERON_AXIS, ELEVATOR_AXIS, THROTTLE_AXIS, RUDDER_AXIS)),
}
