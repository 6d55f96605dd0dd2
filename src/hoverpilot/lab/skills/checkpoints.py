"""Loading the checkpoints that `skills train` writes."""

from pathlib import Path

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.skills.discriminator import Discriminator
from hoverpilot.lab.skills.spec import get_skill_count
from hoverpilot.learn.checkpoint import Checkpoint, load_checkpoint


def load_skill_checkpoint(path: Path | str) -> Checkpoint:
    """Load a checkpoint file or run directory. Raise `HoverpilotError` if it has no skills."""
    checkpoint = load_checkpoint(path)
    if not get_skill_count(checkpoint.spec):
        raise HoverpilotError(f"{path} contains no skills; use a checkpoint from `skills train`.")
    return checkpoint


def load_discriminator(checkpoint: Checkpoint) -> Discriminator:
    """Return the trained discriminator that a skill checkpoint stores."""
    discriminator = Discriminator(checkpoint.settings)
    discriminator.load_state_dict(checkpoint.run["learner"]["modules"]["skills"])
    return discriminator
