"""The settings stored in a job's run directory, which decide whether its run can be reused."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.jobs.evaluations import hash_file, read_evaluations
from hoverpilot.lab.jobs.work_item import WorkItem
from hoverpilot.learn.imitation_options import AUTOPILOT_NAME
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.learn.settings import SINGLE_RUN_FIELDS, Settings
from hoverpilot.rflink.options import AddressOptions
from hoverpilot.sim.twin import Twin
from hoverpilot.support.files import read_json, write_json
from hoverpilot.support.run_directory import Artifact, RunDirectory, resolve_checkpoint_path

FAILURE_FILE = "failure.txt"
_JOB_FILE = "job.json"


def serialize_job_settings(plan: TrainingPlan) -> dict[str, Any]:
    """Return, as JSON values, every input that determines the result of `plan`.

    `airframe` is represented by its contents, and checkpoints and flight logs by their hashes, not
    by their paths.
    """
    from hoverpilot.learn.imitation.demonstrations import list_flight_logs  # imports Numba

    spec = plan.build_spec()
    parent_path = plan.settings.run.init_from
    settings = plan.settings.to_flat_dict(
        mode="json", exclude={*SINGLE_RUN_FIELDS, *AddressOptions.model_fields}
    )
    settings |= {
        "reward": spec.task.get_reward_terms(),
        "scales": list(spec.get_observation_scales().items()),
        "airframe": plan.twin.model_dump(mode="json") if plan.twin else None,
        "init_from": hash_file(resolve_checkpoint_path(parent_path)) if parent_path else None,
        "teacher": _identify_teacher(plan.settings.imitation.teacher),
        "demonstrations": [
            hash_file(log_path)
            for path in plan.settings.imitation.demonstrations
            for log_path in list_flight_logs(path)
        ],
    }
    return json.loads(json.dumps(settings))


def _identify_teacher(teacher: Path | None) -> str | None:
    """Return the hash of a teacher's checkpoint, the autopilot's name, or None for no teacher."""
    if teacher is None:
        return None
    if str(teacher).lower() == AUTOPILOT_NAME:
        return AUTOPILOT_NAME
    return hash_file(resolve_checkpoint_path(teacher))


def read_legacy_defaults(directory: Path) -> dict[str, Any]:
    """Return the defaults that the job in `directory` began with, if they have since changed."""
    path = directory / _JOB_FILE
    if not path.is_file():
        return {}
    job_record = read_json(path)
    stored = job_record["settings"]
    defaults: dict[str, Any] = {}
    if "symmetry" not in stored:
        names = ("scenario", "timesteps", "evaluations", "initial_std")
        defaults |= {"symmetry": False, "scales": {}} | {name: stored[name] for name in names}
    is_untied_adaptive_policy = not stored.get("symmetry") and stored["policy_preset"] != "mlp"
    if is_untied_adaptive_policy and not job_record.get("ties_adaptive_policies"):
        defaults["symmetry"] = False
    if stored["init_from"] and not job_record.get("inherits_task"):
        names = ("initial_std", "learning_rate", "gamma", "smoothing")
        defaults |= {name: stored[name] for name in names}
    return defaults


def _find_changed_settings(stored: dict[str, Any], requested: dict[str, Any]) -> list[str]:
    """Return the names whose values differ. A name missing from `stored` has its default."""
    stored = Settings.parse({}).to_flat_dict(mode="json") | stored
    if stored["airframe"]:
        stored["airframe"] = Twin.parse(stored["airframe"]).model_dump(mode="json")
    if sorted(stored["scales"]) == sorted(requested["scales"]):
        stored["scales"] = requested["scales"]
    return [name for name, value in requested.items() if stored[name] != value]


def check_directory_reusable(directory: Path, settings: dict[str, Any], force: bool) -> bool:
    """Return True if `directory` holds a job with `settings`, and False if it may be cleared.

    Raises:
        HoverpilotError: It holds files that are not a job's, or, unless `force` is set,
            checkpoints that were trained with other settings.
    """
    path = directory / _JOB_FILE
    if not path.is_file():
        if directory.exists() and any(directory.iterdir()):
            raise HoverpilotError(
                f"{directory} is not empty and has no {_JOB_FILE}; choose another --output."
            )
        return False
    changed_names = _find_changed_settings(read_json(path)["settings"], settings)
    if changed_names and any(directory.glob("*.pt")) and not force:
        raise HoverpilotError(
            f"{directory} was trained with another {', '.join(changed_names)}; choose another "
            "--output, or pass --force to train the changed runs again."
        )
    return not changed_names


def prepare_job_directory(
    item: WorkItem, settings: dict[str, Any], is_reusable: bool
) -> WorkItem | None:
    """Prepare `item.directory`, and return the remaining work, or None if the job is complete.

    The directory is cleared unless `is_reusable` and it has a finished run or a valid checkpoint.
    `settings` is the result of `serialize_job_settings`.
    """
    directory = item.directory
    (directory / FAILURE_FILE).unlink(missing_ok=True)
    if is_reusable and RunDirectory(directory).has_artifact(Artifact.SUMMARY):
        is_evaluated = read_evaluations(directory).keys() >= set(item.scenarios)
        return None if is_evaluated else replace(item, is_trained=True)
    if is_reusable and RunDirectory(directory).has_artifact(Artifact.LATEST_CHECKPOINT):
        from hoverpilot.learn.checkpoint import load_checkpoint  # imports torch

        with suppress(HoverpilotError):
            resumed_plan = replace(item.plan, resumed=load_checkpoint(directory), parent=None)
            return replace(item, plan=resumed_plan)
    if directory.exists():
        shutil.rmtree(directory)
    directory.mkdir()
    job_record = {"settings": settings, "inherits_task": True, "ties_adaptive_policies": True}
    write_json(directory / _JOB_FILE, job_record)
    return item
