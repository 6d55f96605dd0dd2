"""Training and evaluation of candidates, with the results cached in their run directories."""

import os
from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hoverpilot.lab.jobs import Job, run_jobs
from hoverpilot.lab.reward_design.evaluation import evaluate_candidate
from hoverpilot.lab.reward_design.options import DesignRewardArguments
from hoverpilot.lab.reward_design.request_log import SEARCH_FORMAT, hash_values
from hoverpilot.lab.reward_design.results import Candidate, PolicyEvaluation
from hoverpilot.lab.reward_design.schemas import SuccessCriteria
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.sim.conditions import Scenario
from hoverpilot.support.files import read_json, write_json

NAME_HASH_LENGTH = 8


class TrainingResult(NamedTuple):
    run_directory: Path
    error_message: str | None


@dataclass(frozen=True)
class CandidateTrainer:
    """Trains and evaluates each candidate at most once over all runs of a search."""

    options: DesignRewardArguments
    scenario: Scenario
    runs_directory: Path
    log_message: Callable[[str], None]

    def train_policies(
        self,
        settings_by_name: dict[str, dict[str, Any]],
        parent: Candidate | None,
        format_1_names: Container[str],
    ) -> dict[str, TrainingResult]:
        """Train in parallel, reusing finished runs, and return each candidate's result by name.

        Args:
            settings_by_name: Each candidate's training settings.
            parent: The candidate whose policy initializes the new ones, if any.
            format_1_names: The candidates that a search of format 1 proposed.
        """
        twin = self.options.load_twin()
        dependencies = (
            parent.run_directory.name if parent else None,
            twin.model_dump(mode="json") if twin else None,
        )
        parent_settings = {"init_from": parent.checkpoint_path} if parent else {}
        results = {}
        jobs = {}
        for name, settings in settings_by_name.items():
            if name in format_1_names and (directory := self._find_format_1_run(name, settings)):
                results[name] = TrainingResult(directory, None)
            else:
                # The directory is named after its inputs, so that an identical job reuses it.
                digest = hash_values(settings, dependencies)[:NAME_HASH_LENGTH]
                jobs[name] = Job(f"{name}-{digest}", settings | parent_settings)
        if jobs:
            self.log_message(f"  training {', '.join(jobs)}")
        outcomes = run_jobs(
            list(jobs.values()), self.runs_directory, self.options.workers, self.options.scheduler
        )
        for name, outcome in zip(jobs, outcomes, strict=True):
            results[name] = TrainingResult(outcome.directory, outcome.failure)
        return results

    def _find_format_1_run(self, name: str, settings: dict[str, Any]) -> Path | None:
        """Return the newest evaluated run of the candidate `name` that has the same reward."""
        reward = {
            term_name: [term["weight"], term["expression"]]
            for term_name, term in settings["reward"].items()
        }
        evaluation_paths = self.runs_directory.glob(f"{name}-*/evidence-*.json")
        for path in reversed(sorted(evaluation_paths, key=os.path.getmtime)):
            if read_json(path.with_name("job.json"))["settings"]["reward"] == reward:
                return path.parent
        return None

    def get_evaluation(
        self, run_directory: Path, success_criteria: SuccessCriteria | None, accept_format_1: bool
    ) -> PolicyEvaluation:
        """Load the stored evaluation of a run, computing it first if there is none.

        Args:
            run_directory: A finished run.
            success_criteria: Defines the success rate, which is omitted if this is None.
            accept_format_1: Whether an evaluation without success rate or motion logs suffices.

        Raises:
            NonFiniteRewardError: A reward term was out of range during the evaluation.
        """
        rollout_count = self.options.rollouts
        path = run_directory / f"evidence-{rollout_count}.json"
        if not (accept_format_1 and path.exists()):
            digest = hash_values(rollout_count, str(success_criteria))[:NAME_HASH_LENGTH]
            path = run_directory / f"flights-{digest}.json"
        if not path.exists():
            # This loads latest.pt. best.pt is selected by hover error, which penalizes manoeuvres.
            policy = load_checkpoint(run_directory).policy()
            evaluation = evaluate_candidate(
                policy, self.scenario, rollout_count, success_criteria, run_directory
            )
            write_json(path, evaluation.model_dump() | {"format": SEARCH_FORMAT})
        return PolicyEvaluation.model_validate(read_json(path, SEARCH_FORMAT))
