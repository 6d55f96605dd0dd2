"""The task environment with a one-hot skill appended to the observation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoverpilot.envs.core import HoverCore, SeedLike
from hoverpilot.envs.protocol import ArrayGroups, TaskEnvironment
from hoverpilot.flight.state import Mask
from hoverpilot.task.options import TaskOptions

HANDOVER_PROBABILITY = 0.5
"""The probability that an aircraft at its time limit starts the next skill from its current state,
without a reset. Such episodes train the transitions between skills."""

type SkillSelection = int | NDArray[np.intp]
"""One skill index for all aircraft, or an array of shape (aircraft_count,)."""


def _create_skill_rng(seed: SeedLike) -> np.random.Generator:
    """Return a stream independent of the plant's, so that skills are uncorrelated with aircraft."""
    return np.random.default_rng(seed).spawn(1)[0]


class SkillEnvironment(TaskEnvironment):
    """Samples a skill uniformly for each episode, until `set_skill` is called.

    The one-hot skill is the observation group `skill`, and the last columns of the group `policy`.
    Checkpoints store the two keyword arguments: `skills` is the number of skills, and
    `info_feature_names`
    names the discriminator's inputs, which `info` returns.
    """

    def __init__(
        self,
        core: HoverCore,
        privileged: Sequence[str] = (),
        seed: int | None = None,
        *,
        skills: int,
        features: Sequence[str] = (),
    ) -> None:
        super().__init__(core, privileged)
        self.info_feature_names = features
        self._skill_count = skills
        self._one_hot_encodings = np.eye(skills, dtype=np.float32)
        self._one_hot_skills = self._one_hot_encodings[np.zeros(self.aircraft_count, int)]
        self._samples_skill_on_reset = True
        self._rng = _create_skill_rng(seed)

    @classmethod
    def get_observation_scales(cls, task: TaskOptions, **settings: Any) -> dict[str, float]:
        """Return the name and scale of the task's observations, followed by one per skill."""
        skill_scales = {f"skill_{index}": 1.0 for index in range(settings["skills"])}
        return task.observations() | skill_scales

    def observe(self) -> ArrayGroups:
        """Return the task's observation groups, extended with the one-hot skill."""
        policy_observation = np.concatenate([self.core.observation, self._one_hot_skills], 1)
        return super().observe() | {"policy": policy_observation, "skill": self._one_hot_skills}

    def seed(self, seed: SeedLike) -> None:
        """Reseed the plant and the skill sampler."""
        super().seed(seed)
        self._rng = _create_skill_rng(seed)

    def set_skill(self, selection: SkillSelection) -> None:
        """Activate the selected skills immediately, and stop sampling skills on reset."""
        self._samples_skill_on_reset = False
        self._one_hot_skills[:] = self._one_hot_encodings[selection]

    def reset(self, mask: Mask | None = None) -> Mask:
        """Start a new episode for the aircraft in `mask`, or for all if it is None.

        Return the mask of aircraft whose state was reset, which excludes handovers.
        """
        if not self._samples_skill_on_reset:
            return self.core.reset(mask)
        episode_starts = np.ones(self.aircraft_count, bool) if mask is None else mask
        skill_indices = self._rng.integers(self._skill_count, size=episode_starts.sum())
        self._one_hot_skills[episode_starts] = self._one_hot_encodings[skill_indices]
        if mask is None:
            return self.core.reset(None)
        handover_candidates = mask & (self._rng.random(self.aircraft_count) < HANDOVER_PROBABILITY)
        handover_mask = self.core.continue_after_time_limit(handover_candidates)
        return self.core.reset(mask & ~handover_mask)

    def get_snapshot(self) -> dict[str, Any]:
        """Return the state for an exact resume, including the active skills and their sampler."""
        skill_state = {"codes": self._one_hot_skills, "rng": self._rng.bit_generator.state}
        return super().get_snapshot() | skill_state

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        """Restore the state that `get_snapshot` returned."""
        super().restore_snapshot(snapshot)
        self._one_hot_skills[:] = snapshot["codes"]
        self._rng.bit_generator.state = snapshot["rng"]
