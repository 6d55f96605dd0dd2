"""Discovery of the plugins in `lab`, so that no other package imports one by name."""

import pkgutil
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

_SHARED_LAB_PACKAGE = "jobs"
"""The one subpackage of `lab` that is a library for the plugins, and not itself a plugin."""


@cache
def get_plugin_entries(registry_name: str) -> dict[str, Any]:
    """Return the union of every plugin's dictionary named `registry_name`, such as "COMMANDS".

    A plugin defines its dictionaries in its `__init__.py`. They refer to code as
    "module:attribute", so that it is imported only when it is used.
    """
    lab_directory = Path(__file__).parents[1] / "lab"
    entries: dict[str, Any] = {}
    for module_info in pkgutil.iter_modules([str(lab_directory)]):
        if module_info.ispkg and module_info.name != _SHARED_LAB_PACKAGE:
            plugin = import_module(f"hoverpilot.lab.{module_info.name}")
            entries |= getattr(plugin, registry_name, {})
    return entries
