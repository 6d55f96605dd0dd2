"""Requests framed as other RealFlight Link clients frame them."""

import socket

import numpy as np
import pytest

from hoverpilot.flight.state import State
from hoverpilot.rflink import codec
from hoverpilot.serve.listener import extract_envelope

CLIENT_CHANNELS = (0.75, 0.25, 1.0, 0.625, *[0.0] * 8)
TRANSMITTER_CHANNELS = (0.375, 0.875, 0.5, 0.125)
INJECT_ACTION = f"<{codec.INJECT}><a>1</a><b>2</b></{codec.INJECT}>"
SOCKET_TIMEOUT_S = 30


def format_exchange(mask=4095, channels=CLIENT_CHANNELS):
    items = "".join(f"<item>{value:.4f}</item>\n" for value in channels)
    mask_element = "" if mask is None else f"<m-selectedChannels>{mask}</m-selectedChannels>"
    return (
        f"<ExchangeData><pControlInputs>{mask_element}"
        f"<m-channelValues-0to1>{items}</m-channelValues-0to1></pControlInputs></ExchangeData>"
    )


def encode_request(action, line_end="\r\n", counts_envelope=True):
    body = f"<s:Envelope xmlns:s='{codec.SOAP_NAMESPACE}'><s:Body>{action}</s:Body></s:Envelope>"
    length = len(body if counts_envelope else action)
    lines = ["POST / HTTP/1.1", f"content-length: {length}", "Connection: Keep-Alive", "", body]
    return line_end.join(lines).encode()


def connect_to(server):
    return socket.create_connection(("127.0.0.1", server.port), SOCKET_TIMEOUT_S)


def read_response(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def send_action(server, action, **framing):
    with connect_to(server) as connection:
        connection.sendall(encode_request(action, **framing))
        return read_response(connection)


def exchange_data(server, **exchange):
    return codec.parse_reply(
        codec.extract_reply_body(send_action(server, format_exchange(**exchange)))
    )


def get_applied_controls(server):
    return server.session.simulation.controls[:, 0].tolist()


@pytest.mark.parametrize(
    "framing", [{"line_end": "\n"}, {"counts_envelope": False}], ids=["ardupilot", "inav"]
)
def test_loosely_framed_requests_are_served(start_server, framing):
    server = start_server(lockstep=True)
    for action in (INJECT_ACTION, format_exchange()):
        assert send_action(server, action, **framing).startswith(b"HTTP/1.1 200")
    assert get_applied_controls(server) == [0.5, -0.5, 1, 0.25]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("counts_envelope", [True, False])
def test_request_is_complete_only_at_its_last_byte(line_end, counts_envelope):
    request = encode_request(format_exchange(), line_end, counts_envelope)
    assert all(extract_envelope(request[:length]) is None for length in range(len(request)))
    assert extract_envelope(request + b"\r\n\0") == request[request.index(b"<s:Envelope") :]


def test_idle_and_partial_connections_stay_open_while_others_are_served(start_server, monkeypatch):
    monkeypatch.setattr("hoverpilot.serve.listener.REQUEST_TIMEOUT_S", SOCKET_TIMEOUT_S)
    server = start_server(lockstep=True)
    request = encode_request(format_exchange())
    with connect_to(server) as idle, connect_to(server) as partial:
        partial.sendall(request[:200])
        assert send_action(server, INJECT_ACTION).startswith(b"HTTP/1.1 200")
        for connection, remainder in ((idle, request), (partial, request[200:])):
            connection.sendall(remainder)
            assert read_response(connection).startswith(b"HTTP/1.1 200")


def test_oldest_idle_connection_is_closed_at_the_limit(start_server, monkeypatch):
    monkeypatch.setattr("hoverpilot.serve.listener.MAX_PENDING_CONNECTIONS", 1)
    server = start_server(lockstep=True)
    with connect_to(server) as idle:
        assert send_action(server, INJECT_ACTION).startswith(b"HTTP/1.1 200")
        assert read_response(idle) == b""


@pytest.mark.parametrize(
    ("mask", "expected_controls"),
    [
        (0, [-0.25, 0.75, 0, -0.75]),
        (0b0110, [-0.25, -0.5, 1, -0.75]),
        (255, [0.5, -0.5, 1, 0.25]),
        (-1, [0.5, -0.5, 1, 0.25]),
        (None, [0.5, -0.5, 1, 0.25]),
    ],
)
def test_unselected_channels_follow_the_transmitter(start_server, mask, expected_controls):
    server = start_server(lockstep=True, control_mode="all", transmitter=TRANSMITTER_CHANNELS)
    send_action(server, INJECT_ACTION)
    for _ in range(2):
        exchange_data(server, mask=mask)
    assert get_applied_controls(server) == expected_controls


def test_mask_selects_radio_channels_and_applies_between_exchanges(start_server, clock):
    server = start_server(
        control_mode="all", channel_order=("throttle", "aileron", "elevator", "rudder")
    )
    send_action(server, INJECT_ACTION)
    exchange_data(server, mask=0b0001)
    server.change(transmitter=TRANSMITTER_CHANNELS)
    clock.sleep(0.05)
    server.summary()  # advances the physics
    assert get_applied_controls(server) == [0.75, 0, 0.5, -0.75]


def test_quaternion_sign_is_continuous(start_server):
    server = start_server(lockstep=True, control_mode="all")
    send_action(server, INJECT_ACTION)
    quaternions = []
    for step in range(60):
        if step == 20:
            state = server.state
            state[State.qw : State.qz + 1] *= -1  # the same attitude
            server.place(state)
        reply = exchange_data(server, channels=(0.89, 0.5, 0.65, 0.5))
        quaternions.append([getattr(reply, f"quaternion_{component}") for component in "wxyz"])
    assert abs(np.diff(quaternions, axis=0)).max() < 0.1
