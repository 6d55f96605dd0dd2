"""The errors of a call to RealFlight Link, each with a hint for the user."""

from hoverpilot.errors import HoverpilotError

ENABLE_LINK_HINT = (
    "Start RealFlight and enable RealFlight Link (versions 8 to 9.5: Simulation > Settings > "
    "Physics; Evolution: Settings > Physics > Quality), then restart it"
)
UNPAUSE_HINT = (
    "Close any menu, turn off 'Pause Sim When in Background' and 'Pause Sim When in Menu' in "
    "the physics settings, then restart RealFlight"
)
OPEN_TRAINER_HINT = "Open RealFlight's Airplane Hover Trainer and press the space bar"


class LinkError(HoverpilotError):
    """A call failed. The message is the cause, to which `Client.add_error_context` adds `hint`."""

    hint = "Check that --host and --port name RealFlight Link, or restart RealFlight"


class UnreachableError(LinkError):
    """The connection was refused, timed out, or closed without a reply."""

    hint = f"{ENABLE_LINK_HINT}; or do without it, as in `hoverpilot-ppo fly --sim builtin`"


class TruncatedReplyError(LinkError):
    """The connection closed before the reply was complete."""


class InvalidReplyError(LinkError):
    """The reply is complete, but malformed or inconsistent."""


class SoapFaultError(LinkError):
    """RealFlight returned a SOAP fault. `title` and `detail` are the strings that it sends."""

    hint = "Close any other program that uses the link, or restart RealFlight"
    title = "Error handling the request"
    detail = "Not understood"


class ControllerConflictError(LinkError):
    """The link works, but another client is using it. This is never retried."""

    hint = "Close that program, and try again"


class AlreadyInjectedError(SoapFaultError):
    """An injection was requested while a controller was injected."""

    title = "Error setting new controller interface"
    detail = "Preexisting controller reference"


class NotInjectedError(SoapFaultError):
    """An exchange was requested while no controller was injected."""

    title = "Error setting channel values"
    detail = "RealFlight Link controller has not been instantiated"


class NothingToRestoreError(SoapFaultError):
    """A restore was requested while no controller was injected."""

    title = "Error restoring controller device"
    detail = "Pointer to original controller device is null"
