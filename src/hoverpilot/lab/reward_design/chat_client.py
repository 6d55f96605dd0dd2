"""A client for an OpenAI-compatible chat endpoint. The API key is confined to this module."""

import ipaddress
import json
import math
import os
import re
import time
from contextlib import suppress
from http import HTTPStatus
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
import urllib3

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.reward_design.options import API_KEY_VARIABLE, ChatOptions

MAX_BODY_BYTES = 2_000_000
CHUNK_BYTES = 65_536
CONNECT_TIMEOUT_S = 10.0
POLL_INTERVAL_S = 0.05
MAX_QUOTE_LENGTH = 200
"""The maximum number of characters of a server's text in an error message."""
MIN_REDACTED_KEY_LENGTH = 8
"""A shorter API key is a local server's placeholder, and may be an ordinary word."""

NO_VISION_HINT = "if the model does not accept images, add --judge numbers"
CONTEXT_SIZE_HINT = "serve the model with a context of 16,000 tokens or more"

# Conditions that have no status code of their own, and are reported in the response body.
_INVALID_KEY_PATTERN = re.compile(rb"api[ _]key", re.IGNORECASE)
_CONTEXT_EXCEEDED_PATTERN = re.compile(
    rb"context (length|size|window)|max_\w*tokens'? is too large", re.IGNORECASE
)
_RETRY_DELAY_PATTERN = re.compile(rb'(?:"retryDelay": *"|(?:retry|try again) in )(\d+(?:\.\d+)?)s')

_REASONING_KEYS = ("reasoning", "reasoning_content")
"""Message keys in which a reasoning model may return its entire output."""
_FINISH_REASONS = {"length": "length", "content_filter": "refusal"}

type Message = dict[str, Any]
"""A `role`, and a `content` that is either a string or a list of image and text parts."""


class Reply(NamedTuple):
    """The model's output for one request. The field names are keys of stored request records."""

    text: str
    finish: str = "stop"
    """The finish reason: `stop`, `length` (the token limit was reached) or `refusal`."""
    tokens: int = 0
    """Prompt and completion tokens in total, or 0 if the server reports no usage."""


class Completion(NamedTuple):
    """A parsed response of the server."""

    reply: Reply
    prompt_token_count: int
    """The number of prompt tokens that the server processed, or 0 if it reports no usage."""


class TransientError(HoverpilotError):
    """A failure after which the same request may succeed.

    Attributes:
        retry_after_s: The delay that the server requested, if any.
        timestamp_s: The value of `time.perf_counter()` at the failure.
    """

    def __init__(self, cause: str, retry_after_s: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after_s = retry_after_s
        self.timestamp_s = time.perf_counter()


def is_loopback(host: str) -> bool:
    """Return whether the host name or IP address refers to this machine, without a DNS lookup."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def has_images(messages: list[Message]) -> bool:
    """Return whether any message has multi-part content, which is used only for images."""
    return any(isinstance(message["content"], list) for message in messages)


def wait_for_result[T](result: AsyncResult[T], timeout_s: float = math.inf) -> T:
    """Return the value of `result`, or raise `TimeoutError` after `timeout_s`.

    It polls, because Windows does not deliver Ctrl+C during a blocking wait.
    """
    deadline = time.monotonic() + timeout_s
    while not result.ready():
        if time.monotonic() > deadline:
            raise TimeoutError
        result.wait(POLL_INTERVAL_S)
    return result.get()


class ChatClient:
    """Sends chat completion requests, and redacts the API key from whatever comes back."""

    def __init__(self, options: ChatOptions) -> None:
        """Raise `HoverpilotError` if the API key is malformed or would be sent unencrypted."""
        self._options = options
        self._url = options.endpoint.removesuffix("/chat/completions") + "/chat/completions"
        self._api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
        self._token_limit_key = "max_tokens"
        url_parts = urlsplit(self._url)
        self._is_loopback = is_loopback(url_parts.hostname or "")
        if not re.fullmatch(r"[!-~]*", self._api_key):
            raise HoverpilotError(
                f"{API_KEY_VARIABLE} contains whitespace, control or non-ASCII characters; set it "
                "again."
            )
        if self._api_key and url_parts.scheme == "http" and not self._is_loopback:
            raise HoverpilotError(
                f"{API_KEY_VARIABLE} would be sent over the network unencrypted; use an https "
                "endpoint or a tunnel to localhost, or unset the variable."
            )

    def request_completion(self, messages: list[Message], model: str | None = None) -> Completion:
        """Send `messages` to `model` (default: `--model`) and return its completion.

        Raises:
            TransientError: The request failed, and the caller may retry it.
            HoverpilotError: The request failed permanently.
        """
        payload = {"model": model or self._options.model, "messages": messages}
        token_limit = {}
        if self._options.max_tokens:
            token_limit[self._token_limit_key] = self._options.max_tokens
        response, body = self._post_with_timeout(payload | token_limit)
        is_bad_request = response.status_code == HTTPStatus.BAD_REQUEST
        if token_limit and is_bad_request and _CONTEXT_EXCEEDED_PATTERN.search(body):
            # The remaining context is smaller than --max-tokens, so it already limits the reply.
            response, body = self._post_with_timeout(payload)
        elif "max_tokens" in token_limit and not response.ok and b"max_completion_tokens" in body:
            self._token_limit_key = "max_completion_tokens"
            raise TransientError("the server requires max_completion_tokens, not max_tokens", 0)
        if response.status_code == HTTPStatus.OK:
            return self._parse_completion(body)
        raise self._build_http_error(response, body, has_images(messages))

    def _post_with_timeout(self, payload: dict[str, Any]) -> tuple[requests.Response, bytes]:
        """Post on a daemon thread, since a socket timeout limits each read but not their total."""
        timeout_s = self._options.timeout_s
        try:
            with ThreadPool(1) as pool:
                return wait_for_result(pool.apply_async(self._post_json, [payload]), timeout_s)
        except TimeoutError, requests.ReadTimeout:
            raise TransientError(f"no reply within --timeout-s {timeout_s:g}") from None
        except requests.exceptions.SSLError:
            raise HoverpilotError(
                f"The TLS connection to {self._url} failed; check that the server supports https, "
                "and set REQUESTS_CA_BUNDLE if it has a private certificate."
            ) from None
        except requests.RequestException as error:
            raise TransientError(f"the connection failed ({type(error).__name__})") from None

    def _post_json(self, payload: dict[str, Any]) -> tuple[requests.Response, bytes]:
        """Return the response and its body, which may have at most `MAX_BODY_BYTES`."""
        with requests.Session() as session:
            session.trust_env = not self._is_loopback  # loopback requests never use a proxy
            session.auth = lambda request: request  # disables credentials from .netrc
            if self._api_key:
                session.headers["Authorization"] = f"Bearer {self._api_key}"
            timeouts_s = (CONNECT_TIMEOUT_S, self._options.timeout_s)
            body = b""
            with session.post(
                self._url, json=payload, timeout=timeouts_s, allow_redirects=False, stream=True
            ) as response:
                for chunk in response.iter_content(CHUNK_BYTES):
                    body += chunk
                    if len(body) > MAX_BODY_BYTES:
                        raise HoverpilotError(f"{self._url} sent over 2 MB; check --endpoint.")
            return response, body

    def _redact_api_key(self, text: str) -> str:
        if len(self._api_key) < MIN_REDACTED_KEY_LENGTH:
            return text
        json_escaped_key = self._api_key.replace("/", "\\/")
        return text.replace(self._api_key, "[key]").replace(json_escaped_key, "[key]")

    def _format_excerpt(self, body: bytes) -> str:
        """Return the start of a response body as one quoted ASCII line, without the API key."""
        text = self._redact_api_key(body.decode("utf-8", "replace"))
        return ascii(" ".join(text.split())[:MAX_QUOTE_LENGTH])

    def _parse_completion(self, body: bytes) -> Completion:
        """Return the first choice in `body`, or raise `TransientError` if `body` is malformed.

        If the content is empty and was not truncated, the model's reasoning text replaces it.
        """
        try:
            document = json.loads(body)
            choice = document["choices"][0]
            message = choice["message"]
            content = message.get("content")
            refusal = message.get("refusal")
            finish_reason = "content_filter" if refusal else str(choice.get("finish_reason"))
            if isinstance(content, list):
                content = "".join(part.get("text", "") for part in content)
            if not (content or "").strip() and finish_reason != "length":
                content = next((message[key] for key in _REASONING_KEYS if message.get(key)), "")
            usage = document.get("usage") or {}
            total_token_count = int(usage.get("total_tokens") or 0)
            prompt_token_count = int(usage.get("prompt_tokens") or 0)
        except ValueError, LookupError, TypeError, AttributeError, RecursionError:
            raise TransientError(
                f"the response is not a chat completion: {self._format_excerpt(body)}"
            ) from None
        reply = Reply(
            text=self._redact_api_key(str(refusal or content or "")),
            finish=_FINISH_REASONS.get(finish_reason, "stop"),
            tokens=total_token_count,
        )
        return Completion(reply, prompt_token_count)

    def _build_http_error(
        self, response: requests.Response, body: bytes, request_has_images: bool
    ) -> HoverpilotError:
        """Return the error for a status other than 200: transient, or with a hint for the user."""
        status = response.status_code
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or (
            status == HTTPStatus.BAD_REQUEST and _INVALID_KEY_PATTERN.search(body)
        ):
            # The body is omitted, because it may contain part of the key.
            return HoverpilotError(
                f"{self._url} denies access (HTTP {status}); put a valid key in {API_KEY_VARIABLE}."
            )
        if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
            return HoverpilotError(
                f"{self._url} redirects (HTTP {status}), and redirects are not followed; set "
                "--endpoint to the final URL."
            )
        cause = f"HTTP {status} {self._format_excerpt(body)}"
        if (
            status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
            or status >= HTTPStatus.INTERNAL_SERVER_ERROR
        ):
            return TransientError(cause, _parse_retry_delay(response, body))
        if _CONTEXT_EXCEEDED_PATTERN.search(body):
            hint = CONTEXT_SIZE_HINT
        elif request_has_images and status != HTTPStatus.NOT_FOUND:
            hint = NO_VISION_HINT
        else:
            hint = "check --model, and that --endpoint is the base URL, which often ends in /v1"
        return HoverpilotError(f"{self._url} returned {cause}; {hint}.")


def _parse_retry_delay(response: requests.Response, body: bytes) -> float | None:
    """Return the delay in seconds that the Retry-After header or the body requests, if any."""
    with suppress(KeyError, urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().parse_retry_after(response.headers["Retry-After"])
    match = _RETRY_DELAY_PATTERN.search(body)
    return float(match[1]) + 1 if match else None  # the server may have rounded it down
