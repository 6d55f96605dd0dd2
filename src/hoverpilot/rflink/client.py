"""RealFlight Link's four actions, with retries."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hoverpilot.rflink import codec
from hoverpilot.rflink.codec import Reply
from hoverpilot.rflink.errors import (
    AlreadyInjectedError,
    InvalidReplyError,
    LinkError,
    NothingToRestoreError,
    NotInjectedError,
    TruncatedReplyError,
)
from hoverpilot.rflink.transport import Transport

_INITIAL_BACKOFF_S = 0.01
_BACKOFF_FACTOR = 4
_TRUNCATIONS_PER_ATTEMPT = 6
"""A truncated reply is common, so it is retried at once and counts as a fraction of an attempt."""


class RetryPolicy(NamedTuple):
    """The limits of one action.

    Attributes:
        timeout_s: The timeout of each attempt. Windows takes 2 s to refuse a connection to a
            closed port, so a lower value would report that refusal as a timeout.
        max_attempts: The maximum number of attempts.
        max_duration_s: No retry follows a failure that occurs later than this.
    """

    timeout_s: float = 3.0
    max_attempts: int = 4
    max_duration_s: float = 12.0


DEFAULT_RETRY_POLICY = RetryPolicy()
SHORT_RETRY_POLICY = RetryPolicy(timeout_s=2.5, max_attempts=3, max_duration_s=1.5)


class Client:
    """A RealFlight Link client for `host` and `port`. A failed action raises a `LinkError`.

    It does not track which program has control; `ControllerInjection` does.
    """

    def __init__(self, host: str, port: int) -> None:
        self.address = f"{host}:{port}"
        self.transport = Transport(host, port)
        self.retry_count = 0
        self._exchange_template = codec.build_exchange_template(self.transport.host_header)

    def exchange(
        self, channels: tuple[float, ...], retry_policy: RetryPolicy = DEFAULT_RETRY_POLICY
    ) -> Reply:
        """Send twelve channels, each on [0, 1], and read the aircraft's state."""
        return self._call_with_retries(
            self._exchange_template % channels, codec.parse_reply, retry_policy
        )

    def inject(self, retry_policy: RetryPolicy = DEFAULT_RETRY_POLICY) -> bool:
        """Take control from the transmitter. Return False if a program already had control."""
        initial_retry_count = self.retry_count
        try:
            self._send_command(codec.INJECT, retry_policy)
        except AlreadyInjectedError:
            # After a retry, the injection is that of an attempt whose reply was lost.
            return self.retry_count > initial_retry_count
        return True

    def restore(self, retry_policy: RetryPolicy = DEFAULT_RETRY_POLICY) -> bool:
        """Return control to the transmitter. Return False if it already had control."""
        try:
            self._send_command(codec.RESTORE, retry_policy)
        except NothingToRestoreError:
            return False
        return True

    def reset_aircraft(self, retry_policy: RetryPolicy = DEFAULT_RETRY_POLICY) -> None:
        """Ask RealFlight to move the aircraft to its start."""
        self._send_command(codec.RESET, retry_policy)

    @contextmanager
    def add_error_context(self, prefix: str = "") -> Iterator[None]:
        """Add `prefix`, the address and the hint to the message of a `LinkError` from the block."""
        try:
            yield
        except LinkError as error:
            message = f"{prefix}RealFlight Link at {self.address}: {error}. {error.hint}."
            raise type(error)(message) from error

    def _send_command(self, action: str, retry_policy: RetryPolicy) -> None:
        def check_acknowledgement(body: bytes) -> None:
            if action not in codec.parse_soap_content(body).tag:
                raise InvalidReplyError(f"the reply does not answer {action}")

        request = codec.encode_command_request(action, self.transport.host_header)
        self._call_with_retries(request, check_acknowledgement, retry_policy)

    def _call_with_retries[Result](
        self, request: bytes, parse_body: Callable[[bytes], Result], retry_policy: RetryPolicy
    ) -> Result:
        """Send `request` until `parse_body` accepts the reply, with exponential backoff."""
        failure_count = 0
        truncation_count = 0
        max_truncation_count = _TRUNCATIONS_PER_ATTEMPT * retry_policy.max_attempts
        deadline = time.perf_counter() + retry_policy.max_duration_s
        while True:
            try:
                message = self.transport.call(request, retry_policy.timeout_s)
                return parse_body(codec.extract_reply_body(message))
            except AlreadyInjectedError, NotInjectedError, NothingToRestoreError:
                raise  # A retry would get the same fault.
            except TruncatedReplyError:
                truncation_count += 1
                if time.perf_counter() > deadline or truncation_count >= max_truncation_count:
                    raise
            except LinkError:
                failure_count += 1
                if time.perf_counter() > deadline or failure_count >= retry_policy.max_attempts:
                    raise
                time.sleep(_INITIAL_BACKOFF_S * _BACKOFF_FACTOR ** (failure_count - 1))
            self.retry_count += 1
