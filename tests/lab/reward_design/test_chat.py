"""The chat client and session, against a mock server."""

import json
import threading
import time
from email.utils import formatdate
from functools import partial
from pathlib import Path

import pytest

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.reward_design import chat_client, chat_session
from hoverpilot.lab.reward_design.chat_client import ChatClient, Reply, is_loopback
from hoverpilot.lab.reward_design.chat_session import ChatSession
from hoverpilot.lab.reward_design.options import API_KEY_VARIABLE, ChatOptions
from hoverpilot.lab.reward_design.request_log import RequestLog

API_KEY = "test/key-0123456789"
MESSAGES = [{"role": "user", "content": "hello"}]


@pytest.fixture(autouse=True)
def retry_delays_s(monkeypatch):
    """Record each retry delay instead of sleeping."""
    delays_s = []
    monkeypatch.setattr(chat_session, "sleep", delays_s.append)
    return delays_s


def open_session(server, max_request_count=10, path="/v1", log_message=print, **overrides):
    options = ChatOptions(endpoint=server.url + path, model="tiny", **overrides)
    request_log = RequestLog(Path("calls"), "tiny")
    return ChatSession(ChatClient(options), request_log, max_request_count, log_message)


@pytest.mark.parametrize("path", ["/v1", "/v1/", "/v1/chat/completions"])
def test_request_has_minimal_body_and_no_key_by_default(start_server, path):
    server = start_server("hi")
    assert open_session(server, path=path).get_reply("step", MESSAGES) == Reply("hi", "stop", 10)
    (request,) = server.requests
    assert request.path == "/v1/chat/completions"
    assert request.body == {"model": "tiny", "messages": MESSAGES}
    assert "Authorization" not in request.headers


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (lambda request: request.send_completion('{"a', "length"), ('{"a', "length")),
        (lambda request: request.send_completion(None, refusal="No."), ("No.", "refusal")),
        (lambda request: request.send_completion(None, "content_filter"), ("", "refusal")),
        (
            lambda request: request.send_completion([{"text": "a"}, {"text": "b"}], None),
            ("ab", "stop"),
        ),
        (lambda request: request.send_completion("", reasoning="so: {}"), ("so: {}", "stop")),
        (lambda request: request.send_completion("a", reasoning="b"), ("a", "stop")),
        (
            lambda request: request.send_completion("", "length", reasoning="perhaps {}"),
            ("", "length"),
        ),
    ],
)
def test_completion_is_parsed_to_text_and_finish_reason(start_server, response, expected):
    assert open_session(start_server(response)).get_reply("step", MESSAGES) == Reply(*expected, 10)


def test_transient_errors_are_retried_and_counted(start_server, retry_delays_s):
    session = open_session(
        start_server((429, "", {"Retry-After": "7"}), (503,), (200, "<html>"), "hi")
    )
    assert session.get_reply("step", MESSAGES).text == "hi"
    assert retry_delays_s == [7, 4, 15]
    usage = session.request_log.compute_usage()
    assert (usage["calls"], usage["tokens"]) == (4, 10)


def test_retry_after_accepts_date_and_ignores_invalid_value(start_server, retry_delays_s):
    past_date = formatdate(time.time() - 60, usegmt=True)
    server = start_server(
        (429, "", {"Retry-After": past_date}), (429, "", {"Retry-After": "soon"}), "hi"
    )
    open_session(server).get_reply("step", MESSAGES)
    assert retry_delays_s == [0, 4]


@pytest.mark.parametrize(
    ("response", "expected_message", "expected_request_count"),
    [
        ((500, "out of memory"), "failed 4 times: HTTP 500 'out of memory'", 4),
        (lambda request: None, "failed 4 times: the connection failed", 4),
        ((200, "{", {"Content-Length": 99}), "failed 4 times: the connection failed", 4),
        ((429, "", {"Retry-After": "3600"}), "requests a retry delay of 3600 s", 1),
        ((404, "no such model"), "no such model.*check --model", 1),
        ((200, " " * 2_100_000), "over 2 MB", 1),
        ((400, "API key not valid. Please pass a valid API key."), "put a valid key in", 1),
        ((400, "This model's maximum context length is 2048 tokens."), "with a context of", 1),
    ],
    ids=[
        "5xx",
        "disconnect",
        "short body",
        "long delay",
        "404",
        "oversized body",
        "key",
        "context",
    ],
)
def test_failed_request_raises_error_with_cause(
    start_server, response, expected_message, expected_request_count
):
    server = start_server(response)
    with pytest.raises(HoverpilotError, match=expected_message):
        open_session(server).get_reply("step", MESSAGES)
    assert len(server.requests) == expected_request_count


def test_timeout_applies_to_slowly_streamed_response(start_server):
    stop_event = threading.Event()

    def stream_slowly(request):
        request.send_http_response(200, "", {"Content-Length": 10**6})
        while not stop_event.wait(0.01):
            request.wfile.write(b" ")

    try:
        with pytest.raises(HoverpilotError, match="no reply within --timeout-s"):
            open_session(start_server(stream_slowly), timeout_s=0.1).get_reply("step", MESSAGES)
    finally:
        stop_event.set()


def test_rejected_image_suggests_numbers_judge(start_server):
    image_messages = [{"role": "user", "content": [{"type": "image_url"}, {"text": "look"}]}]
    with pytest.raises(HoverpilotError, match="--judge numbers"):
        open_session(start_server((400, "images are not supported"))).get_reply(
            "step", image_messages
        )


def test_token_limit_falls_back_to_max_completion_tokens(start_server):
    server = start_server((400, "Use 'max_completion_tokens' instead."), "hi")
    open_session(server, max_tokens=50).get_reply("step", MESSAGES)
    assert server.requests[0].body["max_tokens"] == 50
    assert server.requests[1].body.keys() == {"model", "messages", "max_completion_tokens"}


def test_request_limit_counts_retries_but_not_cached_replies(start_server):
    server = start_server("hi", (500,))
    open_session(server).get_reply("step", MESSAGES)
    resumed_session = open_session(server, max_request_count=2)
    assert resumed_session.get_reply("step", MESSAGES).text == "hi"
    with pytest.raises(HoverpilotError, match="--max-calls 2"):
        resumed_session.get_reply("step", [{"role": "user", "content": "another prompt"}])
    assert len(server.requests) == open_session(server).request_log.compute_usage()["calls"] == 3


def test_corrupt_record_error_names_file(start_server):
    server = start_server("hi")
    open_session(server).get_reply("step", MESSAGES)
    Path("calls/0001.json").write_bytes(b"{")
    with pytest.raises(HoverpilotError, match=r"0001\.json is damaged; delete it"):
        open_session(server)


@pytest.mark.parametrize(
    "response",
    [
        f"you sent {API_KEY}",
        (401, f"wrong key {API_KEY[:12]}***"),
        (400, f"bad header {API_KEY}"),
        (500, "x" * 188 + API_KEY),
        (200, json.dumps({"error": API_KEY}).replace("/", "\\/")),
    ],
    ids=["reply", "401", "400", "at excerpt boundary", "escaped"],
)
def test_echoed_api_key_is_not_printed_or_stored(start_server, monkeypatch, response):
    monkeypatch.setenv(API_KEY_VARIABLE, f" {API_KEY}\r\n")
    server = start_server(response)
    printed_texts = []
    try:
        printed_texts.append(
            open_session(server, log_message=printed_texts.append).get_reply("step", MESSAGES).text
        )
    except HoverpilotError as error:
        printed_texts.append(str(error))
    stored_texts = [path.read_text(encoding="utf-8") for path in Path("calls").iterdir()]
    assert server.requests[0].headers["Authorization"] == f"Bearer {API_KEY}"
    assert stored_texts
    assert not any("key-012" in text for text in printed_texts + stored_texts)


def test_malformed_api_key_is_rejected_without_quoting_it(start_server, monkeypatch):
    monkeypatch.setenv(API_KEY_VARIABLE, f"{API_KEY}\nmore")
    with pytest.raises(HoverpilotError, match="non-ASCII characters") as error:
        open_session(start_server("hi"))
    assert API_KEY not in str(error.value)


@pytest.mark.parametrize("status", [302, 307])
def test_redirects_are_not_followed(start_server, monkeypatch, status):
    monkeypatch.setenv(API_KEY_VARIABLE, API_KEY)
    target = start_server("hi")
    with pytest.raises(HoverpilotError, match="redirects"):
        open_session(start_server((status, "", {"Location": target.url}))).get_reply(
            "step", MESSAGES
        )
    assert not target.requests


@pytest.mark.parametrize("is_local", [True, False])
def test_proxy_is_used_only_for_non_loopback_hosts(start_server, monkeypatch, is_local):
    proxy = start_server("from the proxy")
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    if not is_local:
        monkeypatch.setattr(chat_client, "is_loopback", lambda host: False)
    reply = open_session(start_server("direct")).get_reply("step", MESSAGES)
    assert reply.text == ("direct" if is_local else "from the proxy")


def test_api_key_requires_https_for_non_loopback_hosts(start_server, monkeypatch):
    monkeypatch.setenv(API_KEY_VARIABLE, API_KEY)
    monkeypatch.setattr(chat_client, "is_loopback", lambda host: False)
    with pytest.raises(HoverpilotError, match="unencrypted"):
        open_session(start_server("hi"))


def test_is_loopback_classifies_hosts():
    assert all(map(is_loopback, ["localhost", "localhost.", "127.0.0.1", "::1", "0.0.0.0"]))
    assert not any(map(is_loopback, ["localhost.invalid", "notlocalhost", "127.0.0.1.invalid"]))


GEMINI_RATE_LIMIT_ERROR = [{"error": {"message": "x" * 400, "details": [{"retryDelay": "39s"}]}}]


@pytest.mark.parametrize(
    "body", [json.dumps(GEMINI_RATE_LIMIT_ERROR), "Quota exceeded. Please retry in 39.0s."]
)
def test_retry_delay_is_read_from_response_body(start_server, retry_delays_s, body):
    assert open_session(start_server((429, body), "hi")).get_reply("step", MESSAGES).text == "hi"
    assert retry_delays_s == [40]


def test_token_limit_exceeding_context_is_omitted_for_that_request(start_server):
    error_body = "'max_tokens' or 'max_completion_tokens' is too large: 9000."
    server = start_server((400, error_body), "hi")
    session = open_session(server, max_tokens=9000)
    assert (
        session.get_reply("one", MESSAGES).text == session.get_reply("two", MESSAGES).text == "hi"
    )
    limits = [[key for key in request.body if "tokens" in key] for request in server.requests]
    assert limits == [["max_tokens"], [], ["max_tokens"]]


def build_tasks(session, task_count):
    return [partial(session.get_reply, str(number), MESSAGES) for number in range(task_count)]


def test_independent_requests_run_concurrently(start_server):
    barrier = threading.Barrier(3)
    session = open_session(start_server(responder=lambda request: str(barrier.wait(30))))
    replies = session.run_concurrently(build_tasks(session, 3), 3)
    assert sorted(reply.text for reply in replies) == ["0", "1", "2"]
    assert len(list(Path("calls").iterdir())) == 3


def test_requests_are_serialized_after_rate_limit_error(start_server, monkeypatch):
    monkeypatch.setattr(chat_session, "sleep", lambda seconds: time.sleep(seconds / 10))
    server_lock = threading.Lock()

    def reject_concurrent_requests(request):
        if not server_lock.acquire(blocking=False):
            return (429,)
        time.sleep(0.05)
        server_lock.release()
        return "hi"

    server = start_server(responder=reject_concurrent_requests)
    session = open_session(server, max_request_count=99)
    replies = session.run_concurrently(build_tasks(session, 12), 4)
    assert [reply.text for reply in replies] == ["hi"] * 12
    assert 12 < len(server.requests) < 22


def test_fatal_error_stops_concurrent_requests(start_server):
    server = start_server((500,))
    session = open_session(server, max_request_count=99)
    with pytest.raises(HoverpilotError, match="failed 4 times"):
        session.run_concurrently(build_tasks(session, 12), 4)
    assert len(server.requests) <= 4 + 4
