"""The type of the `skills` commands' results, and their formatting as text tables."""

from collections.abc import Iterable, Mapping
from typing import Any

from hoverpilot.view.tables import format_table

type Report = dict[str, Any]
"""A JSON-serializable result, as `--json` prints it."""


def format_records(column_templates: Mapping[str, str], records: Iterable[Report]) -> str:
    """Return a text table with one row per record.

    `column_templates` maps each column's title to a `str.format` template over a record's keys.
    """
    rows = [list(column_templates)]
    for record in records:
        rows.append([template.format(**record) for template in column_templates.values()])
    return format_table(rows)
