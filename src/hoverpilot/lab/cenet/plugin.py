"""CENet's training options and policy presets. Command-line help imports this module."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from hoverpilot.learn.plugins import Plugin
from hoverpilot.learn.presets import create_adaptive_preset
from hoverpilot.support.options import Options

if TYPE_CHECKING:
    from hoverpilot.learn.auxiliary import Auxiliary
    from hoverpilot.learn.policies.policy import HoverPolicy
    from hoverpilot.learn.settings import Settings

_PRESET = create_adaptive_preset("hoverpilot.lab.cenet.encoder:build_policy_parts")


class CenetOptions(Options):
    """The flags and TOML keys that CENet adds to `train`."""

    cenet_beta: Annotated[float, Field(ge=0, le=1000)] = 0.1
    """The weight of CENet's KL loss, per nat, relative to its squared prediction error."""
    cenet_free_bits: Annotated[float, Field(ge=0, le=100)] = 0.0
    """The KL divergence per latent dimension, in nats, that is exempt from the KL loss."""


class CenetPlugin(Plugin):
    """Registers the `cenet` and `estimator` presets, and trains their encoders."""

    options = CenetOptions
    presets = {"cenet": _PRESET, "estimator": _PRESET}

    def create_auxiliary(self, policy: HoverPolicy, settings: Settings) -> Auxiliary | None:
        """Create the encoder's trainer if `policy` uses one of this plugin's presets."""
        from hoverpilot.lab.cenet.encoder import VelocityEstimator
        from hoverpilot.lab.cenet.training import CenetTrainer

        if isinstance(policy.encoder, VelocityEstimator):
            return CenetTrainer(policy.encoder, settings)
        return None
