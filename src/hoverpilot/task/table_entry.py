"""The base class of the entries in a task's TOML tables."""

from typing import Any, ClassVar

from pydantic import model_validator

from hoverpilot.support.files import normalize_table
from hoverpilot.support.options import Options


class TableEntry(Options):
    """An entry that is written either as a table, or as the value of `shorthand_field` alone."""

    shorthand_field: ClassVar[str] = "expression"

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        if isinstance(value, dict | cls):
            return normalize_table(value)
        return {cls.shorthand_field: value}
