"""Resolving the user's settings into a `TrainingPlan`: new, resumed or initialized from a file."""

from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hoverpilot.backends.registry import find_backend
from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.imitation_options import get_imitation_defaults
from hoverpilot.learn.parent_settings import inherit_settings, merge_overrides
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.learn.plugins import load_plugins
from hoverpilot.learn.presets import (
    LIVE_DEFAULTS,
    NETWORK_DEFAULTS,
    TWIN_DEFAULTS,
    TWIN_SCALES,
    get_presets,
)
from hoverpilot.learn.settings import Settings, serialize_settings
from hoverpilot.learn.training_options import PolicyOptions, RunOptions
from hoverpilot.sim.airframe import Airframe
from hoverpilot.sim.options import SimOptions
from hoverpilot.sim.twin import Twin
from hoverpilot.support.files import check_output_path
from hoverpilot.support.run_directory import Artifact, RunDirectory, resolve_checkpoint_path

if TYPE_CHECKING:  # it imports torch; an invalid flag is reported without that delay
    from hoverpilot.learn.checkpoint import Checkpoint

MIN_TWIN_STD_SCALE = 0.3
"""The lower bound of the factor that reduces `initial_std` for an agile aircraft."""

_OBSERVATION_FIELDS = {"control_mode", "scales", "observe", "stages"}
_FIELDS_FIXED_ON_RESUME = {
    *_OBSERVATION_FIELDS,
    *PolicyOptions.model_fields,
    "seed",
    "initial_std",
    "symmetry",
}
_SIMULATOR_DEPENDENT_FIELDS = {*LIVE_DEFAULTS, *SimOptions.model_fields, "noise", "overlap"}


def plan_training(
    overrides: Mapping[str, Any], source: object = None, flags: Container[str] = ()
) -> TrainingPlan:
    """Validate everything that needs no simulator, and return the plan of the run.

    `overrides` are the user's flat settings. For `source` and `flags`, see `Options.parse`.
    """
    run_options = RunOptions.parse_known_fields(overrides, source, flags)
    if run_options.resume_from and run_options.init_from:
        raise HoverpilotError("Give --resume-from or --init-from, not both.")
    resumed = _load_checkpoint(run_options.resume_from) if run_options.resume_from else None
    parent = _load_checkpoint(run_options.init_from) if run_options.init_from else None

    inherited = _get_resumed_settings(resumed, overrides) if resumed else {}
    if parent:
        inherited = inherit_settings(parent, overrides, find_backend(overrides).capabilities)
        overrides = merge_overrides(inherited, overrides)
    settings = Settings.parse({**inherited, **overrides}, source, flags)

    checkpoint = resumed or parent
    if checkpoint and "airframe" not in overrides:
        twin = checkpoint.spec.twin
    else:
        twin = settings.plant.load_twin()
    if twin and "airframe" in overrides:
        defaults = inherited or _get_twin_defaults(twin, settings) | get_imitation_defaults(
            overrides
        )
        settings = Settings.parse({**defaults, **twin.channels.model_dump(), **overrides})

    plan = TrainingPlan(settings, twin, resumed, parent)
    if resumed and run_options.resume_from:
        _check_resumable(settings, resumed, overrides)
        resumed_path = resolve_checkpoint_path(run_options.resume_from)
        if not (run_options.save_path or _is_run_artifact(resumed_path) or plan.changes_plant):
            plan = replace(plan, settings=settings.replace(save_path=resumed_path))
    for plugin in load_plugins().values():
        plan = plugin.amend_plan(plan)
    check_save_path(plan)
    return plan


def check_save_path(plan: TrainingPlan) -> None:
    """Raise unless `save_path` is unused, forced, or an earlier save of the resumed run."""
    run_options = plan.settings.run
    if not run_options.save_path:
        return
    is_earlier_save = False
    if plan.resumed:
        saved_steps = _read_saved_steps(plan.resumed, run_options.save_path)
        is_earlier_save = saved_steps is not None and saved_steps <= plan.resumed.steps
    check_output_path(run_options.save_path, run_options.force or is_earlier_save)


def find_resume_directory(plan: TrainingPlan) -> RunDirectory | None:
    """Return the directory to continue in: one whose latest checkpoint is the resumed one."""
    if not plan.resumed or plan.changes_plant:
        return None
    run_options = plan.settings.run
    directory = None
    if run_options.tensorboard_log_dir:
        directory = RunDirectory(run_options.tensorboard_log_dir)
    elif run_options.resume_from:
        directory = _find_run_directory(resolve_checkpoint_path(run_options.resume_from))
    if directory and _read_saved_steps(plan.resumed, directory.path) == plan.resumed.steps:
        return directory
    return None


def _load_checkpoint(path: Path) -> Checkpoint:
    from hoverpilot.learn.checkpoint import load_checkpoint

    return load_checkpoint(path)


def _find_run_directory(checkpoint_path: Path) -> RunDirectory | None:
    """Return the directory that contains `checkpoint_path`, if a run created it."""
    directory = RunDirectory(checkpoint_path.parent)
    return directory if directory.has_artifact(Artifact.PROVENANCE) else None


def _is_run_artifact(checkpoint_path: Path) -> bool:
    """Whether `checkpoint_path` is the latest or the best checkpoint of a run directory."""
    names = (Artifact.LATEST_CHECKPOINT.value, Artifact.BEST_CHECKPOINT.value)
    return checkpoint_path.name in names and _find_run_directory(checkpoint_path) is not None


def _read_saved_steps(resumed: Checkpoint, path: Path) -> int | None:
    """Return the step count of the checkpoint at `path`, if it is of the same run as `resumed`."""
    try:
        saved = _load_checkpoint(path)
    except HoverpilotError:
        return None
    return saved.steps if saved.run.get("id") == resumed.run["id"] else None


def _get_twin_defaults(twin: Twin, settings: Settings) -> dict[str, Any]:
    """Return the defaults for training a network on one known aircraft in simulation.

    It needs fewer steps and finer observation scales, and less noise if the aircraft is agile.
    """
    preset = get_presets()[settings.policy.policy_preset]
    is_network = preset.defaults["scenario"] == NETWORK_DEFAULTS["scenario"]
    if settings.plant.backend.capabilities.is_real_time or not is_network:
        return {}
    power_dps2 = (twin.airframe.elevator_power_dps2 + twin.airframe.rudder_power_dps2) / 2
    std_scale = (Airframe().elevator_power_dps2 / power_dps2) ** 0.5
    initial_std = min(max(std_scale, MIN_TWIN_STD_SCALE), 1) * preset.defaults["initial_std"]
    scales = {
        name: TWIN_SCALES[name] for name in settings.task.observations() if name in TWIN_SCALES
    }
    return TWIN_DEFAULTS | {"initial_std": round(initial_std, 2), "scales": scales}


def _get_resumed_settings(resumed: Checkpoint, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flat settings that a run takes from the checkpoint that it resumes."""
    stored = serialize_settings(resumed.settings)
    simulator_name = str(overrides.get("sim", stored["sim"])).strip().lower()
    if simulator_name == stored["sim"]:
        return stored
    # Another simulator has other defaults, and its default steps are added to the completed ones.
    stored = {
        name: value for name, value in stored.items() if name not in _SIMULATOR_DEPENDENT_FIELDS
    }
    if find_backend({"sim": simulator_name}).capabilities.has_configurable_conditions:
        stored |= resumed.spec.condition_overrides
    default_timesteps = Settings.parse(stored | {"sim": simulator_name}).ppo.timesteps
    return stored | {"timesteps": resumed.steps + default_timesteps}


def _check_resumable(settings: Settings, resumed: Checkpoint, overrides: Container[str]) -> None:
    """Raise if `overrides` change a fixed setting, or if the run has no work left."""
    values = settings.to_flat_dict()
    stored_values = resumed.settings.to_flat_dict()
    fixed_names = _FIELDS_FIXED_ON_RESUME.union(
        *(plugin.fixed_on_resume for plugin in load_plugins().values())
    )
    for name in sorted(fixed_names):
        if name in overrides and values[name] != stored_values[name]:
            raise HoverpilotError(
                f"A resumed run keeps its {name} ({stored_values[name]}); remove that setting, or "
                "use --init-from."
            )
    is_unfinished = resumed.run["record"]["finished"] < resumed.steps
    lacks_final_evaluation = is_unfinished and stored_values["timesteps"] == settings.ppo.timesteps
    if settings.ppo.timesteps <= resumed.steps and not lacks_final_evaluation:
        raise HoverpilotError(
            f"This run has already completed {resumed.steps:,} steps; give a larger --timesteps."
        )
