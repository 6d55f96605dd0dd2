"""Work items on a Dask cluster. Run directories are sent with them, so no disk is shared."""

import pickle
import tempfile
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hoverpilot.errors import HoverpilotError, format_error
from hoverpilot.lab.jobs.work_item import CompletedWorkItems, WorkItem
from hoverpilot.support.files import write_atomically
from hoverpilot.support.processes import POLL_INTERVAL_S
from hoverpilot.support.run_directory import Artifact

CONNECT_TIMEOUT_S = 10.0
WORKER_TIMEOUT_S = 60.0

_TRAINING_LOCK = threading.Lock()
"""Serializes a Dask worker's threads, because torch's seed and thread count are per process."""


def _pack_directory(directory: Path) -> bytes:
    """Serialize the files of `directory`. The summary marks a run as finished, so it is last."""
    paths = [path for path in directory.iterdir() if path.is_file()]
    paths.sort(key=lambda path: path.name == Artifact.SUMMARY.value)
    return pickle.dumps({path.name: path.read_bytes() for path in paths})


def _unpack_directory(archive: bytes, directory: Path) -> None:
    for name, contents in pickle.loads(archive).items():
        with write_atomically(directory / name) as file:
            file.write(contents)


def _execute_on_worker(pickled_item: bytes, archive: bytes) -> tuple[str | None, bytes]:
    """Execute a work item on a copy of its directory. Return its error message and new archive."""
    with _TRAINING_LOCK, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        directory = Path(name)
        _unpack_directory(archive, directory)
        error_message = replace(pickle.loads(pickled_item), directory=directory).perform()
        return error_message, _pack_directory(directory)


def _connect_client(scheduler: str) -> Any:
    """Return a `distributed.Client` connected to the address `scheduler`."""
    try:
        from distributed import Client
    except ImportError:
        raise HoverpilotError(
            "A cluster needs Dask; install it with `uv sync --extra cluster`."
        ) from None
    try:
        return Client(scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise HoverpilotError(
            f"Cannot connect to a Dask scheduler at {scheduler} ({error}); check the address."
        ) from error


def _wait_for_workers(client: Any) -> list[str]:
    """Return the addresses of the cluster's workers, waiting up to `WORKER_TIMEOUT_S` for one."""
    deadline = time.monotonic() + WORKER_TIMEOUT_S
    while client.status == "running" and time.monotonic() < deadline:
        with suppress(OSError):
            if addresses := list(client.nthreads()):
                return addresses
        time.sleep(POLL_INTERVAL_S)
    raise HoverpilotError(
        "The cluster has no workers, or has disconnected; start it and run this again. "
        "Finished runs are reused."
    )


def _receive_result(future: Any, item: WorkItem) -> str | None:
    """Unpack the files of a completed `future`, and return its error message, if any."""
    try:
        error_message, archive = future.result()
    except Exception as error:
        return format_error(error)
    _unpack_directory(archive, item.directory)
    return error_message


def run_on_cluster(
    items: Sequence[WorkItem], scheduler: str, workers: int | None
) -> CompletedWorkItems:
    """Execute `items`, one per worker process and at most `workers` at a time."""
    pending_items = deque(items)
    running: dict[Any, tuple[str, WorkItem]] = {}  # future: (worker address, item)
    max_running = workers or len(items)
    with _connect_client(scheduler) as client:
        while pending_items or running:
            busy_addresses = {address for address, _ in running.values()}
            for address in _wait_for_workers(client):
                if pending_items and address not in busy_addresses and len(running) < max_running:
                    item = pending_items.popleft()
                    future = client.submit(
                        _execute_on_worker,
                        pickle.dumps(item),
                        _pack_directory(item.directory),
                        workers=[address],
                        allow_other_workers=True,
                        pure=False,
                    )
                    running[future] = address, item
            time.sleep(POLL_INTERVAL_S)
            for future in [future for future in running if future.done()]:
                _, item = running.pop(future)
                yield item, _receive_result(future, item)
