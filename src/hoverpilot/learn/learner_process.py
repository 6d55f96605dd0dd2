"""The process that trains, logs and saves during a real-time run.

A thread would share the GIL with the control loop, so an update, a plot or a garbage collection
would delay control steps. This module has few top-level imports, so that the new process ignores
Ctrl-C almost immediately. It saves and exits when the flight process requests that, or exits.
"""

import pickle
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hoverpilot.errors import HoverpilotError, format_error
from hoverpilot.learn.process_messages import LearnerConnection, Message, MessageKind
from hoverpilot.support.processes import spawn_process
from hoverpilot.support.signals import defer_interrupts, ignore_stop_signals
from hoverpilot.support.streams import configure_standard_streams

if TYPE_CHECKING:
    from hoverpilot.learn.algorithms.protocol import AlgorithmFactory
    from hoverpilot.learn.plan import TrainingPlan

RESPONSE_TIMEOUT_S = 300.0
STOP_TIMEOUT_S = 30.0
POLL_INTERVAL_S = 0.1
"""Windows cannot interrupt a blocking wait, so a long wait is a series of short ones."""


class LearnerProcess:
    """Starts the learner process, and is the flight process's connection to it."""

    def __init__(self) -> None:
        self._process, self._request_pipe, self._response_pipe = spawn_process(_run_process)
        self._sender = ThreadPoolExecutor(1)
        self._responses: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.pending_count = 0
        """The number of requests whose response has not been returned yet."""
        threading.Thread(target=self._read_responses, daemon=True).start()

    def send_request(self, kind: MessageKind, payload: Any = None) -> None:
        """Queue a request without blocking. `payload` must not change afterwards."""
        self.pending_count += 1
        self._sender.submit(self._write_request, Message(kind, payload))

    def poll_response(self) -> Message | None:
        """Return the next response if it has arrived, without blocking."""
        return None if self._responses.empty() else self.wait_for_response()

    def wait_for_response(self) -> Message:
        """Return the next response. Raise `HoverpilotError` on a timeout or a learner error."""
        for _ in range(round(RESPONSE_TIMEOUT_S / POLL_INTERVAL_S)):
            try:
                response = self._responses.get(timeout=POLL_INTERVAL_S)
            except queue.Empty:
                continue
            if response.kind is MessageKind.ERROR:
                raise HoverpilotError(response.payload)
            self.pending_count -= 1
            return response
        raise HoverpilotError(
            f"The learner process did not respond within {RESPONSE_TIMEOUT_S:g} s; resume the run."
        )

    def close(self) -> None:
        """Stop the process, allowing it `STOP_TIMEOUT_S` to save its checkpoint."""
        with defer_interrupts():
            self.send_request(MessageKind.STOP)
            self._sender.submit(self._request_pipe.close)
            self._process.join(STOP_TIMEOUT_S)
            self._process.kill()
            self._sender.shutdown()

    def _write_request(self, request: Message) -> None:
        self._request_pipe.send_bytes(pickle.dumps(request))

    def _read_responses(self) -> None:
        with suppress(EOFError, OSError), self._response_pipe:
            while True:
                self._responses.put(pickle.loads(self._response_pipe.recv_bytes()))
        text = "The learner process exited unexpectedly; resume from the run directory."
        self._responses.put(Message(MessageKind.ERROR, text))


def _run_process(request_pipe: Any, response_pipe: Any) -> None:
    """The entry point of the learner process."""
    ignore_stop_signals()
    configure_standard_streams()
    connection = LearnerConnection(request_pipe, response_pipe)
    try:
        request = connection.receive_request()
        if request.kind is MessageKind.START:
            _run_training(connection, *request.payload)
    except Exception as error:
        text = format_error(error, ", in the learner process.")
        connection.send_response(MessageKind.ERROR, text)


def _run_training(
    connection: LearnerConnection,
    plan: TrainingPlan,
    create_algorithm: AlgorithmFactory,
    quiet: bool,
) -> None:
    """Train on the rollouts that arrive over `connection`, until the run finishes or stops."""
    from hoverpilot.learn.collectors.real_time import FlightStoppedError, RealTimeCollector
    from hoverpilot.learn.policies.mlp import single_threaded_maths
    from hoverpilot.learn.run import TrainingRun
    from hoverpilot.learn.runner import TrainingRunner

    with suppress(FlightStoppedError):
        with single_threaded_maths(), TrainingRun(plan, quiet, create_algorithm) as run:
            run.learner.algorithm.compile_kernels()
            collector = RealTimeCollector(run, connection)
            connection.send_response(MessageKind.START, run.directory.get_next_flight_log_path())
            result = TrainingRunner(run, collector).train()
        connection.send_response(MessageKind.FINISH, result)  # leaving the run has saved it
