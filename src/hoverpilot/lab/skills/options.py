"""The options that skill discovery adds to `train` and `play`, and its training defaults."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.support.options import Options

SkillFeature = Literal[
    "roll_rate_dps",
    "roll_error_deg",
    "position_long_m",
    "position_lat_m",
    "forward_m",
    "right_m",
    "radial_m",
    "altitude_error_m",
    "velocity_long_mps",
    "velocity_lat_mps",
    "speed_mps",
    "climb_mps",
    "lean_long_deg",
    "lean_lat_deg",
    "tilt_deg",
]
"""The permitted discriminator inputs, all kinematic. Controls, time and integrals are excluded,
because they could identify a skill without any visible difference in the trajectory."""

FEATURE_SCALE_BY_UNIT = {"m": 1.5, "mps": 1.0, "deg": 15.0, "dps": 16.0}
"""The magnitude that is normalized to 1, by the unit suffix of the feature's name."""

TRAINING_DEFAULTS: dict[str, Any] = {
    "sim": "builtin",
    "control_mode": "all",
    "policy_preset": "mlp",
    "scenario": "mix",
    "timesteps": 10_000_000,
    "symmetry": False,
    "gamma": 0.985,
    "gae_lambda": 0.95,
    "entropy_weight": 0.002,
    "evaluations": 1,  # evaluations rank checkpoints by hover error, which skills do not minimize
}
"""Overrides of the `mlp` preset's defaults, applied when `skills` is nonzero."""


class RewardTerm(NamedTuple):
    """One entry of the `[reward]` table."""

    weight: float
    expression: str


DEFAULT_REWARD_TERMS = {
    "alive": RewardTerm(1.0, "1"),
    "crash": RewardTerm(-25.0, "failed"),
    "wall": RewardTerm(-0.5, "max(radial_m - 3, 0) ** 2"),
    "floor": RewardTerm(-4.0, "max(1.1 - height_m, 0)"),
    "ceiling": RewardTerm(-1.0, "log(max(altitude_error_m - 2, 1))"),
    "drift": RewardTerm(-0.2, "speed_mps + abs(climb_mps)"),
    "heading": RewardTerm(-0.35, "min(abs(roll_error_deg) / 60, 1)"),
    "tipping": RewardTerm(-0.1, "(pitch_rate_dps / 30) ** 2 + (yaw_rate_dps / 30) ** 2"),
    "stick_change": RewardTerm(-0.1, " + ".join(f"{name}_change ** 2" for name in CHANNELS)),
}
"""Survival and smoothness terms, which are added to the discriminator's reward for every skill."""

MAX_WAYPOINT_RADIUS_M = 2.0
"""The maximum horizontal distance of a steering waypoint from the start position."""
WAYPOINT_HEIGHT_RANGE_M = (0.0, 1.5)
"""The minimum and maximum height of a steering waypoint above the start position."""
MAX_SEQUENCE_DURATION_S = 3600.0


class SkillTrainingOptions(Options):
    """The flags and TOML keys that skill discovery adds to `train`."""

    skills: Annotated[int, Field(ge=0, le=32)] = 0
    """Discover this many skills, as `skills train` does, instead of learning to hover."""
    skill_features: Annotated[tuple[SkillFeature, ...], Field(min_length=1, max_length=16)] = (
        "roll_rate_dps",
        "position_long_m",
        "position_lat_m",
        "altitude_error_m",
    )
    """The discriminator's input features, and therefore the features in which skills differ."""
    skill_blur: Annotated[float, Field(ge=0, le=2)] = 0.45
    """Standard deviation of the noise on the discriminator's training inputs; a higher value
    separates the skills further."""
    init_skill: Annotated[int, Field(ge=0)] | None = None
    """The skill of --init-from to start from (default: the one with the highest task return)."""

    def get_feature_scales(self) -> dict[str, float]:
        """Return the normalization scale of each of `skill_features`, in the feature's unit."""
        return {
            name: FEATURE_SCALE_BY_UNIT[name.rpartition("_")[2]] for name in self.skill_features
        }

    @model_validator(mode="after")
    def _validate_skill_count(self) -> Self:
        if self.skills == 1:
            raise HoverpilotError("--skills 1 leaves nothing to discriminate; use 2 or more.")
        return self


def _split_sequence_entry(value: Any) -> Any:
    """Split a `SKILL:SECONDS` string into its two fields; return other values unchanged."""
    if not isinstance(value, str):
        return value
    if value.count(":") != 1:
        raise ValueError("write each entry as SKILL:SECONDS, such as 3:5")
    return value.split(":")


SkillIndex = Annotated[int, Field(ge=0)]
SequenceEntry = Annotated[
    tuple[SkillIndex, Annotated[float, Field(ge=0.1)]], BeforeValidator(_split_sequence_entry)
]
"""A skill index and its duration in seconds."""


class SkillPlayOptions(Options):
    """The flags that skill discovery adds to `play`."""

    skill: SkillIndex | None = None
    """The index of the skill to fly, for a checkpoint from `skills train`."""
    sequence: Annotated[tuple[SequenceEntry, ...], Field(max_length=1000)] = ()
    """Skills to fly once, in order, each as SKILL:SECONDS: --sequence 3:5 0:8."""
    steering: Path | None = None
    """A policy file from `skills steer`, which selects skills to reach --waypoint-m."""
    waypoint_m: tuple[float, ...] = ()
    """The waypoint for --steering: metres forward, right and up. `fly --routine` is more
    precise."""

    @property
    def sequence_duration_s(self) -> float:
        """The total duration of `sequence`; 0 if it is empty."""
        return sum(duration_s for _, duration_s in self.sequence)

    @model_validator(mode="after")
    def _validate_skill_selection(self) -> Self:
        selection_flags = [self.skill is not None, bool(self.sequence), bool(self.steering)]
        if selection_flags.count(True) > 1:
            raise HoverpilotError("Specify only one of --skill, --sequence and --steering.")
        expected_coordinate_count = 3 if self.steering else 0
        if len(self.waypoint_m) != expected_coordinate_count:
            raise HoverpilotError(
                "Specify --steering FILE and --waypoint-m FORWARD RIGHT UP together."
            )
        if self.steering:
            _validate_waypoint(*self.waypoint_m)
        if self.sequence_duration_s > MAX_SEQUENCE_DURATION_S:
            raise HoverpilotError(
                f"--sequence lasts {self.sequence_duration_s:g} s; keep its total within "
                f"{MAX_SEQUENCE_DURATION_S:g} s."
            )
        return self


def _validate_waypoint(forward_m: float, right_m: float, up_m: float) -> None:
    """Raise `HoverpilotError` if the waypoint is outside the steering policy's training range."""
    min_height_m, max_height_m = WAYPOINT_HEIGHT_RANGE_M
    is_within_radius = math.hypot(forward_m, right_m) <= MAX_WAYPOINT_RADIUS_M
    if not (is_within_radius and min_height_m <= up_m <= max_height_m):
        raise HoverpilotError(
            f"--waypoint-m {forward_m:g} {right_m:g} {up_m:g} is outside the steering policy's "
            f"training range; use a waypoint within {MAX_WAYPOINT_RADIUS_M:g} m of the start "
            f"horizontally and {min_height_m:g} to {max_height_m:g} m above it."
        )
