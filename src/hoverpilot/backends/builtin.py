"""The built-in simulator as a backend."""

from collections.abc import Callable, Mapping

from hoverpilot.backends.protocol import BackendCapabilities, PlantRequest
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import ChannelOptions
from hoverpilot.flight.link_check import LinkCheckResult
from hoverpilot.flight.state import Plant
from hoverpilot.rflink.options import AddressOptions, LinkOptions


class BuiltinBackend:
    """A batch of simulated aircraft in this process. See `Backend` for the members."""

    display_name = "the built-in simulator"
    environment_id = "HoverPilot/Hover-v0"
    default_address: Mapping[str, object] = {}
    capabilities = BackendCapabilities(
        is_real_time=False,
        max_aircraft_count=65_536,
        has_transmitter=True,  # the window's joystick or keyboard
        has_privileged_state=True,
        has_configurable_conditions=True,
        has_hover_trainer=True,
    )

    def check_connection(self, address: AddressOptions) -> None:
        """There is no connection that could fail."""

    def open_plant(self, options: LinkOptions, request: PlantRequest) -> Plant:
        from hoverpilot.sim.plant import SimPlant

        return SimPlant(
            request.aircraft_count, request.conditions, request.active_channels, request.seed
        )

    def diagnose_connection(
        self, address: AddressOptions, channels: ChannelOptions, log_message: Callable[[str], None]
    ) -> list[LinkCheckResult]:
        raise HoverpilotError(
            "The built-in simulator has no connection to check; drop --sim builtin."
        )
