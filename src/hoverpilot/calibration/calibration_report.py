"""The result of `calibrate`, as JSON and as text."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hoverpilot.calibration.segments import SEGMENT_S
from hoverpilot.flight.channels import Channel
from hoverpilot.sim.twin import Twin


class PredictionError(NamedTuple):
    """An output's RMS error, in its own units and relative to its RMS change."""

    rms: float
    relative: float


@dataclass(frozen=True)
class Calibration:
    """A fitted twin and its validation.

    Attributes:
        twin: The airframe, its uncertainty and the corrected channel map.
        errors: By output label, the errors on the held-out segments.
        elapsed_s: The duration of the whole recording.
        held_out_s: The duration of the held-out segments.
        output_path: The airframe file.
        directory: The run directory.
        unexcited_channels: The channels whose controls barely varied in the held-out segments.
    """

    twin: Twin
    errors: dict[str, PredictionError]
    elapsed_s: float
    held_out_s: float
    output_path: Path
    directory: Path
    unexcited_channels: list[Channel]

    @property
    def plot_path(self) -> Path:
        return self.directory / "prediction.png"

    def get_summary(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        return {
            **self.twin.model_dump(mode="json", exclude_unset=True),
            "prediction_error": {
                label: {"rms": error.rms, "share": error.relative}
                for label, error in self.errors.items()
            },
            "flown_s": round(self.elapsed_s, 2),
            "held_out_s": self.held_out_s,
            "output": str(self.output_path),
            "folder": str(self.directory),
        }

    def format_validation(self) -> list[str]:
        """Return a heading, and a line for the prediction error of each output."""
        lines = [
            f"Fitted from {self.elapsed_s:.0f} s of flight. Error in predicting {SEGMENT_S:g} s "
            f"ahead, on {self.held_out_s:g} s that were not fitted:"
        ]
        for label, error in self.errors.items():
            lines.append(f"  {label:<28}{error.rms:8.3f} ({error.relative:.0%} of the change)")
        return lines

    def __str__(self) -> str:
        twin = self.twin
        lines = [
            f"Channels 1 to 4: {', '.join(twin.channels.channel_order)}",
            f"Reversed: {', '.join(twin.channels.reversed_channels) or 'none'}",
        ]
        for name, standard_error in twin.uncertainty.items():
            lines.append(f"  {name:<28}{getattr(twin.airframe, name):8g} +- {standard_error:g}")
        lines += self.format_validation()
        lines += [f"Plot: {self.plot_path}", f"Airframe file: {self.output_path}"]
        return "\n".join(lines)
