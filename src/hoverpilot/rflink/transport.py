"""HTTP over TCP with a new connection for each request, as RealFlight requires."""

import socket
import struct
import sys
import time
from contextlib import suppress
from typing import Any

from hoverpilot.errors import HoverpilotError
from hoverpilot.rflink.codec import HEADER_TERMINATOR, MAX_MESSAGE_BYTES, parse_message_length
from hoverpilot.rflink.errors import InvalidReplyError, TruncatedReplyError, UnreachableError

_CLOSE_TIMEOUT_S = 0.005
_MIN_TIMEOUT_S = 1e-6
"""A timeout of 0 would make a socket non-blocking."""
_MAX_HEADER_BYTES = 16_384
_RECEIVE_BUFFER_BYTES = 65_536
_NO_LINGER = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)


def receive_message(connection: socket.socket, deadline: float) -> bytes:
    """Read one HTTP message before the `time.perf_counter` value `deadline`.

    The first read uses the timeout that the caller has set on `connection`.
    """
    chunk = connection.recv(_MAX_HEADER_BYTES)
    if not chunk:
        raise UnreachableError("the connection closed without a reply")
    length = parse_message_length(chunk)
    if len(chunk) == length:
        return chunk
    message = bytearray(chunk)
    read_limit = MAX_MESSAGE_BYTES + 1
    while chunk and len(message) < (length or read_limit) <= read_limit:
        connection.settimeout(max(deadline - time.perf_counter(), _MIN_TIMEOUT_S))
        try:
            chunk = connection.recv(_RECEIVE_BUFFER_BYTES)
        except ConnectionError:
            break
        message += chunk
        length = length or parse_message_length(bytes(message[:_MAX_HEADER_BYTES]))
    if max(len(message), length or 0) > MAX_MESSAGE_BYTES:
        raise InvalidReplyError("the reply is over 1 MB")
    is_header_incomplete = b"HTTP/".startswith(message[:5]) and HEADER_TERMINATOR not in message
    if is_header_incomplete or len(message) < (length or 0):
        raise TruncatedReplyError("the reply was cut short")
    return bytes(message[:length])


def _avoid_time_wait(connection: socket.socket, has_reply: bool) -> None:
    """Wait briefly for the server to close `connection`, or else make `close` reset it.

    The side that closes first keeps a TIME_WAIT entry, which would exhaust the ports on Windows.
    """
    try:
        connection.settimeout(_CLOSE_TIMEOUT_S if has_reply else 0)
        is_closed = not connection.recv(1)
    except OSError:
        is_closed = False
    if not is_closed:
        with suppress(OSError):  # the connection may be reset already
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)


class Transport:
    """Resolves `host` once, preferring IPv4, and holds no socket between calls.

    Attributes:
        sent_at: The `time.perf_counter` value at which the last request was sent.
        received_at: The `time.perf_counter` value at which the last reply was complete.
    """

    def __init__(self, host: str, port: int) -> None:
        try:
            address_entries = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise HoverpilotError(
                f"Cannot find the host {host!r}; give --host (or RFLINK_HOST) a name or an IP "
                "address, without a port."
            ) from error
        ipv4_first = sorted(address_entries, key=lambda entry: entry[0] != socket.AF_INET)
        family, _, _, _, address = ipv4_first[0]
        self._family: socket.AddressFamily = family
        self._address: tuple[Any, ...] = address
        self.ip_address = str(self._address[0])
        header_host = f"[{self.ip_address}]" if ":" in self.ip_address else self.ip_address
        self.host_header = f"{header_host}:{port}"
        self.sent_at = self.received_at = 0.0

    def call(self, request: bytes, timeout_s: float) -> bytes:
        """Send `request` and return the HTTP response, all within `timeout_s`."""
        deadline = time.perf_counter() + timeout_s
        connection = socket.socket(self._family)
        message = b""
        try:
            connection.settimeout(timeout_s)
            connection.connect(self._address)
            self.sent_at = time.perf_counter()
            connection.sendall(request)
            # After a fast connect, skip the system call that would update the timeout.
            if deadline - self.sent_at < 0.9 * timeout_s:
                connection.settimeout(max(deadline - self.sent_at, _MIN_TIMEOUT_S))
            message = receive_message(connection, deadline)
            self.received_at = time.perf_counter()
            return message
        except ConnectionRefusedError as error:
            raise UnreachableError("nothing is listening") from error
        except TimeoutError as error:
            raise UnreachableError(f"no answer in {timeout_s:g} s") from error
        except OSError as error:
            raise UnreachableError(f"the connection failed ({error.strerror})") from error
        finally:
            try:
                _avoid_time_wait(connection, bool(message))
            finally:
                connection.close()
