"""The common task of the policies in a comparison.

It comes from a reference policy, and defines the conditions, terminations and metrics of a flight.
Each policy keeps its own interface: its control mode, observations and fixed throttle.
"""

import re
from collections.abc import Mapping
from typing import Any

from hoverpilot.learn.presets import get_presets
from hoverpilot.sim.options import CONDITION_FIELDS
from hoverpilot.task.options import TaskOptions

FLIGHT_SETTINGS = ("command_scale", "goal", "noise", "arena_radius_m", "endings", *CONDITION_FIELDS)
"""The settings that change a flight, besides the scenario, the airframe and the duration."""

_IDENTIFIER = re.compile(r"\b[a-z_]\w*")
_STAGE_PREFIX = "reference_"


def get_evaluated_task(task: TaskOptions, preset_name: str) -> TaskOptions:
    """Return the task on which a policy of `preset_name`, trained on `task`, is evaluated.

    A preset's default `command_scale` is part of its training method, not of the user's task, so
    such a policy is evaluated in a stationary hover.
    """
    preset = get_presets().get(preset_name)
    if preset and task.command_scale == preset.defaults.get("command_scale"):
        return task.model_copy(update={"command_scale": 0.0})
    return task


def get_task_overrides(reference: TaskOptions, policy_task: TaskOptions) -> dict[str, Any]:
    """Return the changes to `policy_task` that give it the flights and metrics of `reference`.

    The result is for `override_task` or `fly_fleet`. It does not change the observations.
    """
    translator = _ExpressionTranslator(reference, policy_task)
    overrides = reference.model_dump(include={"command_scale", "goal", "noise", "arena_radius_m"})
    overrides["endings"] = translator.translate_terms(reference.endings)
    policy_metrics = policy_task.measures
    if policy_task.endings != reference.endings:
        # The policy's reward and metrics may name its own endings. The reward is not evaluated.
        overrides["reward"] = {}
        removed_names = policy_task.endings.keys() - reference.endings.keys()
        removed_names -= set(policy_task.create_program().get_names())
        policy_metrics = {
            name: term
            for name, term in policy_metrics.items()
            if removed_names.isdisjoint(_IDENTIFIER.findall(term.expression.lower()))
            and not (name == "success_rate" and reference.has_success_termination)
        }
    overrides["measures"] = policy_metrics | translator.translate_terms(reference.measures)
    overrides["judge_by"] = reference.judge_by
    if reference.judge_by and reference.get_ranking_metric() == "judged":
        overrides["judge_by"] = translator.translate_expression(reference.judge_by)
    overrides["stages"] = translator.stages
    return overrides


def get_flight_settings(task: TaskOptions, conditions: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `FLIGHT_SETTINGS` that differ from their defaults, as JSON values.

    `conditions` is a result of `SimOptions.get_condition_overrides`.
    """
    settings = task.model_dump(mode="json", include=set(FLIGHT_SETTINGS), exclude_defaults=True)
    return settings | dict(conditions)


def describe_task(source: str, flight_settings: Mapping[str, Any]) -> str:
    """Return a phrase such as "the task of a.pt (wind_mps = 1, start.height_m = 5)"."""
    parts = []
    for name, value in flight_settings.items():
        if name == "endings":
            names = (
                termination if term["expression"] != "0" else f"no {termination}"
                for termination, term in value.items()
            )
            parts.append(f"endings = [{', '.join(names)}]")
        elif isinstance(value, dict):
            parts += (f"{name}.{key} = {item}" for key, item in value.items())
        else:
            parts.append(f"{name} = {value}".removesuffix(".0"))
    return f"the task of {source} ({', '.join(parts) or 'default conditions'})"


class _ExpressionTranslator:
    """Rewrites expressions of a source task so that they mean the same in a target task.

    A name that `observe` defines is replaced by its definition, since adding it to the target
    would add an observation. A stage is added to `stages`, with a prefix if its name is in use.
    """

    def __init__(self, source: TaskOptions, target: TaskOptions) -> None:
        self.stages = dict(target.stages)
        """The target's stages, and those that the translated expressions need."""
        self._source = source
        self._target_names = set(target.create_program().get_names())
        self._needs_translation = (
            source.create_program().defined != target.create_program().defined
            or source.stages != target.stages
        )

    def translate_terms(self, terms: Mapping[str, Any]) -> dict[str, Any]:
        """Translate the `expression` of each entry of an `endings` or `measures` table."""
        return {
            name: term.model_dump() | {"expression": self.translate_expression(term.expression)}
            for name, term in terms.items()
        }

    def translate_expression(self, expression: str) -> str:
        """Return `expression` in the target's names, and add the stages that it needs."""
        if not self._needs_translation:
            return expression
        return _IDENTIFIER.sub(lambda match: self._translate_name(match[0]), expression.lower())

    def _translate_name(self, name: str) -> str:
        definition = self._source.observe.get(name)
        if isinstance(definition, str):
            return f"({self.translate_expression(definition)})"
        if name in self._source.stages:
            return self._add_stage(name)
        if name.removesuffix("_s") in self._source.stages:  # the time since that stage
            return self._add_stage(name.removesuffix("_s")) + "_s"
        return name

    def _add_stage(self, name: str) -> str:
        """Return the name under which the target has the source's stage `name`."""
        condition = self.translate_expression(self._source.stages[name])
        while self.stages.get(name) != condition and self._is_name_used(name):
            name = _STAGE_PREFIX + name
        self.stages[name] = condition
        return name

    def _is_name_used(self, name: str) -> bool:
        return name in self.stages or not self._target_names.isdisjoint((name, f"{name}_s"))
