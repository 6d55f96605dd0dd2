"""The training conditions that a callback may override between updates."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hoverpilot.errors import HoverpilotError, suggest_nearest
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.learn.setting_defaults import supports_symmetry
from hoverpilot.sim.conditions import Scenario
from hoverpilot.sim.options import CONDITION_FIELDS, SimOptions
from hoverpilot.task.options import TaskOptions

ADJUSTABLE_FIELDS = ("scenario", *CONDITION_FIELDS, "command_scale")
_SOURCE = "set_conditions()"


class TrainingConditions(NamedTuple):
    """The conditions of new training episodes."""

    overrides: dict[str, Any]
    """The validated overrides of the run's settings, as JSON values."""
    scenario: Scenario
    command_scale: float


def resolve_conditions(plan: TrainingPlan, overrides: Mapping[str, Any]) -> TrainingConditions:
    """Validate `overrides`, and apply them to the settings of `plan`. Tables merge key by key."""
    settings = plan.settings
    if unknown_names := overrides.keys() - set(ADJUSTABLE_FIELDS):
        name = min(unknown_names)
        hint = suggest_nearest(name, ADJUSTABLE_FIELDS)
        raise HoverpilotError(f"{_SOURCE} cannot change {name}; {hint}")
    options = SimOptions.parse_known_fields(overrides, _SOURCE)
    values = options.model_dump(mode="json", include=set(overrides))
    selection = settings.to_flat_dict(include={"sim", "policy_preset", "control_mode"})
    if settings.ppo.symmetry and not supports_symmetry(values | selection):
        raise HoverpilotError(
            f"{_SOURCE}: these conditions may depend on direction, but the network's weights are "
            "tied; train with symmetry=False."
        )

    command_scale = settings.task.command_scale
    if "command_scale" in overrides:
        if not command_scale:
            raise HoverpilotError(
                f"{_SOURCE}: this run's policy observes no setpoint; train with a command_scale "
                "above 0."
            )
        command_scale = TaskOptions.parse_known_fields(overrides, _SOURCE).command_scale
        values["command_scale"] = command_scale
    merged_options = options.inherit_conditions(settings.plant.get_condition_overrides())
    scenario = merged_options.build_scenario(settings.plant.scenario or "mix", plan.twin)
    return TrainingConditions(values, scenario, command_scale)
