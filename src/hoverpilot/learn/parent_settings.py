"""The settings that a run inherits from the checkpoint given to `--init-from`, its parent."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hoverpilot.backends.protocol import BackendCapabilities
from hoverpilot.flight.state import STEP_S
from hoverpilot.learn.plugins import load_plugins
from hoverpilot.learn.presets import get_presets
from hoverpilot.learn.settings import Settings
from hoverpilot.support.files import normalize_table
from hoverpilot.task.options import TaskOptions

if TYPE_CHECKING:  # it imports torch
    from hoverpilot.learn.checkpoint import Checkpoint

FINE_TUNING_RATE_SCALE = 0.1
"""Multiplies the default `learning_rate` when a run continues to optimize its parent's reward."""
MIN_INITIAL_STD = 0.001

_BACKEND_DEPENDENT_SETTINGS = ("scenario", "gamma", "smoothing")
"""They shape the objective, but a value for a batch of aircraft may not suit a real-time one."""


def inherit_settings(
    parent: Checkpoint, overrides: Mapping[str, Any], capabilities: BackendCapabilities
) -> dict[str, Any]:
    """Return the flat settings that a run takes from `parent`.

    `overrides` are the user's unvalidated settings, and `capabilities` those of the new run's
    backend. The result takes precedence over the defaults; apply `merge_overrides` to it next.
    """
    spec = parent.spec
    parent_task = parent.settings.task if parent.run else spec.task
    inherited = parent_task.model_dump(exclude={"episode_s"}) | spec.channels.model_dump()
    inherited["policy_preset"] = spec.preset
    inherited["hidden_sizes"] = spec.hidden_sizes
    inherited["history_s"] = round(spec.frames * STEP_S, 6)
    if capabilities.has_configurable_conditions:
        inherited |= spec.condition_overrides
    if parent.run:
        inherited |= parent.settings.to_flat_dict(include={"asymmetric_critic", "effort_weight"})

    if _uses_plugin_objective(parent, overrides):
        del inherited["reward"], inherited["default_rewards"]
        return inherited
    if parent.run:
        inherited |= _get_custom_training_settings(parent.settings, overrides, capabilities)

    control_mode = overrides.get("control_mode", parent_task.control_mode)
    default_task = TaskOptions.parse({"control_mode": control_mode})
    if _replaces_reward(overrides):
        inherited["reward"] = {}
    elif default_task.control_mode != parent_task.control_mode:
        inherited["reward"] = _convert_reward(parent_task, default_task)
    elif not capabilities.is_real_time:  # a real-time run has `LIVE_FINE_TUNING_DEFAULTS`
        inherited |= _get_fine_tuning_settings(parent)
    return inherited


def merge_overrides(inherited: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `overrides`, with each of its tables merged over the table in `inherited`.

    A reward term that gives only a weight keeps the inherited term's expression.
    """
    merged = dict(overrides)
    for name, table in overrides.items():
        inherited_table = inherited.get(name)
        if not (isinstance(table, dict) and isinstance(inherited_table, dict)):
            continue
        merged[name] = inherited_table | normalize_table(table)
        if name == "reward":
            for term_name, inherited_term in inherited_table.items():
                merged[name][term_name] = _merge_term(inherited_term, merged[name][term_name])
    return merged


def _merge_term(inherited_term: dict[str, Any], term: Any) -> Any:
    if isinstance(term, dict):
        return inherited_term | normalize_table(term)
    if isinstance(term, int | float):
        return inherited_term | {"weight": term}
    return term


def _uses_plugin_objective(parent: Checkpoint, overrides: Mapping[str, Any]) -> bool:
    """Whether a plugin, such as skill discovery, supplies the parent's or the new run's reward."""
    if parent.spec.environment != get_presets()[parent.spec.preset].environment:
        return True
    return any(
        plugin.amend_settings(dict(overrides)) != overrides for plugin in load_plugins().values()
    )


def _replaces_reward(overrides: Mapping[str, Any]) -> bool:
    """Whether `overrides` hold a complete reward: terms, and `default_rewards = false`."""
    options = TaskOptions.parse({"default_rewards": overrides.get("default_rewards", True)})
    return bool(overrides.get("reward")) and not options.default_rewards


def _get_custom_training_settings(
    parent_settings: Settings, overrides: Mapping[str, Any], capabilities: BackendCapabilities
) -> dict[str, Any]:
    """Return the settings with backend-dependent defaults that the parent overrode."""
    names = {"episode_s"}
    if parent_settings.plant.backend.capabilities.is_real_time == capabilities.is_real_time:
        names.update(_BACKEND_DEPENDENT_SETTINGS)
    if overrides.get("airframe") and (parent_settings.plant.scenario or "").startswith("hangar"):
        names.discard("scenario")  # a hangar scenario would ignore the airframe
    selection = parent_settings.to_flat_dict(include={"sim", "policy_preset"}) | {"symmetry": False}
    defaults = Settings.parse(selection).to_flat_dict()
    values = parent_settings.to_flat_dict(include=names)
    return {name: value for name, value in values.items() if value != defaults[name]}


def _convert_reward(parent_task: TaskOptions, new_task: TaskOptions) -> dict[str, Any]:
    """Return the parent's `reward` table in a form that is valid in another control mode.

    A bare weight for a built-in term that `new_task` lacks gets the parent's expression.
    """
    new_terms = new_task.get_reward_terms()
    parent_terms = parent_task.get_reward_terms()
    reward = {}
    for name, term in parent_task.reward.items():
        if term.expression is not None or name in new_terms:
            reward[name] = term.model_dump()
        elif name in parent_terms:  # a term of weight 0 is absent, and needs no entry
            weight, expression = parent_terms[name]
            reward[name] = {"weight": weight, "expression": expression}
    return reward


def _get_fine_tuning_settings(parent: Checkpoint) -> dict[str, float]:
    """Return the parent's exploration noise and a reduced learning rate.

    A preset that has its own `fine_tuning` defaults gets neither.
    """
    preset = get_presets()[parent.spec.preset]
    if preset.fine_tuning:
        return {}
    parent_std = round(float(parent.weights["log_std"].exp().mean()), 3)
    return {
        "initial_std": min(max(parent_std, MIN_INITIAL_STD), preset.defaults["initial_std"]),
        "learning_rate": FINE_TUNING_RATE_SCALE * preset.defaults["learning_rate"],
    }
