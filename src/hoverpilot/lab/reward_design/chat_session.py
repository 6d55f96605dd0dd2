"""Caching, retries, concurrency and the request limit, on top of the chat client."""

import operator
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from multiprocessing.pool import ThreadPool
from time import perf_counter, sleep

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.reward_design.chat_client import (
    NO_VISION_HINT,
    ChatClient,
    Completion,
    Message,
    Reply,
    TransientError,
    has_images,
    wait_for_result,
)
from hoverpilot.lab.reward_design.request_log import RequestLog
from hoverpilot.lab.reward_design.truncation import check_prompt_not_truncated

RETRY_DELAYS_S = (1.0, 4.0, 15.0)
"""The delay before each retry, unless the server requests another."""
MAX_RETRY_DELAY_S = 120.0


class ChatSession:
    """All the chat requests of one run of a search."""

    def __init__(
        self,
        client: ChatClient,
        request_log: RequestLog,
        max_request_count: int,
        log_message: Callable[[str], None],
    ) -> None:
        """Create a session that has sent no requests.

        Args:
            client: Sends the requests.
            request_log: Records each request, and supplies the replies of earlier runs.
            max_request_count: The limit on requests sent. Cached replies do not count.
            log_message: Receives a progress message for each retry.
        """
        self.request_log = request_log
        self._client = client
        self._max_request_count = max_request_count
        self._log_message = log_message
        self._request_count = 0
        self._request_count_lock = threading.Lock()
        self._serial_lock = threading.RLock()
        self._is_serial = False
        """Set by the first transient error: requests then hold `_serial_lock`."""
        self._fatal_error: HoverpilotError | None = None
        """Once set, it is raised in every thread instead of sending another request."""

    def run_concurrently[T](self, tasks: Sequence[Callable[[], T]], thread_count: int) -> list[T]:
        """Call functions that use this session on a thread pool; return their results in order."""
        try:
            with ThreadPool(thread_count) as pool:
                return wait_for_result(pool.map_async(operator.call, tasks, chunksize=1))
        except KeyboardInterrupt:
            self._fatal_error = HoverpilotError("Interrupted.")
            raise

    def get_reply(self, step: str, messages: list[Message], model: str | None = None) -> Reply:
        """Return the cached reply to `messages`, or else request one.

        Args:
            step: The name of the search step, which is part of the cache key.
            messages: The prompt.
            model: The model's name, if it is not `--model`.

        Raises:
            HoverpilotError: This request or another one failed permanently, or the request limit
                was reached.
        """
        cached_reply = self.request_log.find_reply(step, messages, model)
        if cached_reply is not None:
            return cached_reply
        # Outside the `try`, so that no waiting thread is released before `_fatal_error` is set.
        with ExitStack() as acquired_locks:
            try:
                return self._send_with_retries(step, messages, model, acquired_locks)
            except HoverpilotError as error:
                self._fatal_error = self._fatal_error or error
                raise

    def _send_with_retries(
        self, step: str, messages: list[Message], model: str | None, acquired_locks: ExitStack
    ) -> Reply:
        """Send a request, and retry it after each of `RETRY_DELAYS_S` on a `TransientError`.

        After the first such error the session sends one request at a time. The lock that enforces
        this is added to `acquired_locks`, which the caller releases.
        """
        last_error = None
        for default_delay_s in (0, *RETRY_DELAYS_S):
            if self._is_serial:
                acquired_locks.enter_context(self._serial_lock)
            if last_error and not self._fatal_error:
                self._wait_before_retry(last_error, default_delay_s)
            try:
                return self._send_request(step, messages, model).reply
            except TransientError as error:
                self._is_serial = True
                last_error = error
        hint = "check --endpoint and the server"
        if has_images(messages):
            hint += f", and {NO_VISION_HINT}"
        raise HoverpilotError(
            f"The chat request failed {len(RETRY_DELAYS_S) + 1} times: {last_error}; {hint}."
        )

    def _wait_before_retry(self, error: TransientError, default_delay_s: float) -> None:
        delay_s = default_delay_s if error.retry_after_s is None else error.retry_after_s
        if delay_s > MAX_RETRY_DELAY_S:
            raise HoverpilotError(
                f"The server requests a retry delay of {delay_s:.0f} s ({error}); run the command "
                "again after that time."
            )
        elapsed_s = int(perf_counter() - error.timestamp_s)  # spent waiting for `_serial_lock`
        remaining_s = max(delay_s - elapsed_s, 0)
        self._log_message(f"  {error}; retrying in {remaining_s:.0f} s")
        sleep(remaining_s)

    def _reserve_request(self) -> None:
        """Count one request, or raise `HoverpilotError` if no more may be sent."""
        with self._request_count_lock:
            if self._fatal_error:
                raise self._fatal_error
            if self._request_count >= self._max_request_count:
                raise HoverpilotError(
                    f"Reached --max-calls {self._max_request_count}; run the command again to "
                    "resume."
                )
            self._request_count += 1

    def _send_request(
        self, step: str, messages: list[Message], model: str | None, *, is_probe: bool = False
    ) -> Completion:
        """Send and record one request, and cache its reply unless the prompt was truncated.

        With `is_probe`, the request only measures a token count: it is not checked or cached.
        """

        def measure_token_count(probe_messages: list[Message]) -> int:
            return self._send_request(step, probe_messages, model, is_probe=True).prompt_token_count

        self._reserve_request()
        # Recorded before it is sent, because a request without a reply may still be billed.
        path, record = self.request_log.add_record(step, messages)
        start_s = perf_counter()
        try:
            try:
                completion = self._client.request_completion(messages, model)
            finally:
                record["seconds"] = round(perf_counter() - start_s, 3)
            record["reply"] = completion.reply._asdict()
            if not is_probe:
                check_prompt_not_truncated(
                    messages, completion.prompt_token_count, measure_token_count
                )
                record["question"] = self.request_log.compute_cache_key(step, messages, model)
            return completion
        finally:
            self.request_log.save_record(path)
