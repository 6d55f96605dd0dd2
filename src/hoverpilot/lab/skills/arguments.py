"""The arguments of `skills train`, `show`, `match` and `steer`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.skills.options import TRAINING_DEFAULTS
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.learn.settings import ConfigOption, Settings, merge_config_file
from hoverpilot.learn.setup import plan_training
from hoverpilot.sim.conditions import ScenarioName
from hoverpilot.sim.options import SimOptions
from hoverpilot.support.options import FlagGroups, JsonOption, Options, OutputFile, Positional, Seed
from hoverpilot.support.run_directory import resolve_checkpoint_path

DEFAULT_SKILL_COUNT = 8
_SHARED_TRAIN_FLAGS = (
    "skill_features",
    "skill_blur",
    "control_mode",
    "scenario",
    "airframe",
    "seed",
    "timesteps",
    "aircraft",
    "entropy_weight",
    "save_path",
    "force",
    "tensorboard_log_dir",
    "init_from",
    "resume_from",
    "config",
)


class _DiscoveryFlags(Options):
    """The flags whose help text in `skills train` differs from that in `train`."""

    skills: int = DEFAULT_SKILL_COUNT
    """The number of skills to discover, from 2 to 32."""
    default_rewards: bool = True
    """Also reward survival and smooth flight. Without these terms, crashing can be a skill."""


class SkillsTrainArguments:
    """A subset of the flags of `train`, with `TRAINING_DEFAULTS`. --config accepts the rest."""

    @staticmethod
    def get_flag_groups() -> FlagGroups:
        """Return the command's flags, with the skill discovery defaults in their help."""
        train_fields = Settings.get_fields() | ConfigOption.model_fields
        fields = {name: train_fields[name] for name in _SHARED_TRAIN_FLAGS}
        for name in fields.keys() & TRAINING_DEFAULTS.keys():
            description = (fields[name].description or "").partition(" (default")[0].rstrip(".")
            fields[name] = Field(TRAINING_DEFAULTS[name], description=f"{description}.")
            fields[name].annotation = train_fields[name].annotation
        return {"options": _DiscoveryFlags.model_fields | fields}

    @staticmethod
    def parse(flags: Mapping[str, Any]) -> TrainingPlan:
        """Validate `flags` and the --config file, and return the setup of the training run."""
        overrides, config_path = merge_config_file(flags)
        defaults = {} if overrides.get("resume_from") else {"skills": DEFAULT_SKILL_COUNT}
        setup = plan_training(defaults | overrides, config_path, flags)
        if not setup.settings.plugin_options["skills"].skills:
            raise HoverpilotError("This run has no skills; use `train`, or --skills 2 or more.")
        return setup


class SkillCheckpointOptions(JsonOption):
    """The options of every command that reads a skill checkpoint."""

    checkpoint: Path
    """A checkpoint from `skills train`, or its run directory."""

    def get_default_output_path(self, suffix: str) -> Path:
        """Return the path `<checkpoint stem>-<suffix>` in the checkpoint's directory."""
        checkpoint_path = resolve_checkpoint_path(self.checkpoint)
        return checkpoint_path.with_name(f"{checkpoint_path.stem}-{suffix}")


class SkillSimulationOptions(SimOptions, SkillCheckpointOptions):
    """The options of the commands that fly a skill checkpoint in the built-in simulator."""

    scenario: ScenarioName | None = None
    """The airframes, wind and initial states (default: as in training)."""
    aircraft: Annotated[int, Field(ge=1, le=2560)] = 256
    """The number of aircraft simulated in parallel."""
    seed: Seed = 0
    """The random seed for sampling aircraft; evaluation never reuses those of training."""
    force: bool = False
    """Overwrite the output if it exists."""


class SkillsShowArguments(SkillSimulationOptions):
    """The arguments of `skills show`."""

    output: Path | None = None
    """The gallery, a .png, .svg or .pdf file (default: a PNG beside the checkpoint, overwritten
    each time)."""


class SkillsMatchArguments(SkillCheckpointOptions):
    """The arguments of `skills match`."""

    log: Annotated[Path, Positional]
    """A flight log, or a run directory."""


class SkillsSteerArguments(SkillSimulationOptions):
    """The arguments of `skills steer`."""

    timesteps: Annotated[int, Field(ge=1, le=10**10)] = 16_000_000
    """Training steps, summed over all aircraft. A skill is selected every 25 steps."""
    output: OutputFile | None = None
    """The steering policy file (default: a JSON file beside the checkpoint)."""
