"""The persistent state of a training run: its learner, directory, logs and checkpoints."""

import sys
import textwrap
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch

from hoverpilot.errors import HoverpilotError, format_error
from hoverpilot.learn.algorithms.ppo import create_ppo
from hoverpilot.learn.algorithms.protocol import AlgorithmFactory
from hoverpilot.learn.checkpoint import Checkpoint, copy_state_to_cpu
from hoverpilot.learn.checkpoint_writer import CheckpointWriter
from hoverpilot.learn.config_format import format_config
from hoverpilot.learn.export import export_graph
from hoverpilot.learn.learner import Learner, add_metric_prefix
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.learn.policies.custom_networks import CustomCritic
from hoverpilot.learn.policies.stored_policy import StoredActor
from hoverpilot.learn.rollout import Rollout
from hoverpilot.learn.run_log import RunLog
from hoverpilot.learn.settings import read_config, serialize_settings
from hoverpilot.learn.setup import check_save_path, find_resume_directory
from hoverpilot.pilot.episodes import Flights
from hoverpilot.sim.twin import write_twin
from hoverpilot.support.files import write_json, write_text
from hoverpilot.support.run_directory import Artifact, RunDirectory, acquire_lock
from hoverpilot.support.signals import defer_interrupts
from hoverpilot.task.metrics import compute_ranking_key

MAX_REASON_LENGTH = 200


@dataclass(frozen=True)
class TrainingResult:
    """What a finished run produced."""

    folder: Path
    """The run directory."""
    checkpoint: Path
    steps: int
    untrained: dict[str, float]
    """The metrics of the initial policy; empty if it was not evaluated."""
    trained: dict[str, float]
    """The metrics of the final policy; empty if it was not evaluated."""


class TrainingRun:
    """A context manager that holds the lock of the run directory.

    Leaving the context, with or without an exception, saves the last cached checkpoint.
    """

    def __init__(
        self,
        plan: TrainingPlan,
        quiet: bool = False,
        create_algorithm: AlgorithmFactory = create_ppo,
    ) -> None:
        self.plan = plan
        self.settings = plan.settings
        self.learner = Learner(plan, create_algorithm)
        self._check_critic_is_used()
        self.is_stop_requested = False
        """Whether a callback has asked for an early stop."""
        self.record: dict[str, Any] = {"untrained": {}, "best": None, "seconds": 0.0, "finished": 0}
        """Stored in checkpoints: the initial policy's metrics, the criterion and ranking key of the
        best checkpoint, the elapsed time, and the step count at which the run last finished. With
        callbacks, also their `callback_state` and their requested `conditions`."""
        self._run_id = uuid.uuid4().hex
        optimizer_mismatches = []
        if plan.resumed:
            optimizer_mismatches = self._restore_learner(plan.resumed)
            self.record = dict(plan.resumed.run["record"])
            self._run_id = plan.resumed.run["id"]
        self._stored_actor = self._create_stored_actor()
        self._start_time_s = time.perf_counter() - self.record["seconds"]

        with ExitStack() as exit_stack:
            self.directory = self._open_directory(exit_stack)
            config_text = self._write_config()
            self._log = RunLog(
                self.directory, self.settings, config_text, self.learner.steps, quiet, exit_stack
            )
            self.checkpoints = CheckpointWriter(
                self._get_initial_checkpoint(),
                self.directory,
                self.settings.run.save_path,
                self.log_message,
            )
            if optimizer_mismatches:
                _print_warning(
                    "The checkpoint's optimizer state was not restored, because the optimizer of "
                    f"{' and of '.join(optimizer_mismatches)}; its moment estimates restart at 0."
                )
            self._exit_stack = exit_stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *exception_details: object) -> None:
        with defer_interrupts(), self._exit_stack:
            self._log.progress.close()
            saved_paths = self.checkpoints.save_latest()
            saved_steps = self.checkpoints.checkpoint.steps
            if saved_paths and self.record["finished"] < saved_steps:
                command = self._format_resume_command(saved_paths[0])
                self.log_message(f"Saved at {saved_steps:,} steps. Resume with: {command}")
            if self.checkpoints.errors and not exception_type:
                raise next(iter(self.checkpoints.errors.values()))

    @property
    def trained_metrics(self) -> dict[str, float]:
        """The metrics of the latest evaluation after an update; empty before the first."""
        return self._log.final_metrics

    def log_message(self, text: str) -> None:
        """Print one line for the user, unless the run is quiet."""
        self._log.progress.log_message(text)

    def report_discarded_snapshot(self, reason: str) -> None:
        """Tell the user that the resumed checkpoint's environment snapshot is not used."""
        _print_warning(
            f"The checkpoint's environment snapshot was not restored, because {reason}; training "
            "continues with new episodes."
        )

    def learn(self, rollout: Rollout, link_metrics: Mapping[str, float] = {}) -> dict[str, float]:
        """Update the learner from `rollout`. Log and return its metrics with `link_metrics`."""
        metrics = self.learner.learn(rollout) | add_metric_prefix("link", link_metrics)
        self._log_metrics(metrics)
        return metrics

    def record_evaluation(self, flights: Flights, is_initial: bool = False) -> dict[str, float]:
        """Log and return the metrics of `flights`, which are of the initial or current policy."""
        metrics = flights.measures()
        self._log_metrics(add_metric_prefix("evaluation", metrics))
        self._log.log_trajectories(self.learner.steps, flights)
        if is_initial:
            self.record["untrained"] = metrics
        else:
            self._log.final_metrics = metrics
        self.cache_record()
        return metrics

    def cache_checkpoint(self, snapshot: dict[str, Any] | None = None) -> None:
        """Copy the current, consistent state and the collector's `snapshot` for later saves."""
        self.checkpoints.checkpoint = self._create_checkpoint(snapshot)

    def save_if_best(self, metrics: Mapping[str, float]) -> None:
        """Save the cached checkpoint as the best, if its `metrics` rank above the previous best.

        A policy that fails in every episode is never the best.
        """
        ranking_key = list(compute_ranking_key(metrics, self.settings.task))
        best = self.record["best"]
        if metrics["survival_rate"] > 0 and (not best or ranking_key < best["rank"]):
            self.record["best"] = {"judge": self.settings.task.judge_by, "rank": ranking_key}
            self.cache_record()
            self.checkpoints.save_best()

    def finish(self) -> TrainingResult:
        """Write the summary, and mark the run as finished."""
        steps = self.learner.steps
        summary = {
            "steps": steps,
            "seconds": self.record["seconds"],
            "untrained": self.record["untrained"],
            "trained": self.trained_metrics,
        }
        write_json(self.directory.get_artifact_path(Artifact.SUMMARY), summary)
        self.record["finished"] = steps
        self.cache_record()
        latest_path = self.directory.get_artifact_path(Artifact.LATEST_CHECKPOINT)
        return TrainingResult(
            folder=self.directory.path,
            checkpoint=self.settings.run.save_path or latest_path,
            steps=steps,
            untrained=self.record["untrained"],
            trained=self.trained_metrics,
        )

    def _check_critic_is_used(self) -> None:
        algorithm = self.learner.algorithm
        modules = algorithm.get_modules().values()
        has_custom_critic = any(isinstance(module, CustomCritic) for module in modules)
        if self.plan.extensions.critic is not None and not has_custom_critic:
            raise HoverpilotError(
                f"critic= is for PPO, and the algorithm {algorithm.name!r} does not use it; remove "
                "it, or create the critic in the algorithm."
            )

    def _restore_learner(self, checkpoint: Checkpoint) -> list[str]:
        """Load the learner's state, and return the result of `Learner.load_state_dict`."""
        try:
            return self.learner.load_state_dict(copy_state_to_cpu(checkpoint.run["learner"]))
        except (KeyError, RuntimeError) as error:
            if not self.plan.extensions.get_factory_names():
                raise
            raise HoverpilotError(
                "The checkpoint has other modules or optimizers than this critic= or algorithm=; "
                "pass those that it was trained with, or use init_from."
            ) from error

    def _create_stored_actor(self) -> StoredActor | None:
        """Describe a custom actor for checkpoints. One that ONNX cannot express still trains."""
        name = self.plan.extensions.get_factory_names().get("actor")
        if name is None:
            return None
        policy = self.learner.policy
        try:
            graph = export_graph(policy)
        except (HoverpilotError, torch.onnx.OnnxExporterError) as error:
            graph = b""
            reason = textwrap.shorten(format_error(error.__cause__ or error), MAX_REASON_LENGTH)
            _print_warning(
                f"The checkpoints will load only with load_policy(path, actor={name}), because "
                f"the actor was not converted to ONNX: {reason}"
            )
        return StoredActor(name, policy.actor.memory_size, graph)

    def _open_directory(self, exit_stack: ExitStack) -> RunDirectory:
        """Lock `save_path` and the resumed or new run directory until `exit_stack` closes."""
        settings = self.settings
        if settings.run.save_path:
            hint = "choose another --save-path"
            exit_stack.enter_context(acquire_lock(settings.run.save_path, hint))
            check_save_path(self.plan)  # another run may have written it since the plan was made
        label = f"{settings.task.control_mode}-{settings.policy.policy_preset}"
        directory = find_resume_directory(self.plan) or RunDirectory.create(
            label, settings.run.tensorboard_log_dir
        )
        exit_stack.enter_context(directory.acquire_lock("resume a copy of the directory"))

        best = self.record["best"]
        has_best_file = directory.has_artifact(Artifact.BEST_CHECKPOINT)
        if not (best and has_best_file and best["judge"] == settings.task.judge_by):
            self.record["best"] = None
        return directory

    def _write_config(self) -> str:
        """Write the run's config file, and return its text.

        A checkpoint stores no paths. A resumed run takes them from its previous config file, or
        else writes the checkpoint's airframe to a new file.
        """
        config_path = self.directory.get_artifact_path(Artifact.CONFIG)
        paths = {}
        if self.plan.resumed and config_path.exists():
            with suppress(HoverpilotError):
                config = read_config(config_path)
                names = ("airframe", "init_from", "teacher", "demonstrations")
                paths = {name: config[name] for name in names if config.get(name)}
        if self.settings.plant.airframe:
            paths.pop("airframe", None)
        elif self.plan.twin and not (
            paths.keys() & {"airframe", "init_from"} or self.settings.run.init_from
        ):
            paths["airframe"] = self.directory.get_artifact_path(Artifact.TRAINING_AIRFRAME)
            write_twin(paths["airframe"], self.plan.twin, ["The twin of the resumed checkpoint."])
        config_text = format_config(self.settings.replace(**paths) if paths else self.settings)
        write_text(config_path, config_text)
        return config_text

    def _get_initial_checkpoint(self) -> Checkpoint:
        """Return what to save if the run stops before its collector has provided a snapshot.

        For a built-in run that is the resumed checkpoint, so that its snapshot is not lost.
        """
        is_real_time = self.settings.plant.backend.capabilities.is_real_time
        if self.plan.resumed and not self.plan.changes_plant and not is_real_time:
            return self.plan.resumed
        return self._create_checkpoint(None)

    def _create_checkpoint(self, snapshot: dict[str, Any] | None) -> Checkpoint:
        policy = self.learner.policy
        run_state = {
            "learner": self.learner.state_dict(),
            "record": self.record,
            "fleet": snapshot,
            "id": self._run_id,
            "extensions": self.plan.extensions.get_factory_names(),
            "settings": serialize_settings(self.settings),
        }
        weights = copy_state_to_cpu(dict(policy.state_dict()))
        return Checkpoint(policy.spec, weights, copy_state_to_cpu(run_state), self._stored_actor)

    def cache_record(self) -> None:
        """Update only the `record` of the cached checkpoint."""
        cached = self.checkpoints.checkpoint
        run_state = cached.run | {"record": copy_state_to_cpu(self.record)}
        self.checkpoints.checkpoint = replace(cached, run=run_state)

    def _log_metrics(self, metrics: dict[str, float]) -> None:
        self.record["seconds"] = time.perf_counter() - self._start_time_s
        self._log.log_metrics(self.learner.steps, self.record["seconds"], metrics)

    def _format_resume_command(self, saved_path: Path) -> str:
        """Return the command that resumes the checkpoint at `saved_path`."""
        if keywords := self.plan.extensions.get_keywords():
            return f"hoverpilot.train(resume_from={str(saved_path)!r}), and the same " + ", ".join(
                f"{keyword}=" for keyword in keywords
            )
        plant_options = self.settings.plant
        run_options = self.settings.run
        arguments = ["hoverpilot-ppo train"]
        if saved_path == self.directory.get_artifact_path(Artifact.LATEST_CHECKPOINT):
            arguments.append(f'--resume-from "{self.directory.path}"')
            if run_options.save_path:
                arguments.append(f'--save-path "{run_options.save_path}"')
        else:
            arguments.append(f'--resume-from "{saved_path}"')
        if plant_options.backend.capabilities.is_real_time:
            arguments.append(f"--host {plant_options.host} --port {plant_options.port}")
        if run_options.device != "cpu":
            arguments.append(f"--device {run_options.device}")
        return " ".join(arguments)


def _print_warning(text: str) -> None:
    """Print `text` even in a quiet run."""
    print(text, file=sys.stderr, flush=True)
