"""Changing the settings of a task that a policy was trained on."""

from typing import Any

from hoverpilot.task.options import TaskOptions


def override_task(task: TaskOptions, **overrides: Any) -> TaskOptions:
    """Return `task` with the settings in `overrides` replaced.

    A change of `command_scale` does not add or remove observations, as a policy's inputs are
    fixed. Only `control_mode`, `scales`, `observe` and `stages` do.
    """
    settings = task.model_dump() | overrides
    new_task = TaskOptions.parse(settings, "The task")
    if bool(new_task.command_scale) == bool(task.command_scale):
        return new_task
    observations = new_task.model_copy(update={"command_scale": task.command_scale}).observations()
    added_names = [name for name in new_task.observations() if name not in observations]
    settings["scales"] = observations | new_task.scales
    settings["observe"] = new_task.observe | dict.fromkeys(added_names, False)
    return TaskOptions.parse(settings, "The task")
