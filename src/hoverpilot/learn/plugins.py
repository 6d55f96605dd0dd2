"""The hooks through which a package of `lab` extends training and playback."""

from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from hoverpilot.support.options import Options
from hoverpilot.support.plugins import get_plugin_entries

if TYPE_CHECKING:
    from hoverpilot.learn.auxiliary import Auxiliary
    from hoverpilot.learn.plan import TrainingPlan
    from hoverpilot.learn.policies.policy import HoverPolicy
    from hoverpilot.learn.presets import Preset
    from hoverpilot.learn.settings import Settings
    from hoverpilot.pilot.options import EpisodeOptions
    from hoverpilot.pilot.policies import Policy, PolicySpec


class Plugin:
    """Every hook does nothing by default. `--help` imports each plugin, so keep imports light."""

    options: type[Options] = Options
    """The plugin's settings, which become flags and keys of `train`."""
    play_options: type[Options] = Options
    """The plugin's flags of `play`."""
    fixed_on_resume: tuple[str, ...] = ()
    """The names of the settings that a resumed run cannot change."""
    presets: dict[str, Preset] = {}
    """Additional values of `policy_preset`."""

    def amend_settings(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return the flat settings to validate in place of `values`."""
        return values

    def amend_plan(self, plan: TrainingPlan, /) -> TrainingPlan:
        """Validate or modify the plan of a run before it starts."""
        return plan

    def amend_spec(self, spec: PolicySpec, settings: Settings) -> PolicySpec:
        """Modify the task or the environment of the run's policy."""
        return spec

    def create_auxiliary(self, policy: HoverPolicy, settings: Settings) -> Auxiliary | None:
        """Return the plugin's trainable component, if the run needs one."""
        return None

    def check_evaluable(self, spec: PolicySpec, path: Path) -> None:
        """Raise if the metrics of `evaluate` are meaningless for the policy at `path`."""

    def prepare_playback(
        self, policy: Policy, path: Path, plugin_options: Any, options: EpisodeOptions, /
    ) -> tuple[Policy, EpisodeOptions]:
        """Return the policy and options for `play`, given the parsed `play_options`."""
        return policy, options


@cache
def load_plugins() -> dict[str, Plugin]:
    """Import and instantiate the registered plugins, by name."""
    entries = get_plugin_entries("TOOLS")
    return {name: resolve_name(class_path)() for name, class_path in entries.items()}
