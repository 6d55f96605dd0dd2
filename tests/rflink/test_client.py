import time

import psutil
import pytest

from hoverpilot.errors import HoverpilotError
from hoverpilot.rflink import codec, errors
from hoverpilot.rflink.client import SHORT_RETRY_POLICY, Client, RetryPolicy
from hoverpilot.serve import responses

RESET_RESPONSE = responses.encode_acknowledgement(codec.RESET)


def create_client(server):
    return Client("127.0.0.1", server.port)


def test_refused_connection_is_retried_with_exponential_backoff(closed_port, clock, monkeypatch):
    sleeps_s = []
    monkeypatch.setattr(clock, "sleep", sleeps_s.append)
    with pytest.raises(errors.UnreachableError):
        Client("127.0.0.1", closed_port).inject()
    assert sleeps_s == pytest.approx([0.01, 0.04, 0.16])


def test_slow_windows_refusal_is_not_reported_as_timeout(clock, monkeypatch):
    def connect(connection, address):
        clock.sleep(min(connection.gettimeout(), 2.05))
        raise ConnectionRefusedError if connection.gettimeout() > 2.05 else TimeoutError

    monkeypatch.setattr("socket.socket.connect", connect)
    with pytest.raises(errors.UnreachableError, match="nothing is listening"):
        Client("127.0.0.1", 1).restore(SHORT_RETRY_POLICY)
    assert clock.now < 3


def test_truncated_reply_is_retried_without_backoff(start_scripted_server, clock):
    server = start_scripted_server(
        *(RESET_RESPONSE[:end] for end in (1, 7, 60, 70, 95, 200, -1, None))
    )
    create_client(server).reset_aircraft()
    assert (len(server.requests), clock.now) == (8, 0)


def test_persistent_truncation_raises(start_scripted_server):
    with pytest.raises(errors.TruncatedReplyError):
        create_client(start_scripted_server(RESET_RESPONSE[:-9])).reset_aircraft()


def test_already_injected_fault_after_lost_reply_is_success(start_scripted_server):
    server = start_scripted_server(
        responses.encode_acknowledgement(codec.INJECT)[:-9],
        responses.encode_fault(errors.AlreadyInjectedError),
    )
    assert create_client(server).inject()
    assert len(server.requests) == 2


def test_reply_without_content_length_ends_at_close(start_scripted_server):
    server = start_scripted_server(
        b"HTTP/1.0 200 OK\r\n\r\n" + RESET_RESPONSE.partition(b"\r\n\r\n")[2]
    )
    create_client(server).reset_aircraft()
    assert len(server.requests) == 1


def send_slowly(connection):
    for byte in RESET_RESPONSE:
        connection.sendall(bytes([byte]))
        time.sleep(0.02)


def send_endlessly(connection):
    while True:
        connection.sendall(b"x" * 65_536)


@pytest.mark.parametrize("handler", [send_slowly, lambda connection: connection.recv(1)])
def test_timeout_covers_whole_call(start_scripted_server, handler):
    with pytest.raises(errors.UnreachableError, match="no answer"):
        create_client(start_scripted_server(handler)).reset_aircraft(RetryPolicy(0.1, 1))


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (send_endlessly, "over 1 MB"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n", "over 1 MB"),
        (b"220 mail ready\r\n", "not HTTP"),
        (responses.encode_http_response(b"<h1>No</h1>", b"404 Not Found"), "404 Not Found"),
        (responses.encode_acknowledgement(codec.INJECT), "does not answer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reply_from_other_service_is_diagnosed(start_scripted_server, clock, reply, cause):
    with pytest.raises(errors.InvalidReplyError, match=cause):
        create_client(start_scripted_server(reply)).reset_aircraft()


def test_client_leaves_no_socket_or_time_wait_entry(start_scripted_server, start_server):
    def reply_without_closing(connection):
        connection.sendall(RESET_RESPONSE)
        connection.recv(1)

    servers = start_scripted_server(reply_without_closing), start_server()
    try:
        before = set(psutil.net_connections("tcp"))
    except psutil.AccessDenied:
        pytest.skip("this system does not list its connections")
    for server in servers * 10:
        create_client(server).reset_aircraft()
    ports = {server.port for server in servers}
    new_connections = set(psutil.net_connections("tcp")) - before
    assert [entry for entry in new_connections if entry.raddr and entry.raddr.port in ports] == []


def test_invalid_host_error_names_flag():
    with pytest.raises(HoverpilotError, match="--host"):
        Client("a..b", 1)
