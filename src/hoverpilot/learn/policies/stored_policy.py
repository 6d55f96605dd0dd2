"""Running a checkpoint that has a custom actor, without the actor's class."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hoverpilot.envs.protocol import ArrayGroups
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import Floats, Mask
from hoverpilot.learn.policies.actors import Actor
from hoverpilot.learn.policies.policy import GaussianPolicy, HoverPolicy
from hoverpilot.pilot.onnx_session import open_session
from hoverpilot.pilot.policies import (
    ONNX_INPUTS,
    ONNX_OUTPUTS,
    Policy,
    PolicySpec,
    TrimHoldPolicy,
)


@dataclass(frozen=True)
class StoredActor:
    """What a checkpoint stores about a custom actor, besides its weights."""

    name: str
    memory_size: int
    graph: bytes
    """The result of `export_graph` for the whole policy, or empty if that failed."""

    def to_dict(self) -> dict[str, Any]:
        """Return values that `torch.load(weights_only=True)` accepts."""
        graph = torch.from_numpy(np.frombuffer(self.graph, np.uint8).copy())
        return {"name": self.name, "memory_size": self.memory_size, "graph": graph}

    @classmethod
    def parse(cls, values: dict[str, Any]) -> Self:
        """Invert `to_dict`."""
        return cls(values["name"], values["memory_size"], values["graph"].numpy().tobytes())

    def create_missing_class_error(self) -> HoverpilotError:
        """Return the error for an operation that needs the actor's code."""
        return HoverpilotError(
            f"This needs the code of the custom actor {self.name}, which a checkpoint does not "
            f"store; in Python, pass actor={self.name} to load_policy() or train()."
        )


class _UnavailableActor(Actor):
    """A placeholder with the hidden state size of `stored_actor`."""

    def __init__(self, stored_actor: StoredActor) -> None:
        super().__init__()
        self.memory_size = stored_actor.memory_size
        self._stored_actor = stored_actor

    def compute_mean(self, inputs: Tensor) -> Tensor:
        raise self._stored_actor.create_missing_class_error()


class StoredGraphPolicy(HoverPolicy):
    """Computes actions with the stored ONNX graph and `weights`, the policy's `state_dict`.

    It can be flown, evaluated and exported. Calling it as a torch module raises an error.
    """

    def __init__(
        self, spec: PolicySpec, stored_actor: StoredActor, weights: dict[str, Tensor]
    ) -> None:
        if not stored_actor.graph:
            raise stored_actor.create_missing_class_error()
        super().__init__(spec)
        actor = _UnavailableActor(stored_actor)
        GaussianPolicy.__init__(self, self.encoder, actor, len(self.log_std))
        self.load_state_dict(weights, strict=False)
        self.stored_actor = stored_actor
        self.graph_weights = {name: tensor.numpy() for name, tensor in weights.items()}

    @cached_property
    def _session(self) -> Any:
        # The directory is otherwise empty, so the graph cannot read files as external data.
        with TemporaryDirectory() as directory:
            path = Path(directory) / "actor.onnx"
            path.write_bytes(self.stored_actor.graph)
            return open_session(path)

    @cached_property
    def _weight_inputs(self) -> dict[str, Any]:
        names = {graph_input.name for graph_input in self._session.get_inputs()}
        return {name: array for name, array in self.graph_weights.items() if name in names}

    def __getstate__(self) -> dict[str, Any]:
        """Omit the session, which cannot be copied."""
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def compute_actions(
        self, observations: ArrayGroups, hidden_state: Floats, episode_starts: Mask
    ) -> tuple[Floats, Floats]:
        arrays = (observations["policy"], hidden_state, episode_starts)
        inputs = dict(zip(ONNX_INPUTS, arrays, strict=True)) | self._weight_inputs
        actions, next_hidden_state = self._session.run(ONNX_OUTPUTS, inputs)
        return actions, next_hidden_state

    def create_untrained(self) -> Policy:
        """Return the hands-off baseline, as the initial weights need the actor's code."""
        return TrimHoldPolicy(self.task)
