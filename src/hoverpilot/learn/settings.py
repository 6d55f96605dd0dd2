"""The settings of a run: parsed from flat flags, TOML keys or keywords into option groups."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic.fields import FieldInfo

from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.imitation_options import ImitationOptions, get_imitation_defaults
from hoverpilot.learn.plugins import load_plugins
from hoverpilot.learn.presets import get_presets
from hoverpilot.learn.setting_defaults import (
    get_dependent_defaults,
    remove_empty_tables,
    supports_symmetry,
)
from hoverpilot.learn.training_options import PolicyOptions, PpoOptions, RunOptions
from hoverpilot.pilot.options import NEEDS_SIMULATOR_MESSAGE, PlantOptions
from hoverpilot.rflink.options import AddressOptions
from hoverpilot.support.files import read_toml
from hoverpilot.support.options import Options, accepts_type, parse_option_groups
from hoverpilot.task.options import TaskOptions

MAX_ROLLOUT_SIZE = 4_194_304
"""The limit of `aircraft` times `rollout_steps`."""
MAX_STACKED_FRAMES = 5 * MAX_ROLLOUT_SIZE
CONFIG_FORMAT = 1
SINGLE_RUN_FIELDS = {"save_path", "force", "tensorboard_log_dir", "resume_from"}
"""The settings that cannot be reused for another run."""


@dataclass(frozen=True)
class Settings:
    """The validated settings of a run, by option group."""

    task: TaskOptions
    plant: PlantOptions
    policy: PolicyOptions
    ppo: PpoOptions
    imitation: ImitationOptions
    run: RunOptions
    plugin_options: dict[str, Any]
    """The options of each plugin, by its name."""

    @staticmethod
    def get_option_groups() -> dict[str, type[Options]]:
        """Return the class of each option group, including those of plugins."""
        groups: dict[str, type[Options]] = {
            "task": TaskOptions,
            "plant": PlantOptions,
            "policy": PolicyOptions,
            "ppo": PpoOptions,
            "imitation": ImitationOptions,
            "run": RunOptions,
        }
        return groups | {name: plugin.options for name, plugin in load_plugins().items()}

    @classmethod
    def get_fields(cls) -> dict[str, FieldInfo]:
        """Return the fields of all option groups, by flat name."""
        return {
            name: field
            for group in cls.get_option_groups().values()
            for name, field in group.model_fields.items()
        }

    @classmethod
    def parse(
        cls, values: Mapping[str, Any], source: object = None, flags: Container[str] = ()
    ) -> Self:
        """Validate flat `values` over their defaults. See `Options.parse` for the other two."""
        values = dict(values)
        for plugin in load_plugins().values():
            values = plugin.amend_settings(values)
        if not supports_symmetry(values):
            if "symmetry" in flags and values["symmetry"]:
                raise HoverpilotError(
                    "--symmetry applies only to a network on the stock task; remove it."
                )
            values["symmetry"] = False
        values = remove_empty_tables(values)
        defaults = get_dependent_defaults(values) | get_imitation_defaults(values)
        groups = parse_option_groups(cls.get_option_groups(), defaults | values, source, flags)
        plugin_options = {name: groups.pop(name) for name in load_plugins()}
        settings = cls(**groups, plugin_options=plugin_options)
        settings._check_consistency()
        return settings

    def to_flat_dict(self, **dump_options: Any) -> dict[str, Any]:
        """Return every value by flat name. `dump_options` are those of pydantic's `model_dump`."""
        groups = [self.task, self.plant, self.policy, self.ppo, self.imitation, self.run]
        values: dict[str, Any] = {}
        for group in (*groups, *self.plugin_options.values()):
            values |= group.model_dump(**dump_options)
        return values

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with the flat settings in `changes` replaced."""
        return self.parse(self.to_flat_dict() | changes)

    def _check_consistency(self) -> None:
        """Raise if settings of different fields or groups conflict."""
        backend = self.plant.backend
        preset_name = self.policy.policy_preset
        needs_privileged_state = get_presets()[preset_name].needs_simulator
        if needs_privileged_state and not backend.capabilities.has_privileged_state:
            raise HoverpilotError(NEEDS_SIMULATOR_MESSAGE)
        is_imitation = self.imitation.teacher or self.imitation.demonstrations
        if is_imitation and backend.capabilities.is_real_time:
            raise HoverpilotError(
                "--teacher and --demonstrations train in the built-in simulator; add --sim builtin."
            )
        if self.ppo.aircraft > backend.capabilities.max_aircraft_count:
            raise HoverpilotError(
                f"{backend.display_name} flies one aircraft; remove --aircraft or add "
                "--sim builtin."
            )

        rollout_size = self.ppo.aircraft * self.ppo.rollout_steps
        if rollout_size > MAX_ROLLOUT_SIZE:
            raise HoverpilotError(
                f"--aircraft times --rollout-steps is {rollout_size:,}; reduce it to "
                f"{MAX_ROLLOUT_SIZE:,} or less."
            )
        if rollout_size * self.policy.frames > MAX_STACKED_FRAMES:
            raise HoverpilotError(
                f"A rollout would hold over {MAX_STACKED_FRAMES:,} frames; lower --history-s, "
                "--aircraft or --rollout-steps."
            )

        gains = [gain for axis in self.task.mode.axes for gain in axis.gains]
        if preset_name == "elevator-pd" and not all(gain.prior for gain in gains):
            raise HoverpilotError(
                "elevator-pd controls only the elevator; use --control-mode elevator."
            )
        missing_names = {gain.feature for gain in gains} - self.task.observations().keys()
        if preset_name in ("none", "elevator-pd") and missing_names:
            raise HoverpilotError(
                f"The gains need the observation {min(missing_names)}; keep it, or add "
                "--policy-preset mlp."
            )


class ConfigOption(Options):
    """The flag that names a config file."""

    config: Path | None = None
    """A TOML file of these settings, as from `init-config`. Flags override it."""


def read_config(path: Path) -> dict[str, Any]:
    """Return the flat, unvalidated settings in the TOML file at `path`."""
    config = read_toml(path, CONFIG_FORMAT)
    setting_names = Settings.get_fields().keys() - {"goal"}  # also a name for a term or a stage
    for table_name, table in config.items():
        if isinstance(table, dict) and (misplaced_names := setting_names & table.keys()):
            raise HoverpilotError(
                f"{path}: {min(misplaced_names)} is under [{table_name}]; move it above the first "
                "table."
            )
    return config


def merge_config_file(flags: Mapping[str, Any]) -> tuple[dict[str, Any], Path | None]:
    """Return `flags` merged over the file that --config names, and the path of that file."""
    config_path = ConfigOption.parse_known_fields(flags).config
    config = read_config(config_path) if config_path else {}
    overrides = {name: value for name, value in flags.items() if name != "config"}
    return config | overrides, config_path


def serialize_settings(settings: Settings) -> dict[str, Any]:
    """Return the flat settings for a checkpoint, without those of one computer or one command."""
    path_names = {
        name
        for name, field in Settings.get_fields().items()
        if accepts_type(Path, field.annotation)
    }
    excluded_names = {
        *path_names,
        *AddressOptions.model_fields,
        "demonstrations",
        "force",
        "device",
    }
    return settings.to_flat_dict(mode="json", exclude=excluded_names)
