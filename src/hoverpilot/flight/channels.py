"""The four controls, and their mapping to radio channels."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hoverpilot.errors import HoverpilotError
from hoverpilot.support.options import Options

Channel = Literal["aileron", "elevator", "throttle", "rudder"]
CHANNELS: tuple[Channel, ...] = ("aileron", "elevator", "throttle", "rudder")
"""Every control, including throttle, is in [-1, 1]. +aileron gives +p, +elevator -q, +rudder +r."""


def convert_throttle_to_control(fraction: float) -> float:
    """Convert a throttle `fraction` in [0, 1] to a control value in [-1, 1]."""
    return 2.0 * fraction - 1.0


HOVER_CONTROLS = (0.78, 0.0, convert_throttle_to_control(0.65), 0.0)
"""The hover trim of the Hover Trainer's aircraft."""
IDLE_CONTROLS = (0.0, 0.0, -1.0, 0.0)
"""Neutral control surfaces and zero throttle."""


class ChannelOptions(Options):
    """The mapping from controls to radio channels."""

    channel_order: tuple[Channel, ...] = CHANNELS
    """The controls on radio channels 1 to 4."""
    reversed_channels: tuple[Channel, ...] = ()
    """Controls whose direction is reversed on this aircraft."""
    extra_channels: Annotated[
        tuple[Annotated[float, Field(ge=0, le=1)], ...], Field(max_length=8)
    ] = ()
    """Values from 0 to 1 for channels 5 to 12; the rest are 0."""

    @model_validator(mode="after")
    def _validate_channel_order(self) -> Self:
        if sorted(self.channel_order) != sorted(CHANNELS):
            raise HoverpilotError(f"channel_order must name each of {', '.join(CHANNELS)} once.")
        return self

    def map_controls(self, controls: Sequence[float]) -> list[float]:
        """Return radio channels 1 to 4, on [-1, 1], for `controls` ordered as `CHANNELS`."""
        if len(controls) != len(CHANNELS) or not math.isfinite(sum(controls)):
            raise HoverpilotError(f"Controls must be four finite numbers, not {list(controls)}.")
        values = []
        for name in self.channel_order:
            value = min(max(controls[CHANNELS.index(name)], -1.0), 1.0)
            values.append(-value if name in self.reversed_channels else value)
        return values
