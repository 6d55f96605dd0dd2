"""The `universal` preset's environment, in which a network adds a residual to the autopilot.

The network observes the autopilot's estimates and errors. Its actions are accelerations, which the
autopilot divides by each channel's estimated effectiveness, so one network serves every airplane
and every channel direction. `residual` defines the observations and the scaling of the actions.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoverpilot.control.autopilot import Autopilot
from hoverpilot.control.conventions import CHANNEL_COUNT, Controls
from hoverpilot.control.snapshot_migration import migrate_version_1
from hoverpilot.envs.core import HoverCore
from hoverpilot.envs.protocol import ArrayGroups, TaskEnvironment, Terminations
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import Floats, Mask
from hoverpilot.pilot.policies import OnnxPolicy, Policy, PolicySpec
from hoverpilot.pilot.residual import (
    CHANNEL_OBSERVATIONS,
    OBSERVATION_NAMES,
    RESIDUAL_GAIN_DTYPE,
    TILT_OBSERVATIONS,
    UNSIGNED_OBSERVATIONS,
    scale_actions,
    update_observations,
)
from hoverpilot.task.options import TaskOptions

SHIPPED_MODEL_PATH = Path(__file__).with_name("universal.onnx")
"""The shipped network. universal.pt has the same weights, for `--init-from universal`."""
SNAPSHOT_VERSION = 2


def _migrate_snapshot(stored: Any) -> dict[str, Any]:
    """Return the "autopilot" entry of an environment snapshot in the format `SNAPSHOT_VERSION`."""
    if isinstance(stored, list):  # version 1
        aircraft_values, channel_values, residual_gains, observations = stored
        return {
            "state": migrate_version_1(aircraft_values, channel_values),
            "residual_gains": residual_gains,
            "observations": observations,
        }
    if stored["version"] != SNAPSHOT_VERSION:
        raise ValueError(
            f"The autopilot snapshot has version {stored['version']}; expected {SNAPSHOT_VERSION}."
        )
    return stored


class UniversalEnvironment(TaskEnvironment):
    """An environment with four actions in every control mode; inactive channels ignore theirs."""

    quarter_turn_symmetry = {
        f"{source}_{name}": (f"{target}_{name}", 1.0 if name in UNSIGNED_OBSERVATIONS else sign)
        for source, target, sign in (("elevator", "rudder", 1.0), ("rudder", "elevator", -1.0))
        for name in (*CHANNEL_OBSERVATIONS, *TILT_OBSERVATIONS, "increment")
    }

    def __init__(
        self, core: HoverCore, privileged: Sequence[str] = (), seed: int | None = None
    ) -> None:
        super().__init__(core, privileged, seed)
        self.autopilot = Autopilot(core.aircraft_count, core.task.mode.channels)
        self._all_indices = np.arange(core.aircraft_count)
        self._residual_gains = np.zeros(core.aircraft_count, RESIDUAL_GAIN_DTYPE)
        self._residuals = np.zeros((CHANNEL_COUNT, core.aircraft_count))
        self._observations = np.zeros((core.aircraft_count, len(OBSERVATION_NAMES)), np.float32)

    @classmethod
    def get_observation_scales(cls, task: TaskOptions, **settings: Any) -> dict[str, float]:
        return dict.fromkeys(OBSERVATION_NAMES, 1.0)

    @classmethod
    def get_action_names(cls, task: TaskOptions, **settings: Any) -> tuple[str, ...]:
        return tuple(f"{channel}_increment" for channel in CHANNELS)

    def observe(self) -> ArrayGroups:
        return super().observe() | {"policy": self._observations}

    def step(self, actions: Floats) -> tuple[Floats, Terminations]:
        return self.apply_controls(self.compute_controls(actions))

    def compute_controls(self, actions: Floats) -> Controls:
        """Return the controls for `actions` of shape (count, 4). Call it once per step."""
        if self.is_exploring:  # exploration noise would be detected as chatter
            self.autopilot.set_gain_reduction(0.0)
        states = self.autopilot.get_status().states
        scale_actions(actions, states, self._residual_gains, self._residuals)
        return self.autopilot.allocate_controls(self._residuals)

    def apply_controls(self, controls: Controls) -> tuple[Floats, Terminations]:
        """Step with `controls` of shape (4, count), which need not be the autopilot's."""
        was_recovering = self.autopilot.get_status().is_recovering
        active_controls = controls[self.core.task.mode.channel_indices]
        result = super().step(np.ascontiguousarray(active_controls.T))
        self._update_autopilot(self._all_indices)
        self._restart_sampler(was_recovering)
        return result

    def reset(self, mask: Mask | None = None) -> Mask:
        reset_mask = super().reset(mask)
        if not self.core.plant.is_continuous:  # the simulator samples a new airplane
            self.autopilot.reset_state(reset_mask)
        self._update_autopilot(reset_mask.nonzero()[0])
        self._restart_sampler(reset_mask)
        return reset_mask

    def _update_autopilot(self, aircraft_indices: NDArray[np.intp]) -> None:
        """Update the autopilot and the observations of `aircraft_indices` with the sensed state."""
        core = self.core
        state = core.measured_state
        self.autopilot.update_state(state, core.command, core.controls, aircraft_indices)
        states = self.autopilot.get_status().states
        update_observations(
            state, states, self._residual_gains, aircraft_indices, self._observations
        )

    def _restart_sampler(self, aircraft_mask: Mask) -> None:
        """Make the setpoint sampler continue from setpoints that a recovery may have moved."""
        if self.core.sampler and aircraft_mask.any():
            self.core.sampler.sample_segments(aircraft_mask.nonzero()[0], self.core.measured_state)

    def get_snapshot(self) -> dict[str, Any]:
        autopilot_snapshot = {
            "version": SNAPSHOT_VERSION,
            "state": self.autopilot.create_snapshot(),
            "residual_gains": self._residual_gains.view(np.float64).copy(),
            "observations": self._observations.copy(),
        }
        return super().get_snapshot() | {"autopilot": autopilot_snapshot}

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        stored = _migrate_snapshot(snapshot["autopilot"])
        # Restore the autopilot into a new object first, so that a ValueError changes nothing.
        Autopilot(self.aircraft_count).restore_snapshot(stored["state"])
        super().restore_snapshot(snapshot)
        self.autopilot.restore_snapshot(stored["state"])
        self._residual_gains.view(np.float64)[:] = stored["residual_gains"]
        self._observations[:] = stored["observations"]


class AutopilotPolicy(Policy):
    """The classical autopilot alone: a baseline policy whose residual is always zero."""

    def __init__(self, task: TaskOptions) -> None:
        super().__init__(PolicySpec(task=task, environment="universal"))

    def compute_actions(
        self, observations: ArrayGroups, hidden_state: Floats, episode_starts: Mask
    ) -> tuple[Floats, Floats]:
        return np.zeros((len(episode_starts), CHANNEL_COUNT), np.float32), hidden_state


def shipped(task: TaskOptions | None = None) -> Policy:
    """Return the policy that comes with the package, for `task` or else for all four channels."""
    policy = OnnxPolicy.load(SHIPPED_MODEL_PATH)
    policy.task = task or TaskOptions(control_mode="all")  # replaces the training task
    policy.spec = policy.spec.model_copy(update={"task": policy.task})
    return policy
