"""The arguments of `probe-history`."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import Channel
from hoverpilot.flight.state import STEP_S
from hoverpilot.sim.conditions import ScenarioName
from hoverpilot.sim.options import SimOptions
from hoverpilot.support.options import JsonOption, Seed
from hoverpilot.task.modes import ControlModeName

_SIMULATION_ONLY_FIELDS = ("checkpoint", "control_mode", "seed", *SimOptions.model_fields)


class ProbeHistoryArguments(JsonOption, SimOptions):
    """The arguments of `probe-history`."""

    scenario: ScenarioName | None = None
    """The airframes, wind and initial states (default: gusty)."""
    flights: tuple[Path, ...] = ()
    """Flight logs or run directories to probe, instead of built-in flights."""
    checkpoint: Path | None = None
    """The policy that flies the built-in aircraft (default: the untrained gains)."""
    control_mode: ControlModeName = "all"
    """The channels that the untrained gains control."""
    history_s: Annotated[float, Field(ge=2 * STEP_S, le=1)] = 0.1
    """The duration of the window that is compared with a single frame."""
    horizon_s: Annotated[float, Field(ge=STEP_S, le=2)] = 0.1
    """The prediction horizon of the events."""
    events: tuple[Channel, ...] = ()
    """The channels whose events must all pass; select them before seeing any results (default:
    elevator and rudder, which control position, or else the active channels)."""
    seed: Seed = 0
    """The random seed for sampling built-in aircraft."""

    @model_validator(mode="after")
    def _validate_data_source(self) -> Self:
        if self.flights:
            self.reject_flags(
                _SIMULATION_ONLY_FIELDS, "is for built-in flights; remove it or --flights"
            )
        if self.checkpoint and "control_mode" in self.model_fields_set:
            raise HoverpilotError("--checkpoint sets the control mode; remove --control-mode.")
        return self
