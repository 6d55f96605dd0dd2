"""The messages between the flight process and the learner process of a real-time run.

The flight process sends requests. The learner process sends one response, of the same kind, to
each. This module imports only the standard library; see `learner_process`.
"""

import pickle
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple


class MessageKind(Enum):
    """Each member's docstring gives the payloads of its request and its response."""

    START = auto()
    """The training plan, the algorithm factory and `quiet`; the path of the flight log."""
    ROLLOUT = auto()
    """A `RealTimeRollout`; the learner's step count, its weights, and whether to stop early."""
    EVALUATION = auto()
    """A list of evaluation episodes; None."""
    LOG = auto()
    """A line for the user; None."""
    FINISH = auto()
    """None; the `TrainingResult`, sent after the checkpoint is saved."""
    STOP = auto()
    """A request to save and exit early. It has no response."""
    DISCONNECTED = auto()
    """Never sent: it stands for the end of the request pipe."""
    ERROR = auto()
    """A response to any request: the text of the error that ended the learner process."""


class Message(NamedTuple):
    kind: MessageKind
    payload: Any = None


class LearnerConnection:
    """The learner process's ends of the request pipe and the response pipe."""

    def __init__(self, request_pipe: Any, response_pipe: Any) -> None:
        self._request_pipe = request_pipe
        self._response_pipe = response_pipe

    def receive_request(self) -> Message:
        """Block until a request arrives or the flight process exits."""
        try:
            return pickle.loads(self._request_pipe.recv_bytes())
        except EOFError, OSError:
            return Message(MessageKind.DISCONNECTED)

    def send_response(self, kind: MessageKind, payload: Any = None) -> None:
        """Send a response. If the flight process has exited, `receive_request` reports that."""
        with suppress(OSError):
            self._response_pipe.send_bytes(pickle.dumps(Message(kind, payload)))
