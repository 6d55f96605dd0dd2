"""From channel findings to a corrected channel map, and to messages that name cause and fix."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from hoverpilot.flight.channels import CHANNELS, Channel, ChannelOptions
from hoverpilot.identification.channel_check import ChannelFinding, ChannelStatus


class FaultMessage(NamedTuple):
    """The two parts of a fault's description."""

    cause: str
    hint: str

    def fill_placeholders(self, **values: str) -> FaultMessage:
        """Return the message with `values` substituted in both parts."""
        return FaultMessage(self.cause.format(**values), self.hint.format(**values))


FAULT_MESSAGES: dict[ChannelStatus, FaultMessage] = {
    "reversed": FaultMessage("the {channel} acts reversed", "pass {flags}"),
    "swapped": FaultMessage(
        "the {channel} is swapped: it responds to the {control} stick", "pass {flags}"
    ),
    "held": FaultMessage(
        "the trainer is holding the {channel}",
        "tick it in the Hover Trainer or choose a --control-mode without it",
    ),
    "dead": FaultMessage(
        "the {channel} is dead: the aircraft moves but does not respond to that stick",
        "check that it is ticked in the Hover Trainer, which channel the model has it on, and that "
        "no other program is flying",
    ),
    "lopsided": FaultMessage(
        "the {channel} does not have opposite effects in its two directions",
        "check the model's mixes, end points and gyros, and turn the wind off",
    ),
    "unclear": FaultMessage(
        "the flight does not show how the {channel} acts",
        "turn the wind off, and use a flight that moves that stick more",
    ),
}
UNLOCKED_MESSAGE = FaultMessage(
    "the trainer is not holding the {channel}",
    "untick the {inactive_channels} in the Hover Trainer, or train and fly in the mode that is "
    "ticked there (--control-mode all for all four)",
)


def correct_channel_map(
    channel_map: ChannelOptions, findings: Sequence[ChannelFinding]
) -> ChannelOptions:
    """Return the map under which each identified control drives its own axis, with positive gain.

    Args:
        channel_map: The map with which the recording was flown.
        findings: The findings of that recording.
    """
    findings_by_control = {
        CHANNELS[finding.control_index]: finding
        for finding in findings
        if finding.control_index is not None and finding.is_controllable
    }
    assigned_channels = {finding.channel for finding in findings_by_control.values()}
    displaced_channels = [
        channel
        for channel in CHANNELS
        if channel in findings_by_control and channel not in assigned_channels
    ]
    channel_order = []
    reversed_channels = set()
    for control in channel_map.channel_order:
        channel = control
        is_reversed = control in channel_map.reversed_channels
        if control in findings_by_control:
            finding = findings_by_control[control]
            channel = finding.channel
            is_reversed = is_reversed != (finding.control_effectiveness < 0)
        elif control in assigned_channels:
            channel = displaced_channels.pop(0)
            is_reversed = False
        channel_order.append(channel)
        if is_reversed:
            reversed_channels.add(channel)
    return ChannelOptions(
        channel_order=tuple(channel_order),
        reversed_channels=tuple(channel for channel in CHANNELS if channel in reversed_channels),
        extra_channels=channel_map.extra_channels,
    )


def format_channel_faults(
    findings: Sequence[ChannelFinding],
    channel_map: ChannelOptions,
    unlocked_channels: Sequence[Channel] = (),
    active_channels: Collection[Channel] = CHANNELS,
) -> str:
    """Return the causes and then the hints on one line, or "" if there is no fault.

    Args:
        findings: The findings of a recording.
        channel_map: The map with which it was flown.
        unlocked_channels: The result of `find_unlocked_channels`.
        active_channels: The channels that were flown.
    """
    flags = _format_changed_flags(channel_map, correct_channel_map(channel_map, findings))
    messages = [
        FAULT_MESSAGES[finding.status].fill_placeholders(
            channel=finding.channel, control=CHANNELS[finding.control_index or 0], flags=flags
        )
        for finding in findings
        if finding.status != "ok"
    ]
    # The first axis to diverge ends the flight and hides the others, so the hint lists them all.
    inactive_list = ", ".join(channel for channel in CHANNELS if channel not in active_channels)
    inactive_list = " and ".join(inactive_list.rsplit(", ", 1))
    messages += [
        UNLOCKED_MESSAGE.fill_placeholders(channel=channel, inactive_channels=inactive_list)
        for channel in unlocked_channels
    ]
    return _join_messages(messages)


def format_locked_channels(channels: Sequence[Channel]) -> str:
    """Return one line that reports `channels` as locked by the trainer."""
    template = FAULT_MESSAGES["held"]
    return _join_messages([template.fill_placeholders(channel=channel) for channel in channels])


def _format_changed_flags(current_map: ChannelOptions, corrected_map: ChannelOptions) -> str:
    """Return the command-line flags that turn `current_map` into `corrected_map`."""
    arguments = []
    for field_name, values in corrected_map:
        if values != getattr(current_map, field_name):
            arguments += ["--" + field_name.replace("_", "-"), *values]
    return " ".join(arguments)


def _join_messages(messages: Sequence[FaultMessage]) -> str:
    """Return every cause, followed by each distinct hint."""
    if not messages:
        return ""
    causes = ", and ".join(message.cause for message in messages)
    hints = ", and ".join(dict.fromkeys(message.hint for message in messages))
    return f"{causes}; {hints}"
