"""The `train`, `init-config` and `export` commands."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hoverpilot.backends.registry import BackendName
from hoverpilot.learn.config_format import format_config_template
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.learn.settings import ConfigOption, Settings, merge_config_file
from hoverpilot.learn.setup import plan_training
from hoverpilot.learn.training_options import PresetName
from hoverpilot.support.files import check_output_path, write_text
from hoverpilot.support.options import FlagGroups, Options, OutputFile
from hoverpilot.task.modes import ControlModeName

_COMMON_FIELD_NAMES = (
    "sim",
    "control_mode",
    "policy_preset",
    "timesteps",
    "airframe",
    "scenario",
    "save_path",
    "force",
    "init_from",
    "resume_from",
    "config",
    "host",
    "port",
    "seed",
)
"""The flags in the first section of `train --help`."""
_GROUP_TITLES = {
    "task": "the task",
    "plant": "the simulator and the link",
    "policy": "the policy",
    "ppo": "PPO",
    "imitation": "imitation, instead of PPO",
    "run": "the run",
}


class TrainArguments:
    """The options of `train`: every setting, and `--config`."""

    @staticmethod
    def get_flag_groups() -> FlagGroups:
        all_fields = Settings.get_fields() | ConfigOption.model_fields
        groups = {"everyday": {name: all_fields[name] for name in _COMMON_FIELD_NAMES}}
        for group_name, option_class in Settings.get_option_groups().items():
            title = _GROUP_TITLES.get(group_name, f"lab: {group_name}")
            groups[title] = {
                name: field
                for name, field in option_class.model_fields.items()
                if name not in _COMMON_FIELD_NAMES
            }
        return groups

    @staticmethod
    def parse(flags: Mapping[str, Any]) -> TrainingPlan:
        """Return the plan for `flags`, which override the values in any config file."""
        return plan_training(*merge_config_file(flags), flags)


def run_train(plan: TrainingPlan) -> None:
    """Train a policy, and print its evaluations and output paths."""
    settings = plan.settings
    plant = settings.plant
    is_real_time = plant.backend.capabilities.is_real_time
    simulator = f"{plant.host}:{plant.port}" if is_real_time else "the simulator"
    print(
        f"Training {settings.task.control_mode} ({settings.policy.policy_preset}) on {simulator}, "
        f"to {settings.ppo.timesteps:,} steps.",
        flush=True,
    )
    from hoverpilot.learn.trainer import run_training
    from hoverpilot.view.tables import format_metrics_table

    result = run_training(plan)
    evaluations = {"untrained": result.untrained, "trained": result.trained}
    if metrics_by_column := {title: metrics for title, metrics in evaluations.items() if metrics}:
        if not is_real_time:
            print(f"On 256 aircraft of the training scenario, {plant.scenario or 'mix'}:")
        print(format_metrics_table(metrics_by_column, settings.task))
    print(f"Run directory: {result.folder}\nCheckpoint: {result.checkpoint}")


class InitConfigArguments(Options):
    output: OutputFile = Path("hoverpilot.toml")
    """The file to write."""
    force: bool = False
    """Overwrite --output if it exists."""
    sim: BackendName = "realflight"
    """The simulator whose defaults are shown."""
    control_mode: ControlModeName = "elevator"
    """The mode whose observations and reward terms are shown."""
    policy_preset: PresetName = "none"
    """The policy whose defaults are shown."""


def run_init_config(arguments: InitConfigArguments) -> None:
    """Write a config file that lists every training setting with its default."""
    overrides = arguments.model_dump(exclude={"output", "force"})
    config_text = format_config_template(Settings.parse(overrides), overrides)
    output_path = arguments.output
    check_output_path(output_path, arguments.force)
    write_text(output_path, config_text)
    print(f'Wrote {output_path}. Use it with: hoverpilot-ppo train --config "{output_path}"')


class ExportArguments(Options):
    checkpoint: Path
    """A checkpoint, or a run directory."""
    output: Path
    """The .onnx file to write."""
    force: bool = False
    """Overwrite --output if it exists."""


def run_export(arguments: ExportArguments) -> None:
    """Write a checkpoint's policy as an ONNX model, and print its inputs and outputs."""
    check_output_path(arguments.output, arguments.force, ".onnx")
    from hoverpilot.learn.checkpoint import load_checkpoint
    from hoverpilot.learn.export import export_policy

    policy = load_checkpoint(arguments.checkpoint).policy()
    export_policy(policy, arguments.output)
    observation_count = len(policy.spec.get_observation_scales())
    action_names = ", ".join(policy.spec.get_action_names())
    print(
        f"Wrote {arguments.output}: {observation_count} observations and {policy.memory_size} "
        f"memory values in; {action_names} out."
    )
