"""The value function. Only training uses it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hoverpilot.learn.policies.mlp import Mlp
from hoverpilot.learn.policies.normalizer import Normalizer

OUTPUT_GAIN = 0.01
INPUT_WEIGHT_SCALE = 0.4
INITIAL_BIAS_STD = 0.7
MIN_RETURN_STD = 1e-4


class Critic(nn.Module):
    """Predicts returns, with PopArt normalization (van Hasselt et al., 2016).

    Near a steady hover, returns are about 100 and differ by about 0.01. The network therefore
    predicts standardized returns, and `rescale` tracks their mean and standard deviation.

    Args:
        privileged_size: The number of privileged inputs; 0 unless the critic is asymmetric.
    """

    centre: Tensor
    """The running mean of the returns."""
    spread: Tensor
    """The running standard deviation of the returns; 0 before the first `rescale`."""

    memory_size = 0
    """The width of the hidden state; only a `CustomCritic` can have one."""

    def __init__(
        self, observation_size: int, privileged_size: int, hidden_sizes: Sequence[int]
    ) -> None:
        super().__init__()
        self._create_statistics(observation_size, privileged_size)
        self.network = Mlp([self.input_size, *hidden_sizes, 1], OUTPUT_GAIN)
        with torch.no_grad():
            layers = self.network.get_layers()
            input_weights, _ = layers[0]
            input_weights.mul_(INPUT_WEIGHT_SCALE)
            # With zero biases the network is an odd function, but the value is even in the errors.
            for _, bias in layers[:-1]:
                bias.normal_(0, INITIAL_BIAS_STD)

    def _create_statistics(self, observation_size: int, privileged_size: int) -> None:
        """Create the running statistics of the privileged inputs and of the returns."""
        self.input_size = observation_size + privileged_size
        self.normaliser = Normalizer(privileged_size)
        self.register_buffer("centre", torch.tensor(0.0))
        self.register_buffer("spread", torch.tensor(0.0))

    def build_inputs(self, observation: Tensor, privileged: Tensor | None) -> Tensor:
        """Append the standardized `privileged` values to `observation`, along the last axis.

        If `privileged` is None, as on a real-time link, they are replaced by their mean.
        """
        privileged_size = len(self.normaliser.mean)
        if not privileged_size:
            return observation
        if privileged is None:
            return nn.functional.pad(observation, (0, privileged_size))
        return torch.cat([observation, self.normaliser(privileged)], -1)

    def predict_standardized(self, inputs: Tensor) -> Tensor:
        """Return the standardized value of each row of `inputs`, a result of `build_inputs`."""
        return self.network(inputs).squeeze(-1)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the value of each row of `inputs`, in the units of the returns."""
        return self.unstandardize(self.predict_standardized(inputs))

    def unstandardize(self, standardized_values: Tensor) -> Tensor:
        """Convert the network's outputs to the units of the returns."""
        return self.centre + self.spread * standardized_values

    @torch.no_grad()
    def rescale(self, returns: Tensor, update_rate: float = 0.3) -> None:
        """Move the running statistics toward those of `returns`, by the fraction `update_rate`."""
        return_std = returns.std(correction=0).clamp(min=MIN_RETURN_STD)
        if self.spread == 0:
            self.centre.copy_(returns.mean())
            self.spread.copy_(return_std)
            return
        new_mean = self.centre.lerp(returns.mean(), update_rate)
        new_std = self.spread.lerp(return_std, update_rate)
        self._preserve_values(new_mean, new_std)
        self.centre.copy_(new_mean)
        self.spread.copy_(new_std)

    def _preserve_values(self, new_mean: Tensor, new_std: Tensor) -> None:
        """Adjust the output layer so that the new statistics do not change the predicted values."""
        weights, bias = self.network.get_layers()[-1]
        weights *= self.spread / new_std
        bias.copy_((self.spread * bias + self.centre - new_mean) / new_std)
