"""The arguments of `probe-latent`."""

from pathlib import Path

from hoverpilot.sim.conditions import ScenarioName
from hoverpilot.sim.options import SimOptions
from hoverpilot.support.options import JsonOption, Seed


class ProbeLatentArguments(JsonOption, SimOptions):
    """The arguments of `probe-latent`."""

    checkpoint: Path
    """A cenet checkpoint, or its run directory."""
    weights_only: bool = False
    """Evaluate the encoder on random inputs instead of simulated flights. This detects a collapsed
    latent, but not the cause."""
    scenario: ScenarioName | None = None
    """The airframes, wind and initial states (default: as in training)."""
    output: Path | None = None
    """The plot, a .png file (default: beside the checkpoint, overwritten each time)."""
    force: bool = False
    """Overwrite --output if it exists."""
    seed: Seed = 0
    """The random seed for sampling built-in aircraft."""
