"""The interface of a simulator. Callers test its capabilities, never its name.

Options are validated against these classes, so importing a backend must not import Numba or torch.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Protocol

from numpy.typing import ArrayLike

from hoverpilot.flight.channels import CHANNELS, HOVER_CONTROLS, Channel, ChannelOptions
from hoverpilot.flight.link_check import LinkCheckResult
from hoverpilot.flight.state import FlightState, Floats, Plant
from hoverpilot.rflink.options import AddressOptions, LinkOptions
from hoverpilot.sim.conditions import Scenario


@dataclass(frozen=True)
class BackendCapabilities:
    """What a simulator can do.

    Attributes:
        is_real_time: Physics runs on its own clock, behind a connection. Plants are `LinkPlant`s.
        max_aircraft_count: The largest batch that one plant can fly.
        has_transmitter: The user's own controls can be read during a flight.
        has_privileged_state: Plants report values that no sensor measures, such as the wind.
        has_configurable_conditions: The caller chooses the airframes, the air and the starts.
        has_hover_trainer: The simulator can lock inactive channels and restart in a hover.
    """

    is_real_time: bool
    max_aircraft_count: int
    has_transmitter: bool
    has_privileged_state: bool
    has_configurable_conditions: bool
    has_hover_trainer: bool


@dataclass(frozen=True)
class PlantRequest:
    """The plant that a caller needs. A backend ignores the fields outside its capabilities.

    Attributes:
        active_channels: The channels that the caller flies.
        start_anywhere: Start from any undamaged aircraft instead of from a hover.
        approach_controller: Maps a state to the (4, 1) controls that steady the active channels
            while a real-time simulator's hover trainer is awaited.
        idle_controls: The four controls to send while there is no aircraft to steady.
        conditions: The airframes, air and starts, if they are configurable.
        aircraft_count: The batch size.
        seed: Seeds the conditions.
    """

    active_channels: Collection[Channel] = CHANNELS
    start_anywhere: bool = False
    approach_controller: Callable[[FlightState], Floats] | None = None
    idle_controls: ArrayLike = HOVER_CONTROLS
    conditions: Scenario = ()
    aircraft_count: int = 1
    seed: int = 0


class Backend(Protocol):
    """A simulator.

    Attributes:
        display_name: Its name in messages.
        environment_id: The id of its Gymnasium environment.
        default_address: Its `host` and `port`, where they differ from those of `AddressOptions`.
    """

    display_name: str
    environment_id: str
    default_address: Mapping[str, object]
    capabilities: BackendCapabilities

    def check_connection(self, address: AddressOptions) -> None:
        """Raise `HoverpilotError` if the simulator is unreachable, before any file is written."""

    def open_plant(self, options: LinkOptions, request: PlantRequest) -> Plant:
        """Create a plant, which the caller closes. Its first `reset` takes control."""

    def diagnose_connection(
        self, address: AddressOptions, channels: ChannelOptions, log_message: Callable[[str], None]
    ) -> list[LinkCheckResult]:
        """Run `doctor`'s checks, pass a line for each to `log_message`, and return them."""
