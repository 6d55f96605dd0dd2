"""The settings that select imitation learning instead of PPO, and the defaults that they imply."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.support.options import Options

AUTOPILOT_NAME = "autopilot"
"""The value of `teacher` that selects the classical autopilot."""
DISTILLATION_DEFAULTS: dict[str, Any] = {
    "scenario": "mix",  # in `wide` the regression yields low gains, and drifts further in gusts
    "timesteps": 1_500_000,
    "epochs": 1,
    "batch_size": 1024,
    "learning_rate": 0.01,
    "initial_std": 0.1,
}
"""Over the preset's defaults, for a run with `teacher`."""
CLONING_DEFAULTS = DISTILLATION_DEFAULTS | {
    "scenario": "varied",
    "timesteps": 1_000_000,
    "initial_std": 0.05,
}
"""Over the preset's defaults, for a run with `demonstrations`."""
_ACTION_HISTORY_FEATURES = (
    *CHANNELS,
    *(f"{channel}_recent" for channel in CHANNELS),
    *("integral_long_ms", "integral_lat_ms", "integral_roll_degs", "integral_altitude_ms"),
)
NETWORK_CLONING_DEFAULTS = CLONING_DEFAULTS | {
    "timesteps": 100_000,
    "observe": dict.fromkeys(_ACTION_HISTORY_FEATURES, False),
    "symmetry": False,
}
"""For a network. It overfits a log in a longer run. If it observed its previous controls or the
error integrals, it would predict the logged controls from those instead of learning feedback."""
_GAIN_PRESETS = ("none", "elevator-pd")


class ImitationOptions(Options):
    """What the policy imitates. With neither setting, it is trained by PPO."""

    teacher: Path | None = None
    """Imitate this policy, by DAgger: `autopilot`, `universal`, a checkpoint or a run directory."""
    demonstrations: Annotated[tuple[Path, ...], Field(max_length=1000)] = ()
    """Imitate these flight logs or run directories. Of a `coach` log, only the student's flying."""

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if self.teacher and self.demonstrations:
            raise HoverpilotError("Give --teacher or --demonstrations, not both.")
        return self


def get_imitation_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults that the flat, unvalidated `values` imply; none for a run of PPO."""
    if values.get("teacher"):
        return DISTILLATION_DEFAULTS
    if not values.get("demonstrations"):
        return {}
    preset_name = str(values.get("policy_preset", "none")).strip().lower()
    return CLONING_DEFAULTS if preset_name in _GAIN_PRESETS else NETWORK_CLONING_DEFAULTS
