"""The result of assessing a run: its findings, their hints and the metrics behind them."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

type Metrics = dict[str, float]


class Finding(StrEnum):
    """A conclusion about a run, in order of decreasing severity. Its value is its JSON key."""

    COLLAPSED = "gave up"
    OSCILLATING = "oscillating"
    SATURATED = "saturated"
    CRASHING = "crashing"
    NOT_IMPROVED = "no better than untrained"
    PARTLY_LEARNED = "partly learned"
    DRIFTING = "drifting"
    TOO_SHORT = "too short to judge"
    LEARNED = "learned"
    RECOVERED = "recovered"
    HOVERING = "hovering"
    TRACKING = "tracking"
    COMPLETED = "flown"
    OSCILLATING_ON_SOME_AIRCRAFT = "oscillating on some aircraft"
    NO_HOVER_TASK = "no hover to judge"


type Findings = dict[Finding, str]
"""The findings that apply, each with a sentence that gives its evidence."""

FAULTS = (Finding.COLLAPSED, Finding.OSCILLATING, Finding.SATURATED, Finding.CRASHING)

HINTS = {
    Finding.COLLAPSED: "If the reward per step is negative, crashing increases the return: raise "
    "`alive`, or reduce the penalties. If an earlier policy flew well, try best.pt and a lower "
    "learning rate.",
    Finding.OSCILLATING: "The gain is too high for this aircraft's delay, or there is too little "
    "damping. `diagnose` measures the delay, and `calibrate` fits a twin to train on.",
    Finding.SATURATED: "No control margin remains for corrections. `diagnose` checks each "
    "channel's sign, trim and effectiveness; if those are correct, check the reward terms.",
    Finding.CRASHING: "Check the channels with `diagnose`, or train for longer.",
    Finding.NOT_IMPROVED: "Train for longer, and check the learning rates and reward terms.",
    Finding.PARTLY_LEARNED: "Train for longer: resume the run with a larger --timesteps.",
    Finding.DRIFTING: "Train for longer, or on a twin of this aircraft from `calibrate`.",
    Finding.TOO_SHORT: "Resume the run with `train --resume-from`.",
    Finding.OSCILLATING_ON_SOME_AIRCRAFT: "A twin from `calibrate` shows whether your aircraft is "
    "affected.",
    Finding.NO_HOVER_TASK: "`skills show` plots and evaluates them.",
}
"""The suggested action for each finding that needs one."""


@dataclass(frozen=True)
class Assessment:
    """The findings about a run. They depend only on physical metrics, never on the reward."""

    findings: Findings
    """Not empty. The first is the primary finding."""
    basis: str
    """A description of the data that was assessed."""
    metrics_by_column: dict[str, Metrics]
    """The assessed metrics, by the title of their column in the report."""

    @property
    def headline(self) -> str:
        return "; ".join(self.findings).capitalize()

    @property
    def severity(self) -> str:
        """The primary finding's CSS class: "bad", "warn" or "good"."""
        primary_finding = next(iter(self.findings))
        if primary_finding in FAULTS:
            return "bad"
        return "warn" if primary_finding in HINTS else "good"

    def to_dict(self) -> dict[str, Any]:
        """Return the assessment under the keys of `report --json`."""
        return {"findings": self.findings, "basis": self.basis, "measures": self.metrics_by_column}
