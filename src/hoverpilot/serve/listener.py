"""Accepts TCP connections and extracts one SOAP request from each.

RealFlight's clients do not follow HTTP strictly. ArduPilot ends its header lines with a bare LF,
and INAV's `content-length` omits the envelope. A request therefore ends at the envelope's closing
tag, whatever its headers say. ArduPilot also opens its next connection before it has a request to
send, so an idle connection neither expires nor delays the others.
"""

import math
import re
import selectors
import socket
import time
from dataclasses import dataclass
from typing import NamedTuple

from hoverpilot.rflink.codec import MAX_MESSAGE_BYTES

REQUEST_TIMEOUT_S = 1.0
"""The time allowed from a request's first byte to its last, and for sending its response."""
MAX_PENDING_CONNECTIONS = 64
"""Accepting a connection beyond this count closes the oldest."""

_RECEIVE_BUFFER_BYTES = 65_536
_HEADER_END = re.compile(rb"\n\r?\n")
_ENVELOPE_END = re.compile(rb"</(?:[\w.-]+:)?Envelope\s*>")


def extract_envelope(message: bytes) -> bytes | None:
    """Return the SOAP document in the HTTP request `message`, or None if it is incomplete."""
    header_end = _HEADER_END.search(message)
    if header_end is None:
        return None
    envelope_end = _ENVELOPE_END.search(message, header_end.end())
    if envelope_end is None:
        return None
    return message[header_end.end() : envelope_end.end()].lstrip()


class Request(NamedTuple):
    """A received request. The caller sends the response on `connection`, and closes it."""

    connection: socket.socket
    envelope: bytes
    """The SOAP document; empty if the client did not send a complete one."""


@dataclass
class _PartialRequest:
    message: bytes = b""
    deadline: float = math.inf


class RequestListener:
    """Listens on `host` and `port`. Port 0 selects a free port, which is then in `self.port`."""

    def __init__(self, host: str, port: int) -> None:
        self._socket = socket.create_server((host, port))
        self._socket.setblocking(False)
        self.port: int = self._socket.getsockname()[1]
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._pending: dict[socket.socket, _PartialRequest] = {}

    def receive_request(self, timeout_s: float) -> Request | None:
        """Return the next request from any connection, or None after `timeout_s` seconds."""
        deadline = time.perf_counter() + timeout_s
        while (now := time.perf_counter()) < deadline:
            readable = {key.fileobj for key, _ in self._selector.select(deadline - now)}
            for connection, partial_request in list(self._pending.items()):
                if connection in readable:
                    request = self._read_connection(connection)
                    if request is not None:
                        return request
                elif now > partial_request.deadline:
                    return Request(self._release_connection(connection), b"")
            if self._socket in readable:
                self._accept_connection()
        return None

    def close(self) -> None:
        """Close the listening socket and every pending connection."""
        for connection in list(self._pending):
            self._release_connection(connection).close()
        self._selector.close()
        self._socket.close()

    def _accept_connection(self) -> None:
        try:
            connection, _ = self._socket.accept()
        except BlockingIOError, ConnectionError:  # the client disconnected first
            return
        if len(self._pending) == MAX_PENDING_CONNECTIONS:
            self._release_connection(next(iter(self._pending))).close()
        connection.settimeout(REQUEST_TIMEOUT_S)
        self._selector.register(connection, selectors.EVENT_READ)
        self._pending[connection] = _PartialRequest()

    def _read_connection(self, connection: socket.socket) -> Request | None:
        """Read the available bytes, and return the request if they complete it."""
        partial_request = self._pending[connection]
        try:
            chunk = connection.recv(_RECEIVE_BUFFER_BYTES)
        except OSError:
            chunk = b""
        if not partial_request.message:
            partial_request.deadline = time.perf_counter() + REQUEST_TIMEOUT_S
        partial_request.message += chunk
        if not chunk or len(partial_request.message) > MAX_MESSAGE_BYTES:
            self._release_connection(connection).close()
            return None
        envelope = extract_envelope(partial_request.message)
        if envelope is None:
            return None
        return Request(self._release_connection(connection), envelope)

    def _release_connection(self, connection: socket.socket) -> socket.socket:
        """Stop monitoring `connection`, and return it still open."""
        self._selector.unregister(connection)
        del self._pending[connection]
        return connection
