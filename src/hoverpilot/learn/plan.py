"""The validated plan of a run, and the initial policy that it implies."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.extensions import Extensions
from hoverpilot.learn.settings import Settings
from hoverpilot.sim.conditions import Scenario
from hoverpilot.sim.twin import Twin

if TYPE_CHECKING:  # these import torch and Numba; an invalid flag is reported without that delay
    from hoverpilot.learn.checkpoint import Checkpoint
    from hoverpilot.learn.policies.policy import HoverPolicy
    from hoverpilot.pilot.policies import PolicySpec


@dataclass(frozen=True)
class TrainingPlan:
    """Everything that determines a run, before any file is written."""

    settings: Settings
    twin: Twin | None = None
    """The calibrated aircraft to train on, instead of the default one."""
    resumed: Checkpoint | None = None
    """The checkpoint of `resume_from`."""
    parent: Checkpoint | None = None
    """The checkpoint of `init_from`."""
    extensions: Extensions = field(default_factory=Extensions)

    @property
    def changes_plant(self) -> bool:
        """Whether the run is resumed in another simulator than the one it was saved in."""
        return bool(self.resumed and self.resumed.settings.plant.sim != self.settings.plant.sim)

    @property
    def needs_initial_evaluation(self) -> bool:
        """Whether the policy has been neither trained nor evaluated by this run."""
        if not self.resumed:
            return True
        return not self.resumed.steps and not self.resumed.run["record"]["untrained"]

    def build_scenario(self) -> Scenario:
        """Return the conditions of the training aircraft in the built-in simulator."""
        return self.settings.plant.build_scenario("mix", self.twin)

    def build_spec(self) -> PolicySpec:
        """Return the spec of the run's policy."""
        from hoverpilot.learn.spec_builder import build_policy_spec

        source = self.resumed or self.parent
        return build_policy_spec(
            self.settings,
            self.twin,
            source.spec if source else None,
            is_resumed=bool(self.resumed),
            changes_plant=self.changes_plant,
        )

    def build_initial_policy(self) -> HoverPolicy:
        """Return the policy before the first update: untrained, the parent's or the resumed one."""
        from hoverpilot.learn.policies.policy import HoverPolicy

        create_actor = self.extensions.actor
        if self.resumed:
            self.extensions.check_resumable(self.resumed.extension_names)
        policy = HoverPolicy(self.build_spec(), self.settings.ppo.initial_std, create_actor)
        if self.parent:
            if self.parent.custom_actor and create_actor is None:
                raise self.parent.custom_actor.create_missing_class_error()
            policy.transfer_weights_from(self.parent.policy(create_actor))
        if self.resumed:
            stored_observation_names = list(self.resumed.spec.get_observation_scales())
            if list(policy.spec.get_observation_scales()) != stored_observation_names:
                raise HoverpilotError(
                    "These settings change what the policy observes; use --init-from instead."
                )
            initial_log_std = policy.log_std.detach().clone()
            policy.load_weights(self.resumed.weights)
            if self.changes_plant:
                policy.log_std.data.clamp_(max=initial_log_std)
        return policy
