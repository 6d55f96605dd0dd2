"""The collector of a real-time run: it receives rollouts from the flight process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.collectors.protocol import CollectedRollout
from hoverpilot.learn.process_messages import LearnerConnection, MessageKind
from hoverpilot.learn.rollout import Rollout
from hoverpilot.learn.run import TrainingRun
from hoverpilot.pilot.episodes import Flights, stack_episodes
from hoverpilot.rflink.client import SHORT_RETRY_POLICY, Client
from hoverpilot.task.metrics import compute_flight_metrics
from hoverpilot.task.rows import IS_FAILURE


class FlightStoppedError(Exception):
    """The flight process stopped or exited before the end of the run."""


@dataclass(frozen=True)
class RealTimeRollout:
    """A rollout of one aircraft, during which the policy's weights may have been replaced."""

    rollout: Rollout
    link_metrics: Mapping[str, float]
    policy_steps: int
    """The learner's step count when it produced the last weights that the rollout used."""
    policy_start_index: int
    """The index of the first step that used those weights."""


class RealTimeCollector:
    """A `Collector` in the learner process. `real_time_flight` is the other end of `connection`."""

    evaluation_count = 1
    save_interval_s = 0.0
    ranks_by_rollouts = True

    def __init__(self, run: TrainingRun, connection: LearnerConnection) -> None:
        self._run = run
        self._connection = connection
        if run.plan.resumed and run.plan.resumed.run.get("fleet"):
            run.report_discarded_snapshot("it is from the built-in simulator")

    @contextmanager
    def provide_rollout(self) -> Iterator[CollectedRollout]:
        """Wait for the next rollout. The flight process continues to fly in the meantime."""
        received: RealTimeRollout = self._receive_payload(MessageKind.ROLLOUT)
        policy_metrics = self._compute_policy_metrics(received)
        yield CollectedRollout(received.rollout, received.link_metrics, policy_metrics)

    def synchronize_policy(self) -> None:
        """Send the learner's weights and any stop request. A real-time run has no snapshot."""
        learner = self._run.learner
        state = learner.get_cpu_policy().state_dict()
        weights = {name: tensor.numpy() for name, tensor in state.items()}
        payload = (learner.steps, weights, self._run.is_stop_requested)
        self._connection.send_response(MessageKind.ROLLOUT, payload)

    def request_conditions(self, overrides: Mapping[str, Any]) -> None:
        """Raise `HoverpilotError`, as the link cannot change a simulator's conditions."""
        raise HoverpilotError(
            f"set_conditions() cannot change {self._run.settings.plant.backend.display_name}; "
            'remove that callback, or train with sim="builtin".'
        )

    def evaluate_policy(self) -> Flights | None:
        """Wait for the flight process's evaluation episodes, unless `eval_episodes` is 0."""
        if not self._run.settings.run.eval_episodes:
            return None
        episodes = self._receive_payload(MessageKind.EVALUATION)
        self._connection.send_response(MessageKind.EVALUATION)
        return stack_episodes(episodes)

    def finish_collection(self) -> None:
        """Wait until the flight process has released the simulator."""
        self._receive_payload(MessageKind.FINISH)

    def _compute_policy_metrics(self, received: RealTimeRollout) -> dict[str, float] | None:
        """Return the flight metrics of the current weights, if they flew half of the rollout."""
        learner = self._run.learner
        rollout = received.rollout
        start_index = received.policy_start_index
        if received.policy_steps != learner.steps or start_index > len(rollout.termination) // 2:
            return None
        feature_table = rollout.infos["table"][start_index:].swapaxes(0, 1)
        crashed = np.take(IS_FAILURE, rollout.termination[start_index:]).any(0)
        return compute_flight_metrics(feature_table, learner.policy.task, crashed, 0)

    def _receive_payload(self, expected_kind: MessageKind) -> Any:
        """Return the payload of the next request of `expected_kind`, printing log requests.

        After an early stop, the rollouts that were already sent are acknowledged and discarded.
        """
        request = self._connection.receive_request()
        while request.kind is not expected_kind:
            if request.kind is MessageKind.LOG:
                self._run.log_message(request.payload)
                self._connection.send_response(MessageKind.LOG)
            elif request.kind is MessageKind.ROLLOUT and self._run.is_stop_requested:
                self.synchronize_policy()
            else:
                break
            request = self._connection.receive_request()
        if request.kind is MessageKind.DISCONNECTED:
            self._restore_transmitter()
        if request.kind in (MessageKind.STOP, MessageKind.DISCONNECTED):
            raise FlightStoppedError
        assert request.kind is expected_kind, f"Expected {expected_kind}, got {request.kind}."
        return request.payload

    def _restore_transmitter(self) -> None:
        """End control injection, or RealFlight holds a killed process's last controls."""
        options = self._run.settings.plant
        with suppress(HoverpilotError, OSError):
            Client(options.host, options.port).restore(SHORT_RETRY_POLICY)
