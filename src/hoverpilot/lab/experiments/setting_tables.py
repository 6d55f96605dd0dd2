"""Operations on training settings, whose values may be tables, as `reward` is."""

from collections.abc import Collection
from typing import Any

from hoverpilot.support.files import normalize_keys

type SettingTable = dict[str, Any]


def normalize_settings(settings: SettingTable, source: str) -> SettingTable:
    """Normalize the spelling of the keys at both levels. `source` appears in error messages."""
    return {
        name: normalize_keys(value, source) if isinstance(value, dict) else value
        for name, value in normalize_keys(settings, source).items()
    }


def merge_settings(settings: SettingTable, overrides: SettingTable) -> SettingTable:
    """Return `settings` with `overrides` applied. Tables are merged rather than replaced."""
    merged = settings | overrides
    for name, override in overrides.items():
        if isinstance(override, dict) and isinstance(settings.get(name), dict):
            merged[name] = settings[name] | override
    return merged


def flatten_settings(settings: SettingTable) -> SettingTable:
    """Replace each table by its entries, under dotted names such as `reward.position`."""
    flattened: SettingTable = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flattened |= {f"{name}.{key}": entry for key, entry in value.items()}
        else:
            flattened[name] = value
    return flattened


def is_setting_included(names: Collection[str], setting: str) -> bool:
    """Return whether `names` contains the dotted name `setting` or the name of its table."""
    return setting in names or setting.partition(".")[0] in names


def format_setting(value: Any) -> str:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "default" if value is None else str(value)
