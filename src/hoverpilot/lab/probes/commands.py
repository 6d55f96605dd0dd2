"""The entry point of `probe-history`."""

import json

from hoverpilot.lab.probes.arguments import ProbeHistoryArguments


def run_probe_history(arguments: ProbeHistoryArguments) -> None:
    """Print whether a window of frames predicts the aircraft's motion better than one frame."""
    from hoverpilot.lab.probes.history import format_history_report, probe_history

    report = probe_history(arguments)
    print(json.dumps(report, indent=2) if arguments.json_ else format_history_report(report))
