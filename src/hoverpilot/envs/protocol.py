"""The batched environment interface that `ControlLoop` steps, and the task in that form."""

import zlib
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hoverpilot.control.conventions import Controls
from hoverpilot.envs.core import BuiltinCore, HoverCore, SeedLike
from hoverpilot.flight.state import Floats, Mask
from hoverpilot.sim.rows import Row
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import Feature, Memory

type ArrayGroups = dict[str, Floats]
"""Arrays by name. Observation groups have shape (aircraft_count, size): `policy` is the actor's
input, `privileged` exists only if the simulator provides it, and a subclass may add others."""
type Terminations = NDArray[np.int8]
"""A `Termination` code for each aircraft."""

INFO_AIRCRAFT_COUNT = 64
"""The maximum number of aircraft whose feature table `get_info` returns."""
_LAYOUT_HASH = zlib.crc32(repr([*Row, *Feature, *Memory]).encode())
"""Identifies the row order of the tables in a snapshot. Checkpoints store it."""


class Environment(Protocol):
    """A batch of episodes. Returned arrays may be reused, so callers copy what they retain."""

    aircraft_count: int

    def observe(self) -> ArrayGroups:
        """Return the current observations, without side effects."""

    def step(self, actions: Floats) -> tuple[Floats, Terminations]:
        """Apply `actions` on [-1, 1], and return the rewards and terminations. Never reset."""

    def reset(self, mask: Mask | None = None) -> Mask:
        """Start new episodes, and return the aircraft whose hidden state must be discarded."""

    def get_info(self) -> ArrayGroups:
        """Return additional data of the last step, in arrays of any shape."""


class TaskEnvironment:
    """The `Environment` with the observations and actions of `core`. Subclasses define others.

    `privileged` names the columns of that observation group, and `seed` is for a subclass's own
    random numbers. A subclass takes its settings as keywords, in its constructor and in both
    class methods.
    """

    quarter_turn_symmetry: dict[str, tuple[str, float]] = {}
    """The (name, sign) to which each of a subclass's own observations and actions maps under a
    quarter turn about the nose. Symmetric networks tie their weights by it."""
    is_exploring = False
    """Whether the actions include exploration noise."""

    def __init__(
        self, core: HoverCore, privileged: Sequence[str] = (), seed: int | None = None
    ) -> None:
        self.core = core
        self.aircraft_count = core.aircraft_count
        self.info_feature_names: Sequence[str] = ()
        """The features that `get_info` returns for every aircraft."""
        available_names = core.plant.privileged_names
        rows = [available_names.index(name) for name in privileged] if available_names else []
        self._privileged_rows = np.array(rows, np.intp)

    @classmethod
    def get_observation_scales(cls, task: TaskOptions, **settings: Any) -> dict[str, float]:
        """Return the name and the scale of each column of the `policy` group."""
        return task.observations()

    @classmethod
    def get_action_names(cls, task: TaskOptions, **settings: Any) -> tuple[str, ...]:
        """Return the name of each action column."""
        return task.mode.channels

    def observe(self) -> ArrayGroups:
        groups = {"policy": self.core.observation}
        if len(self._privileged_rows):
            groups["privileged"] = self.core.plant.privileged_state[self._privileged_rows].T
        return groups

    def step(self, actions: Floats) -> tuple[Floats, Terminations]:
        result = self.core.step(actions)
        return result.reward, result.termination

    def compute_controls(self, actions: Floats) -> Controls:
        """Return the controls, of shape (4, aircraft_count), that `step(actions)` would apply."""
        controls = self.core.controls.copy()
        controls[self.core.task.mode.channel_indices] = np.clip(actions.T, -1, 1)
        return controls

    def apply_controls(self, controls: Controls) -> tuple[Floats, Terminations]:
        """Step with the active channels of `controls`, of shape (4, aircraft_count)."""
        return self.step(np.ascontiguousarray(controls[self.core.task.mode.channel_indices].T))

    def reset(self, mask: Mask | None = None) -> Mask:
        return self.core.reset(mask)

    def seed(self, seed: SeedLike) -> None:
        """Make the episodes after the next reset repeatable."""
        self.core.seed(seed)

    def get_info(self) -> ArrayGroups:
        """Return the feature `table` of the first aircraft, and any requested `features`."""
        table = self.core.features.table
        info = {"table": table[:, :INFO_AIRCRAFT_COUNT]}
        if self.info_feature_names:
            info["features"] = table[[Feature[name] for name in self.info_feature_names]].T
        return info

    def get_snapshot(self) -> dict[str, Any]:
        """Return the state that resumes a built-in run exactly, as arrays and plain values."""
        assert isinstance(self.core, BuiltinCore)
        return {"layout": _LAYOUT_HASH, "core": self.core.get_snapshot()}

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        """Restore `snapshot`, whose arrays may be tensors. Raise ValueError for another layout."""
        assert isinstance(self.core, BuiltinCore)
        if snapshot["layout"] != _LAYOUT_HASH:
            raise ValueError("The snapshot has another layout.")
        self.core.restore_snapshot(snapshot["core"])
