"""Playing a skill checkpoint with --skill, --sequence or --steering.

This module imports torch only for --steering, so that ONNX exports play without it.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hoverpilot.envs.core import HoverCore
from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.skills.control_loop import (
    SkillSelector,
    create_skill_loop,
    make_sequence_selector,
)
from hoverpilot.lab.skills.options import SkillPlayOptions
from hoverpilot.lab.skills.spec import get_skill_count, validate_skill_index
from hoverpilot.lab.skills.waypoints import POSITION_ROWS
from hoverpilot.pilot.control_loop import ControlLoop
from hoverpilot.pilot.episodes import Flights
from hoverpilot.pilot.options import EpisodeOptions
from hoverpilot.pilot.policies import Policy, is_onnx

WAYPOINT_EPISODE_S = 20.0


class _SkillPlaybackPolicy(Policy):
    """A skill-conditioned policy bound to a selector. `waypoint_m` is empty unless steering."""

    def __init__(
        self, policy: Policy, select_skill: SkillSelector, waypoint_m: Sequence[float]
    ) -> None:
        super().__init__(policy.spec)
        self.limit_threads = policy.limit_threads  # type: ignore[method-assign]
        self._policy = policy
        self._select_skill = select_skill
        self._waypoint_m = waypoint_m

    def pilot(self, core: HoverCore) -> ControlLoop:
        """Create a control loop that flies the selected skills on `core`."""
        return create_skill_loop(self._policy, core, self._select_skill)

    def describe_episode(self, episode: Flights) -> str | None:
        """Describe the final distance from the waypoint, or return None without a waypoint."""
        if not self._waypoint_m:
            return None
        distance_m = math.dist(episode.table[POSITION_ROWS, -1, 0], self._waypoint_m)
        return f"ended {distance_m:.2f} m from the waypoint (for precision, use `fly --routine`)"


def configure_playback(
    policy: Policy,
    checkpoint_path: Path,
    skill_options: SkillPlayOptions,
    fly_options: EpisodeOptions,
) -> tuple[Policy, EpisodeOptions]:
    """Return the policy and options that `play` should use, given `skill_options`.

    A policy without skills is returned unchanged. Raise `HoverpilotError` if the policy has skills
    and none is selected, or if a selected skill does not exist.
    """
    skill_count = get_skill_count(policy.spec)
    sequence = skill_options.sequence
    if skill_options.skill is not None:
        sequence = ((skill_options.skill, fly_options.episode_s),)
    if not sequence and not skill_options.steering:
        if skill_count:
            raise HoverpilotError(
                f"This checkpoint contains {skill_count} skills; add --skill, from 0 to "
                f"{skill_count - 1}. `skills show` describes them."
            )
        return policy, fly_options
    max_skill_index = max((skill_index for skill_index, _ in sequence), default=0)
    validate_skill_index(max_skill_index, skill_count)

    waypoint_m = skill_options.waypoint_m
    if skill_options.steering:
        select_skill = _load_steering_selector(skill_options.steering, checkpoint_path, waypoint_m)
        default_episode_s = WAYPOINT_EPISODE_S
    else:
        select_skill = make_sequence_selector(sequence)
        default_episode_s = skill_options.sequence_duration_s
    if default_episode_s:  # --sequence and --steering default to a single episode
        defaults = {"episodes": 1, "episode_s": default_episode_s}
        fly_options = fly_options.model_copy(update=defaults | fly_options.get_explicit_values())
    return _SkillPlaybackPolicy(policy, select_skill, waypoint_m), fly_options


def _load_steering_selector(
    steering_path: Path, checkpoint_path: Path, waypoint_m: Sequence[float]
) -> SkillSelector:
    """Load a steering policy, and return a selector that steers one aircraft to `waypoint_m`."""
    if is_onnx(checkpoint_path):
        raise HoverpilotError("--steering requires the checkpoint it was trained on, not ONNX.")
    from hoverpilot.lab.skills.steering_policy import load_steering_policy

    steering_policy = load_steering_policy(steering_path, checkpoint_path)
    return steering_policy.make_selector(np.array(waypoint_m, np.float32)[:, None])
