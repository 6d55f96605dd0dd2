"""A teacher policy, and the environment in which it labels the states that a student visits."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hoverpilot.control.parameters import DEFAULT_PARAMETERS
from hoverpilot.envs.core import BuiltinCore, HoverCore
from hoverpilot.envs.protocol import ArrayGroups, TaskEnvironment, Terminations
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import Floats, Mask, PlantWrapper
from hoverpilot.learn.checkpoint import Checkpoint, load_checkpoint
from hoverpilot.learn.imitation_options import AUTOPILOT_NAME
from hoverpilot.learn.policies.stored_policy import StoredActor
from hoverpilot.pilot.policies import Policy, PolicySpec
from hoverpilot.pilot.universal import AutopilotPolicy, UniversalEnvironment
from hoverpilot.task.options import TaskOptions

TEACHER_ACTIONS_KEY = "teacher_actions"
"""The entry of `TeacherEnvironment.get_info` with the teacher's actions for the last step."""

TEACHER_AUTOPILOT_PARAMETERS = replace(
    DEFAULT_PARAMETERS,
    excitation=replace(
        DEFAULT_PARAMETERS.excitation,
        surface_amplitude_rps2=0.0,
        throttle_amplitude_mps2=0.0,
        min_amplitude=0.0,
        min_duration_s=np.inf,
    ),
)
"""The student's exploration noise replaces the autopilot's square wave, for the whole flight.

The wave depends on estimates that the student cannot observe, so it would be noise in the labels.
"""


def read_teacher(path: Path) -> dict[str, Any]:
    """Return the stored form of the teacher that `path` names; it is empty for the autopilot."""
    if str(path).lower() == AUTOPILOT_NAME:
        return {}
    checkpoint = load_checkpoint(path)
    stored = {"spec": checkpoint.spec.to_dict(), "weights": dict(checkpoint.weights)}
    if checkpoint.custom_actor:
        stored["custom_actor"] = checkpoint.custom_actor.to_dict()
    return stored


def build_teacher(stored: dict[str, Any], student_task: TaskOptions) -> Policy:
    """Return the policy for a result of `read_teacher`, if it can fly `student_task`'s mode."""
    if not stored:
        return AutopilotPolicy(student_task)
    spec = PolicySpec.parse(stored["spec"], "--teacher")
    if spec.environment == "universal":  # its observations and actions do not depend on the task
        spec = spec.model_copy(update={"task": student_task})
    elif spec.environment != "task":
        raise HoverpilotError(
            f"--teacher needs the inputs of {spec.environment!r}; give a policy that hovers."
        )
    if spec.task.control_mode != student_task.control_mode:
        raise HoverpilotError(
            f"--teacher has the control mode {spec.task.control_mode}; add --control-mode "
            f"{spec.task.control_mode}."
        )
    custom_actor = StoredActor.parse(stored["custom_actor"]) if "custom_actor" in stored else None
    return Checkpoint(spec, stored["weights"], custom_actor=custom_actor).policy()


class _ReadOnlyPlant(PlantWrapper):
    """Exposes the state of a plant that another core steps, resets and stores."""

    def step(self, controls: Floats) -> None:
        pass

    def reset(self, mask: Mask) -> None:
        pass

    def get_snapshot(self) -> dict[str, Any]:
        return {}

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        pass


class _TeacherCore(BuiltinCore):
    """Computes the noise-free observations of `task` for the aircraft of `student_core`."""

    def __init__(self, student_core: HoverCore, task: TaskOptions) -> None:
        task = task.model_copy(update={"noise": {}, "default_rewards": False, "reward": {}})
        HoverCore.__init__(self, _ReadOnlyPlant(student_core.plant), task)
        self.set_command()  # stops sampling, as the setpoint is copied from the student's core


class TeacherEnvironment(TaskEnvironment):
    """The student's task. Each step also records the action that `teacher` would have chosen.

    The teacher has its own observations and hidden state. They follow the controls that the
    student applied, never the teacher's own, so an estimator in the teacher remains consistent.
    """

    def __init__(self, core: HoverCore, privileged: Sequence[str], teacher: Policy) -> None:
        super().__init__(core, privileged)
        self._teacher_loop = teacher.pilot(_TeacherCore(core, teacher.task))
        self._teacher_env: TaskEnvironment = self._teacher_loop.env
        self._channel_indices = core.task.mode.channel_indices
        self._teacher_actions = np.zeros(
            (core.aircraft_count, len(self._channel_indices)), np.float32
        )
        if isinstance(self._teacher_env, UniversalEnvironment):
            parameters = [TEACHER_AUTOPILOT_PARAMETERS] * core.aircraft_count
            self._teacher_env.autopilot.set_parameters(parameters)

    def step(self, actions: Floats) -> tuple[Floats, Terminations]:
        teacher_controls = self._teacher_env.compute_controls(self._teacher_loop.compute_actions())
        self._teacher_actions[:] = teacher_controls[self._channel_indices].T
        result = super().step(actions)
        self._teacher_env.core.command[:] = self.core.command
        self._teacher_env.apply_controls(self.core.controls)
        return result

    def reset(self, mask: Mask | None = None) -> Mask:
        reset_mask = super().reset(mask)
        self._teacher_env.core.command[:] = self.core.command
        self._teacher_loop.reset(reset_mask)
        return reset_mask

    def get_info(self) -> ArrayGroups:
        """Add the teacher's (aircraft_count, action_count) actions in the state before the step."""
        return super().get_info() | {TEACHER_ACTIONS_KEY: self._teacher_actions}

    def get_snapshot(self) -> dict[str, Any]:
        teacher_snapshot = {
            "environment": self._teacher_env.get_snapshot(),
            "hidden_state": self._teacher_loop.hidden_state.copy(),
            "episode_starts": self._teacher_loop.episode_starts.copy(),
        }
        return super().get_snapshot() | {"teacher": teacher_snapshot}

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        teacher_snapshot = snapshot["teacher"]
        super().restore_snapshot(snapshot)
        self._teacher_env.restore_snapshot(teacher_snapshot["environment"])
        self._teacher_loop.hidden_state = np.asarray(teacher_snapshot["hidden_state"]).copy()
        self._teacher_loop.episode_starts = np.asarray(teacher_snapshot["episode_starts"]).copy()
