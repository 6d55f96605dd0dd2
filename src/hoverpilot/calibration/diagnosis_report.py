"""The result of `diagnose`, as JSON and as a table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hoverpilot.flight.channels import CHANNELS, Channel, ChannelOptions
from hoverpilot.identification.channel_check import ChannelFinding
from hoverpilot.identification.channel_faults import correct_channel_map, format_channel_faults
from hoverpilot.identification.kinematics import THROTTLE_INDEX

_DECIMAL_COUNT = 4
_METRIC_FORMATS = {
    "trim": "+.3f",
    "delay_s": ".3f",
    "lag_s": ".3f",
    "authority": "+.1f",
    "neutral_drift": "+.1f",
    "positive_pulse": "+.1f",
    "negative_pulse": "+.1f",
}
_METRIC_HEADINGS = ("trim", "delay s", "lag s", "authority", "drift", "+pulse", "-pulse")
_ROW_FORMAT = "{:<10}{:<9}{:>7}{:>9}{:>7}{:>11}{:>8}{:>8}{:>8}  {}"


class PulseEffects(NamedTuple):
    """The acceleration at neutral, and what each pulse adds to it, in deg/s^2 or m/s^2."""

    drift: float
    positive: float
    negative: float


@dataclass(frozen=True)
class Diagnosis:
    """The result of a pulse test.

    Attributes:
        findings: One for each active channel.
        effects: For each pulsed channel; None if its doublets were not completed.
        unlocked_channels: The inactive channels that the trainer does not lock.
        channel_map: The map with which the test was flown.
        directory: The run directory.
    """

    findings: list[ChannelFinding]
    effects: dict[Channel, PulseEffects | None]
    unlocked_channels: list[Channel]
    channel_map: ChannelOptions
    directory: Path

    @property
    def passed(self) -> bool:
        return all(finding.status == "ok" for finding in self.findings)

    @property
    def plot_path(self) -> Path:
        return self.directory / "pulses.png"

    def get_summary(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        corrected_map = correct_channel_map(self.channel_map, self.findings)
        active_channels = [finding.channel for finding in self.findings]
        return {
            "passed": self.passed,
            "channels": {
                finding.channel: _summarize_channel(finding, self.effects.get(finding.channel))
                for finding in self.findings
            },
            "not_held": self.unlocked_channels,
            **corrected_map.model_dump(mode="json", exclude={"extra_channels"}),
            "advice": format_channel_faults(
                self.findings, self.channel_map, self.unlocked_channels, active_channels
            ),
            "folder": str(self.directory),
        }

    def __str__(self) -> str:
        summary = self.get_summary()
        lines: list[str] = [_ROW_FORMAT.format("channel", "verdict", *_METRIC_HEADINGS, "in")]
        lines += [_format_row(channel, entry) for channel, entry in summary["channels"].items()]
        if self.passed:
            lines.append("ok: opposite pulses have opposite effects, the way training assumes.")
        if summary["advice"]:
            lines.append(f"{'Note' if self.passed else 'FAIL'}: {summary['advice']}.")
        lines.append(f"Plot: {self.plot_path}")
        return "\n".join(lines)


def _summarize_channel(finding: ChannelFinding, effects: PulseEffects | None) -> dict[str, Any]:
    """Return one channel's entry of the summary. A metric that was not measured is None."""
    metrics: dict[str, float] = {}
    if finding.control_index is not None:
        metrics["trim"] = finding.airframe_trim
        metrics["delay_s"], metrics["lag_s"] = finding.response.timing
        metrics["authority"] = finding.control_effectiveness
    if effects is not None:
        metrics["neutral_drift"] = effects.drift
        metrics["positive_pulse"] = effects.positive
        metrics["negative_pulse"] = effects.negative
    entry: dict[str, Any] = {
        "verdict": finding.status,
        "stick": None if finding.control_index is None else CHANNELS[finding.control_index],
        "sign": int(np.sign(finding.control_effectiveness)),
    }
    for name in _METRIC_FORMATS:
        entry[name] = round(metrics[name], _DECIMAL_COUNT) if name in metrics else None
    if finding.axis_index == THROTTLE_INDEX:
        return entry | {"unit": "m/s^2", "hover_throttle": entry["trim"]}
    return entry | {"unit": "deg/s^2"}


def _format_row(channel: Channel, entry: dict[str, Any]) -> str:
    """Return the table row of a channel's summary `entry`."""
    cells = {
        name: "-" if entry[name] is None else format(entry[name], format_spec)
        for name, format_spec in _METRIC_FORMATS.items()
    }
    if entry.get("hover_throttle") is not None:
        cells["trim"] = f"{entry['hover_throttle']:.1%}"
    return _ROW_FORMAT.format(channel, entry["verdict"], *cells.values(), entry["unit"])
