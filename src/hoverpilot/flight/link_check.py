"""The result of one of `doctor`'s checks of a connection."""

from typing import Literal, NamedTuple

MIN_FRAME_RATE_HZ = 25.0


class LinkCheckResult(NamedTuple):
    """The name of a check, its status, what was measured, and the hint to print if it failed."""

    check: str
    status: Literal["ok", "FAIL", "skip"]
    observation: str
    hint: str = ""

    def __str__(self) -> str:
        hint_line = f"\n{'':16}{self.hint}." if self.status == "FAIL" else ""
        return f"{self.status:<6}{self.check:<10}{self.observation}{hint_line}"
