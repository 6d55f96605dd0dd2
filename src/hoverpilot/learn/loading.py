"""Loading a policy or a task from a file. Only a checkpoint requires importing torch."""

from pathlib import Path
from typing import Any

from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.extensions import ActorFactory
from hoverpilot.learn.settings import Settings, read_config
from hoverpilot.pilot.policies import OnnxPolicy, Policy, is_onnx
from hoverpilot.sim.options import CONDITION_FIELDS
from hoverpilot.support.options import suggest_option
from hoverpilot.task.options import TaskOptions


def load_policy(
    path: Path | str, control_mode: str | None = None, *, actor: ActorFactory | None = None
) -> Policy:
    """Load the policy of a checkpoint, a run directory or an ONNX file.

    Args:
        control_mode: Needed for an ONNX file from another program, which does not store it.
        actor: The `actor` of the training, to rebuild a custom actor as a torch module. Without
            it, that actor runs as the ONNX graph in the checkpoint.
    """
    policy, _ = load_with_settings(Path(path).expanduser(), control_mode, actor)
    return policy


def load_task(path: Path | str) -> dict[str, Any]:
    """Return the task in the config file at `path`, as keywords of `evaluate` and `fly_fleet`.

    As for a checkpoint's task, the training's `scenario` and `episode_s` are not part of it.
    """
    config = read_config(Path(path).expanduser())
    setting_names = Settings.get_fields().keys()
    if unknown_names := config.keys() - setting_names:
        name = min(unknown_names)
        raise HoverpilotError(
            f"{path}: there is no setting {name!r}; {suggest_option(name, setting_names)}"
        )
    task_names = {*TaskOptions.model_fields, *CONDITION_FIELDS, "airframe"} - {"episode_s"}
    return {name: value for name, value in config.items() if name in task_names and value != {}}


def load_with_settings(
    path: Path, control_mode: str | None = None, create_actor: ActorFactory | None = None
) -> tuple[Policy, dict[str, Any]]:
    """Return the result of `load_policy`, and the flat training settings that the file stores."""
    policy: Policy
    if is_onnx(path):
        if create_actor is not None:
            raise HoverpilotError(f"{path} is an ONNX model, which needs no class; remove actor=.")
        task_settings = {"control_mode": control_mode} if control_mode else {}
        policy = OnnxPolicy.load(path, **task_settings)
        settings = None
    else:
        from hoverpilot.learn.checkpoint import load_checkpoint  # imports torch

        checkpoint = load_checkpoint(path)
        policy = checkpoint.policy(create_actor)
        settings = checkpoint.run.get("settings")
    if control_mode not in (None, policy.task.control_mode):
        raise HoverpilotError(
            f"{path} has the control mode {policy.task.control_mode}; drop --control-mode."
        )
    if not settings:
        settings = policy.spec.to_dict()["task"] | policy.spec.condition_overrides
    return policy, {name: value for name, value in settings.items() if value is not None}
