"""Flying a skill-conditioned policy, with a callback that selects the active skill."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate

from hoverpilot.envs.core import HoverCore
from hoverpilot.flight.state import STEP_S, Floats, Mask
from hoverpilot.lab.skills.environment import SkillSelection
from hoverpilot.pilot.control_loop import Callback, ControlLoop
from hoverpilot.pilot.policies import Policy
from hoverpilot.task.rows import Memory

type SkillSelector = Callable[[int, Floats], SkillSelection | None]
"""Maps the episode's step index and the feature table, of shape (rows, aircraft_count), to the
skills to activate. None leaves the active skills unchanged."""


class _SkillSelectionCallback(Callback):
    """Calls `select_skill` before each step, with the number of steps since the last reset."""

    def __init__(self, select_skill: SkillSelector) -> None:
        self._select_skill = select_skill
        self._step_index = 0

    def after_reset(self, loop: ControlLoop, reset_mask: Mask) -> None:
        self._step_index = 0

    def before_step(self, loop: ControlLoop) -> None:
        selection = self._select_skill(self._step_index, loop.core.features.table)
        if selection is not None:
            loop.env.set_skill(selection)
        self._step_index += 1


def create_skill_loop(
    policy: Policy, core: HoverCore, select_skill: SkillSelector | None = None
) -> ControlLoop:
    """Create a control loop that flies skill 0 of `policy` on `core`, until another is selected.

    All aircraft share the step index of `select_skill`, so a selector that uses it requires
    synchronized episodes.
    """
    loop = ControlLoop(policy, policy.spec.create_environment(core, privileged=False))
    loop.env.set_skill(0)
    if select_skill is not None:
        loop.add_callbacks(_SkillSelectionCallback(select_skill))
    return loop


def make_constant_selector(skill_index: int) -> SkillSelector:
    """Return a selector that activates `skill_index` for the whole episode."""

    def select_skill(step_index: int, feature_table: Floats) -> int | None:
        return skill_index if step_index == 0 else None

    return select_skill


def make_sequence_selector(sequence: Sequence[tuple[int, float]]) -> SkillSelector:
    """Return a selector that activates each (skill index, duration in seconds) entry in order.

    Durations are in the simulation time of aircraft 0. The last skill remains active indefinitely.
    """
    skill_indices = [skill_index for skill_index, _ in sequence]
    switch_times_s = accumulate(duration_s for _, duration_s in sequence[:-1])
    switch_steps = [round(time_s / STEP_S) for time_s in switch_times_s]

    def select_skill(step_index: int, feature_table: Floats) -> int:
        elapsed_steps = round(feature_table[Memory.steps, 0])
        return skill_indices[bisect_right(switch_steps, elapsed_steps)]

    return select_skill
