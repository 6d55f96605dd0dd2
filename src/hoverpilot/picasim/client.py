"""A TCP connection to PicaSim's socket controller."""

import selectors
import socket
from contextlib import suppress

from hoverpilot.errors import HoverpilotError
from hoverpilot.picasim.codec import Telemetry, parse_telemetry

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 7777
SOCKET_TIMEOUT_S = 3.0
"""For connecting and sending. Windows takes 2 s to refuse a connection to a closed port."""
MAX_LINE_BYTES = 1024
MAX_CONSECUTIVE_MALFORMED_LINES = 50
RECEIVE_BUFFER_BYTES = 1 << 20

ENABLE_SOCKET_HINT = (
    'Start PicaSim, tick Settings > Options 2 > Advanced > "Enable socket controller", and start '
    "a free flight"
)
UNPAUSE_HINT = "Close any menu, unpause PicaSim, and close any other program that is connected"


class ConnectionLostError(HoverpilotError):
    """The connection could not be made, or has ended. A later attempt may succeed."""


class PicaSimClient:
    """Connects on construction. PicaSim returns control to the user when the connection closes.

    The operating system closes it however this process ends, so no exit handler is needed.

    Attributes:
        malformed_line_count: The number of lines that were discarded.
    """

    def __init__(self, host: str, port: int) -> None:
        self._address = f"{host}:{port}"
        self.malformed_line_count = 0
        self._consecutive_malformed_count = 0
        self._partial_line = b""
        # PicaSim listens only on IPv4, and trying IPv6 first costs 2 s on Windows.
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_STREAM)
        self._socket.settimeout(SOCKET_TIMEOUT_S)
        try:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._socket.connect((host, port))
        except (OSError, UnicodeError) as error:
            self._socket.close()
            raise self._create_connection_error(error) from error
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)

    def send(self, message: bytes) -> None:
        """Send `message`, which PicaSim does not acknowledge."""
        try:
            self._socket.sendall(message)
        except OSError as error:
            raise self._create_connection_error(error) from error

    def receive(self, timeout_s: float) -> list[Telemetry | None]:
        """Wait up to `timeout_s` for data, and return an item for each line that it completes.

        A malformed line gives None, as it still stands for a physics step.
        """
        if not self._selector.select(timeout_s):
            return []
        try:
            data = self._socket.recv(RECEIVE_BUFFER_BYTES)
        except OSError as error:
            raise self._create_connection_error(error) from error
        if not data:
            raise self._create_connection_error("the connection was closed")
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        if len(self._partial_line) > MAX_LINE_BYTES:
            lines.append(self._partial_line)
            self._partial_line = b""
        return [self._parse_line(line) for line in lines]

    def close(self) -> None:
        """Close the connection, which releases control. It may be called again."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # a forked child may hold the descriptor too
        self._selector.close()
        self._socket.close()

    def _parse_line(self, line: bytes) -> Telemetry | None:
        telemetry = parse_telemetry(line)
        if telemetry is not None:
            self._consecutive_malformed_count = 0
            return telemetry
        self.malformed_line_count += 1
        self._consecutive_malformed_count += 1
        if self._consecutive_malformed_count >= MAX_CONSECUTIVE_MALFORMED_LINES:
            raise HoverpilotError(
                f"PicaSim at {self._address}: {self._consecutive_malformed_count} consecutive "
                f"lines were not valid telemetry, such as {line[:60]!r}. Check that --host and "
                "--port name PicaSim, or restart it."
            )
        return None

    def _create_connection_error(self, cause: object) -> ConnectionLostError:
        description = getattr(cause, "strerror", None) or cause
        return ConnectionLostError(
            f"PicaSim at {self._address}: {description}. {ENABLE_SOCKET_HINT}."
        )
