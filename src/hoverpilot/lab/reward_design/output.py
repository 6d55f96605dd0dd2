"""The top-level files of a search's output directory: its stored options and its results."""

import re
from pathlib import Path
from typing import Any

import tomlkit

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.reward_design.options import DesignRewardArguments, SearchOptions
from hoverpilot.lab.reward_design.request_log import SEARCH_FORMAT, hash_values
from hoverpilot.lab.reward_design.results import Iteration, ScoredCandidate
from hoverpilot.lab.reward_design.schemas import SuccessCriteria
from hoverpilot.learn.settings import CONFIG_FORMAT
from hoverpilot.support.files import (
    check_output_path,
    read_json,
    write_atomically,
    write_json,
    write_text,
)
from hoverpilot.support.run_directory import RUNS_DIRECTORY, Artifact, RunDirectory
from hoverpilot.view.page import write_page

REPORT_TEMPLATE = Path(__file__).with_name("report.html")
DIRECTORY_NAME_WORD_COUNT = 4
DIRECTORY_NAME_HASH_LENGTH = 6


class SearchOutput:
    """The output directory of the search with the given options. Construction writes nothing."""

    def __init__(self, options: DesignRewardArguments) -> None:
        self._options = options
        self.directory = options.output or _get_default_directory(options)
        self.requests_directory = self.directory / "calls"
        self.runs_directory = self.directory / "runs"
        self._options_path = self.directory / "search.json"
        layout = RunDirectory(self.directory)
        self.result_paths = {
            "config": layout.get_artifact_path(Artifact.CONFIG),
            "checkpoint": layout.get_artifact_path(Artifact.BEST_CHECKPOINT),
            "report": layout.get_artifact_path(Artifact.REPORT),
        }

    def check_directory(self) -> None:
        """Raise `HoverpilotError` if the directory is not writable or has unrelated contents."""
        if not self._options_path.exists() and any(self.directory.glob("[!.]*")):
            raise HoverpilotError(
                f"{self.directory} is not empty and is not a reward search; choose another "
                "--output."
            )
        check_output_path(self._options_path, force=True)

    def store_options(self) -> None:
        """Store the options. If they differ from the stored ones, delete the outdated results.

        Raises:
            HoverpilotError: That would delete a checkpoint, and `--force` is not set.
        """
        values = self._options.model_dump(
            mode="json", include={"model", *SearchOptions.model_fields}
        )
        # An option that an earlier release did not store had its default value.
        stored_values = {name: DesignRewardArguments.model_fields[name].default for name in values}
        if self._options_path.exists():
            stored_values |= read_json(self._options_path, SEARCH_FORMAT)
        changed_names = [name for name, value in values.items() if stored_values[name] != value]
        if not changed_names:
            return
        if self.result_paths["checkpoint"].exists() and not self._options.force:
            raise HoverpilotError(
                f"{self.directory} contains the result of a search with a different "
                f"{', '.join(changed_names)}; choose another --output, or pass --force."
            )
        for path in self.result_paths.values():
            path.unlink(missing_ok=True)
        write_json(self._options_path, values | {"format": SEARCH_FORMAT})

    def read_format_version(self) -> int:
        """Return the format in which the search was started."""
        return read_json(self._options_path, SEARCH_FORMAT)["format"]

    def format_play_command(self) -> str:
        """Return the command that records exactly one full episode of the winning policy."""
        options = self._options
        airframe_flag = f' --airframe "{options.airframe}"' if options.airframe else ""
        return (
            f'hoverpilot-ppo play --sim builtin --checkpoint "{self.result_paths["checkpoint"]}"'
            f"{airframe_flag} --scenario {options.scenario} --episodes 1 "
            f'--episode-s {options.episode_s:g} --record "{self.directory / "manoeuvre.gif"}"'
        )

    def write_results(
        self,
        iterations: list[Iteration],
        success_criteria: SuccessCriteria | None,
        usage: dict[str, float],
    ) -> None:
        """Write the report and, if the last leader is eligible, its config and checkpoint.

        Args:
            iterations: The completed iterations.
            success_criteria: The definition of the success rate, if it was measured.
            usage: The result of `RequestLog.compute_usage`.
        """
        leader = iterations[-1].leader
        if leader.is_eligible:
            config_text = f"# {self._options.instruction}\n{_format_config(leader)}"
            write_text(self.result_paths["config"], config_text)
            with write_atomically(self.result_paths["checkpoint"]) as file:
                file.write(leader.candidate.checkpoint_path.read_bytes())
        write_page(
            self.result_paths["report"],
            REPORT_TEMPLATE,
            title=self._options.instruction,
            options=self._options,
            iterations=iterations,
            leader=leader,
            success_criteria=success_criteria,
            usage=usage,
            play_command=self.format_play_command(),
        )


def _get_default_directory(options: DesignRewardArguments) -> Path:
    """Derive the directory from the instruction and the model, so that the same command resumes."""
    words = re.findall(r"[a-z0-9]{1,12}", options.instruction.lower())[:DIRECTORY_NAME_WORD_COUNT]
    digest = hash_values(options.instruction, options.model)[:DIRECTORY_NAME_HASH_LENGTH]
    return RUNS_DIRECTORY / "-".join(["design", *words, digest])


def _format_config(winner: ScoredCandidate) -> str:
    """Return a TOML config that trains from scratch for the winner's total number of steps."""
    candidate = winner.candidate
    settings: dict[str, Any] = candidate.settings | {"timesteps": candidate.total_timesteps}
    if "airframe" in settings:
        settings["airframe"] = str(Path(settings["airframe"]).resolve())
    reward_table = tomlkit.table()
    for number, subtask in enumerate(winner.subtasks, 1):
        reward_table.add(tomlkit.comment(f"Subtask {number}: {subtask}"))
        for term in candidate.proposal.terms:
            if term.subtask == number:
                reward_table[term.name] = tomlkit.inline_table()
                reward_table[term.name].update(settings["reward"][term.name])
    return tomlkit.dumps({"format": CONFIG_FORMAT} | settings | {"reward": reward_table})
