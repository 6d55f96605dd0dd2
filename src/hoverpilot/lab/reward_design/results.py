"""The results of a search: its candidates, their scores and their ranking."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel

from hoverpilot.lab.reward_design.schemas import (
    MAX_RATING,
    MIN_RATING,
    AlignmentRating,
    FlightAssessment,
    RewardProposal,
    SubtaskRevision,
)
from hoverpilot.support.run_directory import Artifact, RunDirectory
from hoverpilot.task.metrics import format_metric, is_metric_applicable
from hoverpilot.task.modes import CONTROL_MODES

METRIC_LABELS = {
    "survival_rate": "survival",
    "roll_total_deg": "total roll",
    "peak_altitude_m": "peak above the origin",
    "peak_radial_m": "peak radial",
    "final_altitude_m": "final altitude",
    "final_radial_m": "final radial",
    "final_speed_mps": "final speed",
    "final_roll_rate_dps": "final roll rate",
    "radial_p95_m": "radial p95 (second half)",
    "altitude_p95_m": "altitude p95 (second half)",
    "stick_change_mean": "stick change (second half)",
    "stick_swing": "stick swing (second half)",
}
"""The metrics that accompany every score. The labels are prompt text, so they are fixed here."""


class RolloutRecord(BaseModel):
    """One episode as it is presented to the model. The field names are stored keys."""

    outcome: str
    """How the episode ended, as a phrase."""
    log: str
    """CSV text of the state, the controls and the reward terms."""
    pictures: list[str]
    """Image file names in the candidate's run directory."""
    motion_log: str = ""
    """`log` without the reward, for the alignment rating. Empty in format 1."""
    motion_picture: str = ""
    """The file name of the image without the reward. Empty in format 1."""


class PolicyEvaluation(BaseModel):
    """The simulation results of one trained policy. The field names are stored keys."""

    measures: dict[str, float]
    """The physical metrics over all episodes."""
    terms: str
    """A text table of each weighted reward term's mean, minimum and maximum."""
    rollouts: list[RolloutRecord]
    success_rate: float | None = None


@dataclass(frozen=True)
class Candidate:
    """A proposed reward, and the policy that was trained on it."""

    name: str
    """The iteration number and the candidate number, such as "2.1"."""
    proposal: RewardProposal
    settings: dict[str, Any]
    """The training settings, including the reward."""
    parent: Candidate | None
    """The candidate whose policy initialized this one's."""
    run_directory: Path
    evaluation: PolicyEvaluation

    @property
    def checkpoint_path(self) -> Path:
        """The checkpoint at the end of training."""
        return RunDirectory(self.run_directory).get_artifact_path(Artifact.LATEST_CHECKPOINT)

    @property
    def total_timesteps(self) -> int:
        """The training steps of this candidate and all its ancestors."""
        return self.settings["timesteps"] + (self.parent.total_timesteps if self.parent else 0)

    @property
    def survival_rate(self) -> float:
        return self.evaluation.measures["survival_rate"]


@dataclass(frozen=True)
class ScoredCandidate:
    """A candidate with the model's assessments against one version of the subtasks."""

    candidate: Candidate
    subtasks: list[str]
    assessments: list[FlightAssessment | None]
    """One per rollout. None stands for an invalid response, and scores 0."""
    alignment_ratings: list[AlignmentRating | None]
    """One per rollout, or empty in format 1. None counts as `MIN_RATING`."""
    min_survival_rate: float

    @property
    def valid_assessments(self) -> list[FlightAssessment]:
        return [assessment for assessment in self.assessments if assessment]

    @property
    def score(self) -> float:
        """The mean score over all rollouts and subtasks, from 0 to 1."""
        total_score = sum(
            subtask_score.score
            for assessment in self.valid_assessments
            for subtask_score in assessment.marks
        )
        return total_score / (len(self.assessments) * len(self.subtasks))

    @property
    def alignment(self) -> float | None:
        """The mean alignment rating, from 1 to 5, or None in format 1."""
        ratings = [item.rating if item else MIN_RATING for item in self.alignment_ratings]
        return fmean(ratings) if ratings else None

    @property
    def merit(self) -> float:
        """The mean of the score, the alignment and the success rate, each normalized to [0, 1]."""
        components = [self.score]
        if self.alignment is not None:
            components.append((self.alignment - MIN_RATING) / (MAX_RATING - MIN_RATING))
        if self.candidate.evaluation.success_rate is not None:
            components.append(self.candidate.evaluation.success_rate)
        return fmean(components)

    @property
    def ineligibility_reason(self) -> str | None:
        """Why the candidate cannot win whatever its merit, or None if it can."""
        if self.candidate.survival_rate < self.min_survival_rate:
            return f"survival is below {self.min_survival_rate:.0%}"
        if not self.valid_assessments:
            return "the model returned no valid assessment"
        return None

    @property
    def is_eligible(self) -> bool:
        return self.ineligibility_reason is None

    @property
    def sort_key(self) -> tuple[bool, float, float]:
        """Higher is better: eligible candidates by merit, above the others by survival rate."""
        if self.is_eligible:
            return (True, self.merit, self.candidate.survival_rate)
        return (False, self.candidate.survival_rate, self.merit)

    def format_scores(self) -> dict[str, str]:
        """Return the merit and its components as text, by label."""
        scores = {"merit": f"{self.merit:.2f}", "score": f"{self.score:.2f}"}
        if self.alignment is not None:
            scores["alignment"] = f"{self.alignment:.1f} of {MAX_RATING}"
        if self.candidate.evaluation.success_rate is not None:
            scores["success"] = f"{self.candidate.evaluation.success_rate:.0%}"
        return scores

    def format_metrics(self) -> dict[str, str]:
        """Return the physical metrics of the controlled axes as text with units, by label."""
        metrics = self.candidate.evaluation.measures
        mode = CONTROL_MODES[self.candidate.settings["control_mode"]]
        return {
            label: format_metric(name, metrics)
            for name, label in METRIC_LABELS.items()
            if name in metrics and is_metric_applicable(name, mode)
        }

    def format_summary(self) -> str:
        """Return the scores and metrics as one line, which is also prompt text."""
        values = self.format_scores() | self.format_metrics()
        return ", ".join(f"{label} {value}" for label, value in values.items())


@dataclass(frozen=True)
class Rejection:
    """A response of the model that could not be used."""

    step: str
    reason: str
    is_final: bool
    """Whether the repair attempts were exhausted."""

    def __str__(self) -> str:
        status = "rejected with no repairs left" if self.is_final else "rejected"
        return f"{self.step} {status}: {self.reason}"


@dataclass
class Iteration:
    """One round of revision, proposal, training and scoring."""

    number: int
    """Starts at 1."""
    subtasks: list[str]
    scored_candidates: list[ScoredCandidate] = field(default_factory=list)
    """The previous iteration's leader, if there is one, followed by the new candidates."""
    rejections: list[Rejection] = field(default_factory=list)
    revision: SubtaskRevision | None = None

    @property
    def leader(self) -> ScoredCandidate:
        """The best candidate; in a tie, the most recent."""
        return max(reversed(self.scored_candidates), key=lambda scored: scored.sort_key)
