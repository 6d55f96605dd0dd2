"""The checkpoint file: a policy's spec and weights, and separately the state of its run.

A checkpoint stores no file paths, so it can be moved or copied to another computer.
"""

import io
import zipfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.checkpoint_migrations import migrate_checkpoint
from hoverpilot.learn.extensions import ActorFactory
from hoverpilot.learn.policies.policy import HoverPolicy
from hoverpilot.learn.policies.stored_policy import StoredActor, StoredGraphPolicy
from hoverpilot.learn.settings import Settings
from hoverpilot.pilot.policies import PolicySpec
from hoverpilot.sim.conditions import Scenario, ScenarioName
from hoverpilot.sim.options import SimOptions
from hoverpilot.support.files import check_format_version, write_atomically
from hoverpilot.support.run_directory import Artifact, resolve_checkpoint_path

FORMAT_VERSION = 3
FILE_TYPE = "hoverpilot checkpoint"
_INVALID_FILE_HINT = (
    f"use a file that `train` wrote, such as {Artifact.LATEST_CHECKPOINT.value} or "
    f"{Artifact.BEST_CHECKPOINT.value} in the run directory"
)


@dataclass(frozen=True)
class Checkpoint:
    """The contents of a checkpoint file."""

    spec: PolicySpec
    weights: dict[str, Any]
    """The policy's `state_dict`."""
    run: dict[str, Any] = field(default_factory=dict)
    """The state for resuming, if any: `id`, flat `settings`, `learner`, `record`, `fleet`, and
    `extensions`."""
    custom_actor: StoredActor | None = None
    """None if the actor is that of the preset."""

    @property
    def extension_names(self) -> dict[str, str]:
        """The run's `Extensions.get_factory_names`."""
        return self.run.get("extensions", {})

    @property
    def steps(self) -> int:
        """The number of environment steps trained; 0 without a run."""
        return int(self.run["learner"]["steps"]) if self.run else 0

    @cached_property
    def settings(self) -> Settings:
        """The run's settings, except for any that this installation does not define."""
        if not self.run:
            raise HoverpilotError("This file holds only a policy, not a run; use --init-from.")
        fields = Settings.get_fields()
        stored = self.run["settings"]
        return Settings.parse({name: value for name, value in stored.items() if name in fields})

    def resolve_scenario(self, options: SimOptions) -> tuple[ScenarioName, Scenario]:
        """Return the training scenario and its name, with any overrides from `options`."""
        name = options.scenario or self.settings.plant.scenario or "mix"
        merged_options = options.inherit_conditions(self.spec.condition_overrides)
        twin = merged_options.load_twin() or self.spec.twin
        return name, merged_options.build_scenario(name, twin)

    def policy(self, create_actor: ActorFactory | None = None) -> HoverPolicy:
        """Build a new policy with the stored weights.

        A custom actor is built by `create_actor`, or without that runs as its stored ONNX graph.
        """
        if self.custom_actor and create_actor is None:
            return StoredGraphPolicy(self.spec, self.custom_actor, self.weights)
        if create_actor is not None and not self.custom_actor:
            raise HoverpilotError(
                f"The checkpoint has the built-in actor of {self.spec.preset}; remove actor=."
            )
        policy = HoverPolicy(self.spec, create_actor=create_actor)
        policy.load_weights(self.weights)
        return policy

    def save(self, path: Path) -> None:
        """Write the checkpoint to `path` atomically."""
        policy = {
            "spec": self.spec.to_dict(),
            "observations": list(self.spec.get_observation_scales()),
            "weights": self.weights,
        }
        if self.custom_actor:
            policy["custom_actor"] = self.custom_actor.to_dict()
        contents = {"kind": FILE_TYPE, "format": FORMAT_VERSION, "policy": policy, "run": self.run}
        with write_atomically(path) as file:
            torch.save(contents, file)


def copy_state_to_cpu(state: Any) -> Any:
    """Deep-copy nested dicts and lists, converting each tensor or array to a CPU tensor.

    Arrays are converted because `torch.load(weights_only=True)` rejects them.
    """
    if isinstance(state, torch.Tensor):
        return state.detach().to("cpu", copy=True)
    if isinstance(state, np.ndarray):
        return torch.tensor(state)
    if isinstance(state, dict):
        return {key: copy_state_to_cpu(value) for key, value in state.items()}
    if isinstance(state, list):
        return [copy_state_to_cpu(value) for value in state]
    return state


def load_checkpoint(path: Path | str) -> Checkpoint:
    """Load a checkpoint file, or a run directory's latest one, without executing code from it.

    Raises:
        HoverpilotError: If the file is missing, damaged, of another type, or of a newer format.
    """
    path = resolve_checkpoint_path(Path(path).expanduser())
    contents = _read_contents(path)
    check_format_version(path, contents.get("format"), FORMAT_VERSION)
    try:
        contents = migrate_checkpoint(contents, path)
        stored_policy = contents["policy"]
        spec = PolicySpec.parse(stored_policy["spec"], path)
        if list(spec.get_observation_scales()) != stored_policy["observations"]:
            raise HoverpilotError(
                f"The observations of {path} differ from those that this release computes for its "
                "task; open it with the release that wrote it."
            )
        custom_actor = None
        if "custom_actor" in stored_policy:
            custom_actor = StoredActor.parse(stored_policy["custom_actor"])
        checkpoint = Checkpoint(spec, stored_policy["weights"], contents["run"], custom_actor)
        if not custom_actor:
            checkpoint.policy()  # checks that the weights match the spec
    except KeyError, RuntimeError, TypeError, AttributeError:
        raise _create_file_type_error(path) from None
    return checkpoint


def _read_contents(path: Path) -> dict[str, Any]:
    """Deserialize the file at `path`, and verify its checksums and its file type."""
    if not path.is_file():
        raise HoverpilotError(f"There is no checkpoint at {path}; check the path, or train one.")
    # Close the file immediately: on Windows, a running training cannot replace an open file.
    data = path.read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:  # torch does not verify the checksums
            corrupt_member = archive.testzip()
    except zipfile.BadZipFile, ValueError, EOFError, NotImplementedError:
        raise HoverpilotError(
            f"{path} is truncated or is not a checkpoint; {_INVALID_FILE_HINT}."
        ) from None
    if corrupt_member:
        raise HoverpilotError(f"{path} is damaged; {_INVALID_FILE_HINT}.")
    try:
        contents = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception:  # torch raises many exception types for a file of another type
        raise _create_file_type_error(path) from None
    if not isinstance(contents, dict) or contents.get("kind") != FILE_TYPE:
        raise _create_file_type_error(path)
    return contents


def _create_file_type_error(path: Path) -> HoverpilotError:
    return HoverpilotError(f"{path} is not a hoverpilot checkpoint; {_INVALID_FILE_HINT}.")
