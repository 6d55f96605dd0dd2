"""The address, channel map and timeout of the connection to a real-time simulator."""

import os
from typing import Annotated

from pydantic import Field

from hoverpilot.flight.channels import ChannelOptions
from hoverpilot.support.options import Options

DEFAULT_PORT = 18083


class AddressOptions(Options):
    host: str = Field(default_factory=lambda: os.environ.get("RFLINK_HOST") or "127.0.0.1")
    """The computer that runs the simulator (default: 127.0.0.1, or for RealFlight RFLINK_HOST)."""
    port: Annotated[int, Field(ge=1, le=65535)] = Field(
        default_factory=lambda: os.environ.get("RFLINK_PORT") or DEFAULT_PORT,
        validate_default=True,
    )
    """The simulator's port (default: RFLINK_PORT or 18083 for RealFlight; 7777 for PicaSim)."""


class LinkOptions(ChannelOptions, AddressOptions):
    max_wait_s: Annotated[float, Field(gt=0, le=86_400)] = 60.0
    """The timeout for an outage, a pause, or the recovery from a crash."""
