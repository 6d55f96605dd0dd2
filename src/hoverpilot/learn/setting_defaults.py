"""The defaults that depend on other settings. The inputs are flat and not yet validated."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hoverpilot.backends.registry import find_backend
from hoverpilot.learn.presets import LIVE_DEFAULTS, LIVE_FINE_TUNING_DEFAULTS, Preset, get_presets
from hoverpilot.task.options import TaskOptions

MAX_DEFAULT_ROLLOUT_SIZE = 262_144
"""The default `rollout_steps` is reduced so that its product with `aircraft` is at most this."""
SYMMETRY_ORDER = 4
"""Weights are tied under quarter turns, so each hidden size must be a multiple of this."""

_SYMMETRY_BREAKING_FIELDS = (
    "reward",
    "scales",
    "observe",
    "stages",
    "endings",
    "command_scale",
    "goal",
    "asymmetric_critic",
    "airframe",
    "start",
    "spreads",
    "init_from",
)
_TABLE_DEFAULT_BREAKING_FIELDS = ("noise", "teacher", "demonstrations")
"""Default `reward` and `scales` tables are tuned for PPO on exact sensors, so these omit them."""


def get_dependent_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults for the simulator, the preset and the other settings in `values`."""
    preset = _get_preset(values)
    if find_backend(values).capabilities.is_real_time:
        defaults = {
            name: value
            for name, value in preset.defaults.items()
            if name in TaskOptions.model_fields
        }
        defaults |= LIVE_DEFAULTS
        if values.get("init_from"):
            defaults |= LIVE_FINE_TUNING_DEFAULTS
        return defaults

    defaults = dict(preset.defaults)
    if values.get("init_from"):
        defaults |= preset.fine_tuning
    if values.get("symmetry", True):
        defaults |= preset.symmetric_defaults
    if values.get("airframe") and defaults["scenario"].startswith("hangar"):
        defaults["scenario"] = "wide"  # a hangar scenario would ignore the airframe
    with suppress(ValueError, OverflowError):  # absent, or invalid, which the field reports
        aircraft_count = max(1, int(float(_get_normalized_text(values, "aircraft"))))
        max_rollout_steps = max(2, MAX_DEFAULT_ROLLOUT_SIZE // aircraft_count)
        defaults["rollout_steps"] = min(defaults["rollout_steps"], max_rollout_steps)
    return defaults


def supports_symmetry(values: Mapping[str, Any]) -> bool:
    """Whether `values` select a network with tieable weights, on a direction-independent task."""
    if find_backend(values).capabilities.is_real_time:
        return False
    preset = _get_preset(values)
    symmetric_values = preset.defaults | preset.symmetric_defaults
    if not symmetric_values.get("symmetry"):
        return False
    samples_airframes = _get_normalized_text(values, "scenario").startswith("hangar")
    if preset.symmetric_defaults and samples_airframes:
        return False
    if "reward" in preset.symmetric_defaults and not _accepts_default_tables(values):
        return False
    for name in _SYMMETRY_BREAKING_FIELDS:
        if values.get(name) and values[name] != symmetric_values.get(name):
            return False
    hidden_sizes = re.findall(r"\d{1,9}", _get_normalized_text(values, "hidden_sizes"))
    return all(int(size) % SYMMETRY_ORDER == 0 for size in hidden_sizes)


def remove_empty_tables(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` without the empty tables that would replace a symmetric run's defaults.

    `init-config` writes every table's header, which must not change the task.
    """
    defaults = _get_preset(values).symmetric_defaults if values.get("symmetry", True) else {}
    return {name: value for name, value in values.items() if value != {} or name not in defaults}


def _accepts_default_tables(values: Mapping[str, Any]) -> bool:
    """Whether `values` select the task for which the default `reward` and `scales` are tuned."""
    return (
        _get_normalized_text(values, "control_mode") == "all"
        and bool(values.get("default_rewards", True))
        and not any(values.get(name) for name in _TABLE_DEFAULT_BREAKING_FIELDS)
    )


def _get_preset(values: Mapping[str, Any]) -> Preset:
    """Return the preset that `values` name, or `none` if the name is absent or invalid."""
    presets = get_presets()
    return presets.get(_get_normalized_text(values, "policy_preset"), presets["none"])


def _get_normalized_text(values: Mapping[str, Any], name: str) -> str:
    return str(values.get(name)).strip().lower()
