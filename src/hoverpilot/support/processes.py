"""Child processes, started with the portable `spawn_process` method: a single one, or a worker
pool.

This module has few imports, so that a child installs its Ctrl-C handler as early as possible.
"""

import _thread
import multiprocessing
import os
import pickle
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from hoverpilot.support.signals import (
    console_close_callbacks,
    convert_signals_to_interrupts,
    defer_interrupts,
    handle_console_event,
)

PipeConnection = Any
"""One end of a `multiprocessing` pipe. Its class depends on the platform."""

STOP_TIMEOUT_S = 30.0
POLL_INTERVAL_S = 0.2
"""The timeout of each blocking call. On Windows, Ctrl-C is handled only between such calls."""
MAX_DEFAULT_WORKER_COUNT = 8


def spawn_process(
    entry_point: Callable[[PipeConnection, PipeConnection], None],
) -> tuple[BaseProcess, PipeConnection, PipeConnection]:
    """Run `entry_point(request_reader, response_writer)` in a new process.

    Each pipe end is open in one process only, so either process gets `EOFError` if the other exits.

    Returns:
        The process, the request writer and the response reader.
    """
    context = multiprocessing.get_context("spawn")
    request_reader, request_writer = context.Pipe(duplex=False)
    response_reader, response_writer = context.Pipe(duplex=False)
    close_event_reader, close_event_writer = context.Pipe(duplex=False)
    child_pipes = (request_reader, response_writer, close_event_writer)
    process = context.Process(target=_run_child, args=(entry_point, *child_pipes))
    process.start()
    for pipe in child_pipes:
        pipe.close()
    threading.Thread(target=_wait_for_close_event, args=(close_event_reader,), daemon=True).start()
    return process, request_writer, response_reader


def _run_child(
    entry_point: Callable[[PipeConnection, PipeConnection], None],
    request_reader: PipeConnection,
    response_writer: PipeConnection,
    close_event_writer: PipeConnection,
) -> None:
    """Run `entry_point`, and forward a Windows console close event to the parent.

    A closing console notifies its processes one at a time, newest first, and waits for each to
    exit. A child exits only at its parent's request, so the parent must get the event from it.
    """

    def notify_parent() -> None:
        with suppress(OSError):
            close_event_writer.send_bytes(b"closing")

    console_close_callbacks.append(notify_parent)
    entry_point(request_reader, response_writer)


def _wait_for_close_event(close_event_reader: PipeConnection) -> None:
    """Handle a console close event that the child forwards. Return if the child exits first."""
    with suppress(EOFError, OSError), close_event_reader:
        close_event_reader.recv_bytes()
        handle_console_event()


def get_default_worker_count() -> int:
    """Return the number of CPUs available to this process, up to `MAX_DEFAULT_WORKER_COUNT`."""
    return min(os.process_cpu_count() or 1, MAX_DEFAULT_WORKER_COUNT)


def _run_worker(request_reader: PipeConnection, response_writer: PipeConnection) -> None:
    """Execute pickled jobs until the parent closes the request pipe or exits.

    A job in progress then gets `KeyboardInterrupt`, on which a training run saves a checkpoint.
    """
    pending_jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def receive_jobs() -> None:
        with suppress(EOFError, OSError):
            while True:
                pending_jobs.put(request_reader.recv_bytes())
        _thread.interrupt_main()

    receiver_thread = threading.Thread(target=receive_jobs, daemon=True)
    with convert_signals_to_interrupts():
        with suppress(KeyboardInterrupt, BrokenPipeError):
            receiver_thread.start()
            while receiver_thread.is_alive():
                with suppress(queue.Empty):
                    job = pickle.loads(pending_jobs.get(timeout=POLL_INTERVAL_S))
                    response_writer.send(job.perform())
        # The results are saved. A second interrupt during a normal exit would print a traceback.
        os._exit(0)


class _Worker:
    """The parent's handle on one worker process, which executes one job at a time."""

    def __init__(self) -> None:
        self.process, self.request_writer, self.response_reader = spawn_process(_run_worker)
        self.current_job: Any = None
        self.has_exited = False

    def submit_job(self, job: Any) -> None:
        """Send `job` to the process. If the process has exited, `receive_result` reports it."""
        self.current_job = job
        with suppress(OSError):
            self.request_writer.send_bytes(pickle.dumps(job))

    def receive_result(self) -> str | None:
        """Wait for the current job, and return its error message, or None on success."""
        try:
            return self.response_reader.recv()
        except EOFError, OSError:
            self.has_exited = True
            self.process.join(STOP_TIMEOUT_S)
            return (
                f"Its process ended early (exit code {self.process.exitcode}); "
                "if memory ran out, use fewer workers."
            )


def run_jobs_in_processes(jobs: Sequence[Any], workers: int) -> Generator[tuple[Any, str | None]]:
    """Execute `jobs` in worker processes, and yield `(job, error_message)` as each completes.

    A worker that dies fails only its own job; in a `ProcessPoolExecutor` it would fail them all.

    Args:
        jobs: Picklable objects whose `perform()` returns an error message, or None on success.
        workers: The maximum number of processes.
    """
    pending_jobs = deque(jobs)
    all_workers: list[_Worker] = []
    idle_workers: list[_Worker] = []
    busy_workers: dict[PipeConnection, _Worker] = {}
    try:
        while pending_jobs or busy_workers:
            while pending_jobs and len(busy_workers) < workers:
                if idle_workers:
                    worker = idle_workers.pop()
                else:
                    worker = _Worker()
                    all_workers.append(worker)
                worker.submit_job(pending_jobs.popleft())
                busy_workers[worker.response_reader] = worker
            for response_reader in wait(list(busy_workers), POLL_INTERVAL_S):
                worker = busy_workers.pop(response_reader)
                yield worker.current_job, worker.receive_result()
                if not worker.has_exited:
                    idle_workers.append(worker)
    finally:
        _stop_workers(all_workers)


def _stop_workers(workers: Sequence[_Worker]) -> None:
    """Request every worker to exit, and kill each that has not within `STOP_TIMEOUT_S`."""
    with defer_interrupts():
        for worker in workers:
            worker.request_writer.close()
        for worker in workers:
            worker.process.join(STOP_TIMEOUT_S)
            worker.process.kill()
            worker.response_reader.close()
