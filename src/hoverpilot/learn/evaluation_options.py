"""The options of the `evaluate` command."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from hoverpilot.errors import HoverpilotError
from hoverpilot.pilot.options import EpisodeOptions
from hoverpilot.rflink.options import LinkOptions
from hoverpilot.sim.conditions import ScenarioName
from hoverpilot.support.options import JsonOption
from hoverpilot.task.modes import ControlModeName

MAX_TOTAL_DURATION_S = 60_000
"""Limits the sum of one policy's flight durations. Their recorded table then takes about 1 GB."""
DEFAULT_REAL_TIME_DURATION_S = 6.0
DEFAULT_BUILTIN_DURATION_S = 20.0


class EvaluateArguments(JsonOption, EpisodeOptions):
    checkpoint: Annotated[tuple[Path, ...], Field(min_length=1, max_length=100)]
    """Checkpoints, run directories or ONNX files. Later ones are also compared with the first."""
    control_mode: ControlModeName | None = None
    """The control mode of an ONNX model from another program; other files store theirs."""
    judge_by: str | None = None
    """The metric or expression that ranks the policies (default: the first policy's)."""
    episodes: Annotated[int, Field(ge=1, le=100_000)] = 5
    """The number of real-time episodes for each policy."""
    scenario: tuple[ScenarioName, ...] = ("calm",)  # type: ignore[assignment]
    """The aircraft, wind and initial states. Each scenario is evaluated separately."""
    aircraft: Annotated[int, Field(ge=1, le=65_536)] = 256
    """The number of built-in aircraft for each policy."""
    episode_s: Annotated[float, Field(ge=0.1, le=3600)] | None = None  # type: ignore[assignment]
    """The duration of a real-time episode (default: 6), or of a built-in flight (default: 20),
    which is measured over its second half."""

    @property
    def is_real_time(self) -> bool:
        return self.backend.capabilities.is_real_time

    @property
    def flight_count(self) -> int:
        """The number of flights for each policy and scenario."""
        return self.episodes if self.is_real_time else self.aircraft

    @property
    def flight_duration_s(self) -> float:
        """`episode_s`, or the backend's default."""
        if self.episode_s:
            return self.episode_s
        return DEFAULT_REAL_TIME_DURATION_S if self.is_real_time else DEFAULT_BUILTIN_DURATION_S

    def get_scenario_options(self, scenario: ScenarioName) -> EpisodeOptions:
        """Return the options of the flights in one `scenario`."""
        values = {
            name: value
            for name, value in self.get_explicit_values().items()
            if name in EpisodeOptions.model_fields
        }
        values |= {"scenario": scenario, "episode_s": self.flight_duration_s}
        return EpisodeOptions.parse(values)

    @model_validator(mode="after")
    def _validate_conditions(self) -> Self:
        """Replace the inherited validator of this name, which takes a single scenario."""
        if not self.scenario:
            raise HoverpilotError("--scenario needs a name; give one, or drop the flag.")
        for scenario in self.scenario:
            self.get_scenario_options(scenario)  # validates them
        if self.is_real_time:
            self.reject_flags(
                ["aircraft", "seed"], "is for the built-in simulator; add --sim builtin, or drop it"
            )
        else:
            self.reject_flags(
                ["episodes", *LinkOptions.model_fields],
                "is for RealFlight and PicaSim; drop --sim builtin, or drop it",
            )
        total_duration_s = self.flight_count * self.flight_duration_s
        if total_duration_s > MAX_TOTAL_DURATION_S:
            raise HoverpilotError(
                f"{self.flight_count:,} flights of {self.flight_duration_s:g} s exceed "
                f"{MAX_TOTAL_DURATION_S:,} s for each policy; use fewer or shorter flights."
            )
        return self
