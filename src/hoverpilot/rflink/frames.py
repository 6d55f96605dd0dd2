"""Conversion between RealFlight's coordinate frames and channels and hoverpilot's."""

import math
from collections.abc import Sequence

from hoverpilot.flight.channels import CHANNELS, ChannelOptions
from hoverpilot.flight.pose import Pose
from hoverpilot.rflink.codec import CHANNEL_COUNT, Reply


def convert_reply_to_pose(reply: Reply) -> Pose:
    """Convert `reply` to north-east-down coordinates and SI units."""
    return Pose(
        north=reply.position_y_m,
        east=reply.position_x_m,
        down=-reply.altitude_asl_m,
        height=reply.altitude_agl_m,
        velocity_north=reply.world_u_mps,
        velocity_east=reply.world_v_mps,
        velocity_down=reply.world_w_mps,
        qw=reply.quaternion_w,
        qx=reply.quaternion_y,
        qy=reply.quaternion_x,
        qz=-reply.quaternion_z,
        p=math.radians(reply.roll_rate_dps),
        q=math.radians(reply.pitch_rate_dps),
        r=-math.radians(reply.yaw_rate_dps),
        time_s=reply.time_s,
        has_ground_contact=bool(reply.touching_ground),
        is_damaged=bool(reply.lost_components),
    )


class ChannelMapper:
    """Maps four controls on [-1, 1], in the order of `CHANNELS`, to twelve channels on [0, 1]."""

    def __init__(self, options: ChannelOptions) -> None:
        self._options = options
        self._control_indices_and_gains = [
            (CHANNELS.index(name), -0.5 if name in options.reversed_channels else 0.5)
            for name in options.channel_order
        ]
        # The sign of -0.0 would change the length of a request.
        extra_channels = [abs(value) for value in options.extra_channels]
        padding = [0.0] * (CHANNEL_COUNT - len(CHANNELS) - len(extra_channels))
        self._extra_channels = (*extra_channels, *padding)

    def encode_channels(self, controls: Sequence[float]) -> tuple[float, ...]:
        """Return the twelve channels for `controls`, which are clamped to [-1, 1]."""
        control_channels = [0.5 + 0.5 * value for value in self._options.map_controls(controls)]
        return (*control_channels, *self._extra_channels)

    def decode_controls(self, channels: Sequence[float]) -> list[float]:
        """Return the four controls for the leading `channels`, which are clamped to [0, 1]."""
        controls = [0.0] * len(CHANNELS)
        for (index, gain), value in zip(self._control_indices_and_gains, channels, strict=False):
            controls[index] = (min(max(value, 0.0), 1.0) - 0.5) / gain
        return controls
