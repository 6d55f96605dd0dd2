"""The entry point of `probe-latent`."""

import json

from hoverpilot.lab.cenet.arguments import ProbeLatentArguments


def run_probe_latent(arguments: ProbeLatentArguments) -> None:
    """Print the diagnosis of a checkpoint's latent."""
    from hoverpilot.lab.cenet.latent_probe import format_latent_report, probe_latent

    report = probe_latent(arguments)
    print(json.dumps(report, indent=2) if arguments.json_ else format_latent_report(report))
