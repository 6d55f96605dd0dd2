"""The user-facing exception, and the formatting of error messages."""

import difflib
from collections.abc import Iterable


class HoverpilotError(Exception):
    """An expected failure. Its message is one line that states the cause and the fix."""


def suggest_nearest(name: str, valid_names: Iterable[str]) -> str:
    """Return a hint for an unknown `name`: the most similar of `valid_names`, or else all."""
    choices = sorted(valid_names)
    matches = difflib.get_close_matches(name, choices, n=1)
    return f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(choices)}"


def format_error(error: BaseException, unexpected_suffix: str = "") -> str:
    """Return the message of `error` on one line.

    Unless it is a `HoverpilotError` or an `OSError`, its type is prepended and
    `unexpected_suffix` is appended.
    """
    if isinstance(error, HoverpilotError | OSError):
        message = str(error)
    else:
        message = f"{type(error).__name__}: {error}{unexpected_suffix}"
    return " ".join(message.split())
