"""The `doctor`, `restore` and `serve` commands, for the link to a real-time simulator."""

import json
from contextlib import nullcontext, suppress
from functools import partial

from hoverpilot.backends.registry import BackendOptions
from hoverpilot.flight.channels import ChannelOptions
from hoverpilot.rflink.options import AddressOptions
from hoverpilot.serve.options import ServeOptions


class DoctorArguments(BackendOptions, ChannelOptions, AddressOptions):
    pass


def run_doctor(arguments: DoctorArguments) -> int:
    """Run and print the backend's connection checks. Return 1 if any fails, or else 0."""
    findings = arguments.backend.diagnose_connection(
        arguments, arguments, partial(print, flush=True)
    )
    return 1 if any(finding.status == "FAIL" for finding in findings) else 0


RestoreArguments = AddressOptions


def run_restore(arguments: RestoreArguments) -> None:
    """Make RealFlight return control to the transmitter."""
    print(f"Connecting to RealFlight Link at {arguments.host}:{arguments.port} ...", flush=True)
    from hoverpilot.rflink.client import SHORT_RETRY_POLICY, Client

    client = Client(arguments.host, arguments.port)
    with client.add_error_context():
        was_restored = client.restore(SHORT_RETRY_POLICY)
    if was_restored:
        print("The transmitter has the sticks again.")
    else:
        print("The transmitter already had the sticks.")


class ServeArguments(ServeOptions):
    window: bool = False
    """Show the flight, and fly it with a joystick or the keyboard. All channels are then active,
    unless --control-mode is given."""


def run_serve(arguments: ServeArguments) -> None:
    """Serve RealFlight Link until interrupted, and then print the server's statistics as JSON."""
    from hoverpilot.serve.server import HOST, Server
    from hoverpilot.serve.window import Window

    if arguments.window and "control_mode" not in arguments.model_fields_set:
        arguments = arguments.model_copy(update={"control_mode": "all"})
    server = Server(arguments)
    window = Window(server) if arguments.window else None
    with suppress(KeyboardInterrupt), server, window or nullcontext():
        print(f"Serving RealFlight Link on {HOST}:{server.port}", flush=True)
        server.wait_until_interrupted()
    window_statistics = {"frames_per_s": window.frames_per_s} if window else {}
    print(json.dumps(server.summary() | window_statistics))
