"""RealFlight as a backend."""

from collections.abc import Callable, Mapping

from hoverpilot.backends.protocol import BackendCapabilities, PlantRequest
from hoverpilot.flight.channels import ChannelOptions
from hoverpilot.flight.link_check import LinkCheckResult
from hoverpilot.flight.state import Plant
from hoverpilot.rflink.client import Client
from hoverpilot.rflink.injection import remove_stale_controller
from hoverpilot.rflink.options import AddressOptions, LinkOptions
from hoverpilot.rflink.plant import LivePlant


class RealFlightBackend:
    """One aircraft behind RealFlight Link. See `Backend` for the members."""

    display_name = "RealFlight"
    environment_id = "HoverPilot/RealFlightHover-v0"
    default_address: Mapping[str, object] = {}
    capabilities = BackendCapabilities(
        is_real_time=True,
        max_aircraft_count=1,
        has_transmitter=True,
        has_privileged_state=False,
        has_configurable_conditions=False,
        has_hover_trainer=True,
    )

    def check_connection(self, address: AddressOptions) -> None:
        client = Client(address.host, address.port)
        with client.add_error_context():
            remove_stale_controller(client)

    def open_plant(self, options: LinkOptions, request: PlantRequest) -> Plant:
        plant = LivePlant(
            options,
            request.approach_controller,
            active_channels=request.active_channels,
            anywhere=request.start_anywhere,
        )
        plant.idle_controls = request.idle_controls
        return plant

    def diagnose_connection(
        self, address: AddressOptions, channels: ChannelOptions, log_message: Callable[[str], None]
    ) -> list[LinkCheckResult]:
        from hoverpilot.rflink.diagnostics import run_diagnostics

        log_message(f"Checking RealFlight Link at {address.host}:{address.port} ...")
        return run_diagnostics(address, channels, log_message)
