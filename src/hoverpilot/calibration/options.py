"""The options of `diagnose` and `calibrate`."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from hoverpilot.errors import HoverpilotError
from hoverpilot.pilot.options import PlantOptions
from hoverpilot.support.options import JsonOption, Seed
from hoverpilot.task.options import ModeOptions

Pulse = Annotated[float, Field(gt=0, le=0.25)]


class DiagnoseArguments(JsonOption, PlantOptions, ModeOptions):
    seed: Seed = 0
    """Seeds the built-in aircraft and the excitation signal."""
    pulse: Pulse = 0.2
    """The pulse amplitude, up to 0.25; reduced as far as 0.1 for highly effective controls."""

    @model_validator(mode="after")
    def _reject_upset_scenario(self) -> Self:
        if self.scenario == "upset":
            raise HoverpilotError("A test flight starts in a steady hover; drop --scenario upset.")
        return self


class CalibrateArguments(DiagnoseArguments):
    pulse: Annotated[float, Field(gt=0, le=0.35)] = 0.35
    """The maximum excitation amplitude once the channels are identified; up to 0.35."""
    output: Path = Path("airframe.toml")
    """The airframe file to write."""
    force: bool = False
    """Overwrite --output if it exists."""
    duration_s: Annotated[float, Field(ge=20, le=60)] = 60.0
    """Seconds of flight, including the identification of the channels."""
    from_log: Path | None = None
    """Fit this flight.csv, or this run directory's, instead of flying."""
