"""The hooks through which skill discovery extends `train`, `evaluate` and `play`.

Command-line help imports this module, so the hooks import torch and Numba lazily.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hoverpilot.backends.registry import get_backend
from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.skills.options import (
    DEFAULT_REWARD_TERMS,
    TRAINING_DEFAULTS,
    SkillPlayOptions,
    SkillTrainingOptions,
)
from hoverpilot.lab.skills.spec import get_skill_count
from hoverpilot.learn.plugins import Plugin
from hoverpilot.support.files import normalize_keys
from hoverpilot.task.options import TaskOptions

if TYPE_CHECKING:
    from hoverpilot.learn.auxiliary import Auxiliary
    from hoverpilot.learn.checkpoint import Checkpoint
    from hoverpilot.learn.plan import TrainingPlan
    from hoverpilot.learn.policies.policy import HoverPolicy
    from hoverpilot.learn.settings import Settings
    from hoverpilot.pilot.options import EpisodeOptions
    from hoverpilot.pilot.policies import Policy, PolicySpec


class SkillsPlugin(Plugin):
    """Trains skills when `skills` is set, and lets other commands use a skill checkpoint."""

    options = SkillTrainingOptions
    play_options = SkillPlayOptions
    fixed_on_resume = ("skills", "skill_features")

    def amend_settings(self, values: dict[str, Any]) -> dict[str, Any]:
        """Apply the skill discovery defaults to the unvalidated settings, if `skills` is set."""
        if str(values.get("skills", 0)).strip() == "0":
            return values
        values = TRAINING_DEFAULTS | values
        preset_name = str(values["policy_preset"]).strip().lower()
        if get_backend(values["sim"]).capabilities.is_real_time or preset_name != "mlp":
            raise HoverpilotError(
                "Skill discovery runs only with --sim builtin and --policy-preset mlp; to train "
                "one skill in a real-time simulator, use `train --init-from`."
            )
        if isinstance(values.get("reward"), dict):
            values["reward"] = _add_default_expressions(normalize_keys(values["reward"], "reward"))
        return values

    def amend_plan(self, setup: TrainingPlan) -> TrainingPlan:
        """Add the observations that skills need, or initialize a task policy from one skill."""
        options = setup.settings.plugin_options["skills"]
        parent = setup.parent
        parent_has_skills = parent is not None and get_skill_count(parent.spec) > 0
        starts_from_skill = parent_has_skills and not options.skills
        if options.init_skill is not None and not setup.resumed and not starts_from_skill:
            raise HoverpilotError(
                "--init-skill is for `train --init-from` with a skill checkpoint; remove it."
            )
        if options.skills:
            # The actor must observe every feature that the discriminator receives.
            settings = _add_missing_observations(setup.settings, options.get_feature_scales())
            return replace(setup, settings=settings)
        if parent is not None and starts_from_skill:
            return _initialize_from_skill(setup, parent, options.init_skill)
        return setup

    def amend_spec(self, spec: PolicySpec, settings: Settings) -> PolicySpec:
        """Select `SkillEnvironment`, and replace the hover reward with `DEFAULT_REWARD_TERMS`."""
        options = settings.plugin_options["skills"]
        if not options.skills:
            return spec
        default_terms = {}
        if spec.task.default_rewards:
            default_terms = {name: term._asdict() for name, term in DEFAULT_REWARD_TERMS.items()}
        task_values = spec.task.model_dump()
        task_values["default_rewards"] = False
        task_values["reward"] = default_terms | task_values["reward"]
        feature_names = list(options.get_feature_scales())  # unique, as in the discriminator
        environment_settings = {"skills": options.skills, "features": feature_names}
        return spec.model_copy(
            update={
                "environment": "skills",
                "environment_settings": environment_settings,
                "task": TaskOptions.parse(task_values),
            }
        )

    def create_auxiliary(self, policy: HoverPolicy, settings: Settings) -> Auxiliary | None:
        """Create the discriminator if `policy` is skill-conditioned."""
        from hoverpilot.lab.skills.discriminator import Discriminator

        return Discriminator(settings) if get_skill_count(policy.spec) else None

    def check_evaluable(self, spec: PolicySpec, path: Path) -> None:
        """Reject a skill checkpoint, because hover metrics do not apply to it."""
        if get_skill_count(spec):
            raise HoverpilotError(
                f"{path} contains skills, not a hover policy; evaluate it with `skills show`."
            )

    def prepare_playback(
        self,
        policy: Policy,
        path: Path,
        skill_options: SkillPlayOptions,
        options: EpisodeOptions,
    ) -> tuple[Policy, EpisodeOptions]:
        """Apply --skill, --sequence or --steering to the policy loaded from `path`."""
        from hoverpilot.lab.skills.playback import configure_playback

        return configure_playback(policy, path, skill_options, options)


def _add_default_expressions(reward_terms: dict[str, Any]) -> dict[str, Any]:
    """Complete each entry that names one of `DEFAULT_REWARD_TERMS` but has no expression."""
    completed_terms = dict(reward_terms)
    for name in reward_terms.keys() & DEFAULT_REWARD_TERMS.keys():
        entry = reward_terms[name]
        term = entry if isinstance(entry, dict) else {"weight": entry}
        if term.get("expression") is None:
            completed_terms[name] = term | {"expression": DEFAULT_REWARD_TERMS[name].expression}
    return completed_terms


def _add_missing_observations(settings: Settings, scales: dict[str, float]) -> Settings:
    """Return `settings` with each feature of `scales` observed. Existing scales are retained."""
    observations = settings.task.observations()
    missing_scales = {name: scale for name, scale in scales.items() if name not in observations}
    return settings.replace(scales=settings.task.scales | missing_scales)


def _initialize_from_skill(
    setup: TrainingPlan, parent: Checkpoint, skill_index: int | None
) -> TrainingPlan:
    """Return `setup` with one skill of `parent` as its initial policy.

    If `skill_index` is None, select the skill with the highest return on the task of `setup`.
    """
    from hoverpilot.lab.skills.transfer import fold_skill_into_bias, select_best_skill

    if skill_index is None:
        skill_index = select_best_skill(
            parent.policy(), setup.settings.task, setup.build_scenario()
        )
    settings = _add_missing_observations(setup.settings, parent.spec.task.scales)
    settings = settings.replace(init_skill=skill_index)  # recorded in the run's config.toml
    return replace(setup, settings=settings, parent=fold_skill_into_bias(parent, skill_index))
