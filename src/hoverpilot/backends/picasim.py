"""PicaSim as a backend."""

from collections.abc import Callable, Mapping

from hoverpilot.backends.protocol import BackendCapabilities, PlantRequest
from hoverpilot.flight.channels import ChannelOptions
from hoverpilot.flight.link_check import LinkCheckResult
from hoverpilot.flight.state import Plant
from hoverpilot.picasim.client import DEFAULT_HOST, DEFAULT_PORT, PicaSimClient
from hoverpilot.picasim.diagnostics import diagnose_connection
from hoverpilot.picasim.plant import PicaSimPlant
from hoverpilot.rflink.options import AddressOptions, LinkOptions


class PicaSimBackend:
    """The user's airplane behind PicaSim's socket controller. See `Backend` for the members."""

    display_name = "PicaSim"
    environment_id = "HoverPilot/PicaSimHover-v0"
    default_address: Mapping[str, object] = {"host": DEFAULT_HOST, "port": DEFAULT_PORT}
    capabilities = BackendCapabilities(
        is_real_time=True,
        max_aircraft_count=1,
        has_transmitter=False,
        has_privileged_state=False,
        has_configurable_conditions=False,
        has_hover_trainer=False,
    )

    def check_connection(self, address: AddressOptions) -> None:
        PicaSimClient(address.host, address.port).close()

    def open_plant(self, options: LinkOptions, request: PlantRequest) -> Plant:
        return PicaSimPlant(options.host, options.port, options, options.max_wait_s)

    def diagnose_connection(
        self, address: AddressOptions, channels: ChannelOptions, log_message: Callable[[str], None]
    ) -> list[LinkCheckResult]:
        log_message(f"Checking PicaSim at {address.host}:{address.port} ...")
        return diagnose_connection(address.host, address.port, log_message)
