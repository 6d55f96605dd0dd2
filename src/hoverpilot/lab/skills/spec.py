"""The skill count of a policy specification. Command-line help imports this module."""

from typing import TYPE_CHECKING

from hoverpilot.errors import HoverpilotError

if TYPE_CHECKING:
    from hoverpilot.pilot.policies import PolicySpec


def get_skill_count(spec: PolicySpec) -> int:
    """Return the number of skills of the policy, or 0 if it is not skill-conditioned."""
    if spec.environment != "skills":
        return 0
    return int(spec.environment_settings["skills"])


def validate_skill_index(skill_index: int, skill_count: int) -> None:
    """Raise `HoverpilotError` unless `skill_index` is less than `skill_count`."""
    if skill_count == 0:
        raise HoverpilotError("This checkpoint contains no skills; use one from `skills train`.")
    if skill_index >= skill_count:
        raise HoverpilotError(
            f"There is no skill {skill_index}; use an index from 0 to {skill_count - 1}."
        )
