"""The options that select the backend, the aircraft and the duration of a flight."""

import sys
from typing import Annotated, Self

from pydantic import Field, model_validator

from hoverpilot.backends.registry import BackendOptions
from hoverpilot.errors import HoverpilotError
from hoverpilot.rflink.options import LinkOptions
from hoverpilot.sim.options import SimOptions
from hoverpilot.support.options import Seed, format_flag

NEEDS_SIMULATOR_MESSAGE = (
    "An oracle needs values that only the built-in simulator gives; add --sim builtin."
)


class PlantOptions(BackendOptions, SimOptions, LinkOptions):
    # Selects a backend, and rejects the simulator settings that it cannot apply.

    @model_validator(mode="after")
    def _validate_conditions(self) -> Self:
        if self.backend.capabilities.has_configurable_conditions:
            return self
        if self.scenario not in (None, "calm", "upset"):
            raise HoverpilotError(
                f"{self.backend.display_name} cannot be made {self.scenario}; add --sim builtin, "
                "or give the scenario to `serve`."
            )
        for name in sorted(SimOptions.model_fields.keys() - {"scenario", "airframe", "start"}):
            if getattr(self, name):
                raise HoverpilotError(
                    f"{format_flag(name)} is for the simulator; add --sim builtin."
                )
        return self


class FlightOptions(PlantOptions):
    """The settings of a flight that the policy does not provide."""

    elevator_fixed_throttle: Annotated[float, Field(ge=0, le=1)] | None = None
    """The throttle, from 0 to 1, when it is not live (default: as in training)."""
    seed: Seed = 0
    """Chooses the built-in aircraft."""


class SessionOptions(FlightOptions):
    duration_s: Annotated[float, Field(gt=0, le=86_400)] | None = None
    """Stop after this many seconds of physics (default: at Ctrl-C, or when a routine ends)."""
    speed: Annotated[float, Field(ge=0.01, le=1e6)] | None = None
    """Built in, seconds of physics per real second (default: 1 on a terminal, else no limit)."""
    window: bool = False
    """Built in, show the flight in a window, whose joystick or keyboard is the transmitter."""

    @model_validator(mode="after")
    def _validate_pacing(self) -> Self:
        for name in ("speed", "window"):
            if getattr(self, name) and self.backend.capabilities.is_real_time:
                raise HoverpilotError(f"--{name} is for the simulator; add --sim builtin.")
        if self.start and self.backend.capabilities.is_real_time:
            raise HoverpilotError("--start is for the simulator; add --sim builtin.")
        if self.speed and self.window:
            raise HoverpilotError("The window flies in real time; drop --speed.")
        return self

    @property
    def real_time_factor(self) -> float:
        """Seconds of physics per second of wall time, or 0 for no pacing."""
        return self.speed or float(
            self.backend.capabilities.is_real_time or self.window or sys.stderr.isatty()
        )


class EpisodeOptions(FlightOptions):
    episodes: Annotated[int, Field(ge=0, le=100_000)] = 5
    """Episodes to fly, one after another; 0 flies until Ctrl-C."""
    episode_s: Annotated[float, Field(ge=0.1, le=3600)] = 6.0
    """The time limit of an episode. A live flight carries on past it."""
