"""Storing a run's teacher or demonstrations in its checkpoints, so that it resumes without them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.plan import TrainingPlan

SOURCE_FORMAT = 1


class ImitationSource(nn.Module):
    """A constant whose `state_dict` holds `contents`: nested dicts of tensors and plain values."""

    def __init__(self, contents: dict[str, Any]) -> None:
        super().__init__()
        self.contents = contents

    def get_extra_state(self) -> dict[str, Any]:
        return {"format": SOURCE_FORMAT, "contents": self.contents}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.contents = state["contents"]


def uses_source(plan: TrainingPlan, setting_name: str) -> bool:
    """Whether the run has the setting `teacher` or `demonstrations`, or resumes one that had."""
    has_setting = bool(getattr(plan.settings.imitation, setting_name))
    return has_setting or _get_stored_contents(plan, setting_name) is not None


def load_source(
    plan: TrainingPlan, setting_name: str, read_contents: Callable[[Any], dict[str, Any]]
) -> ImitationSource:
    """Return the source for which `uses_source` is true: the resumed one, or else the setting's.

    `read_contents` receives the value of the setting.
    """
    setting_value = getattr(plan.settings.imitation, setting_name)
    if not plan.resumed:
        return ImitationSource(read_contents(setting_value))
    stored_contents = _get_stored_contents(plan, setting_name)
    if stored_contents is None or (
        setting_value and not _are_equal(read_contents(setting_value), stored_contents)
    ):
        raise HoverpilotError(
            f"A resumed run cannot change its --{setting_name}; remove that setting, or use "
            "--init-from."
        )
    return ImitationSource(stored_contents)


def _get_stored_contents(plan: TrainingPlan, setting_name: str) -> dict[str, Any] | None:
    modules = plan.resumed.run["learner"]["modules"] if plan.resumed else {}
    return modules[setting_name]["_extra_state"]["contents"] if setting_name in modules else None


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(
            _are_equal(first[key], second[key]) for key in first
        )
    if isinstance(first, torch.Tensor):
        return torch.equal(first, second)
    return bool(first == second)
