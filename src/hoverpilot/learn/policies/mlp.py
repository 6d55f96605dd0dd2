"""A tanh multilayer perceptron, optimized for small layers on a CPU.

For layers this small, torch spends more time on tanh, allocation and dispatch than on the matrix
products. On a CPU the whole network is therefore one autograd operation, computed by `mlp_kernels`
without the GIL. Other devices, input gradients and ONNX export use ordinary torch operations.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (loads the kernels' BLAS, so that threadpoolctl can limit it)
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from hoverpilot.flight.state import Floats
from hoverpilot.learn.policies.mlp_kernels import (
    BLOCK_ROW_COUNT,
    run_backward_pass,
    run_forward_pass,
)

HIDDEN_LAYER_GAIN = math.sqrt(2)
"""The gain of the hidden layers' orthogonal initialization."""
_MMAP_THRESHOLD_BYTES = 30 << 20


class Mlp(nn.Module):
    """Tanh hidden layers and a linear output layer.

    All weights and biases are in the single parameter `packed`, which minimizes the optimizer's
    per-parameter overhead.

    Args:
        sizes: The width of the input, of each hidden layer, and of the output.
        output_gain: The gain of the output layer's orthogonal initialization.
    """

    def __init__(self, sizes: Sequence[int], output_gain: float = 1.0) -> None:
        super().__init__()
        self.sizes = tuple(sizes)
        self.size_array = np.array(sizes, np.intp)
        """`sizes`, in the type that the kernels take."""
        self.hidden_unit_count = sum(sizes[1:-1])
        parameter_count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
        self.packed = nn.Parameter(torch.zeros(parameter_count))
        with torch.no_grad():
            *hidden_layers, (output_weights, _) = self.get_layers()
            for weights, _ in hidden_layers:
                nn.init.orthogonal_(weights, HIDDEN_LAYER_GAIN)
            nn.init.orthogonal_(output_weights, 1.0).mul_(output_gain)

    def get_layer_matrices(self, packed: Any) -> list[Any]:
        """Split a tensor or array with the layout of `self.packed` into one view for each layer.

        Each view has shape (input_size + 1, output_size). Its last row is the bias.
        """
        matrices = []
        start = 0
        for input_size, output_size in pairwise(self.sizes):
            stop = start + (input_size + 1) * output_size
            matrices.append(packed[start:stop].reshape(input_size + 1, output_size))
            start = stop
        return matrices

    def get_layers(self) -> list[tuple[Tensor, Tensor]]:
        """Return views of each layer's (input_size, output_size) weights and of its bias."""
        return [(matrix[:-1], matrix[-1]) for matrix in self.get_layer_matrices(self.packed)]

    def forward(self, inputs: Tensor) -> Tensor:
        """Map (..., input_size) `inputs` to (..., output_size) outputs."""
        if not inputs.is_cpu or inputs.requires_grad or torch.compiler.is_compiling():
            return self.compute_unfused(inputs)
        if torch.is_grad_enabled():
            return _FusedMlpFunction.apply(inputs, self.packed, self)
        return torch.from_numpy(self.compute_outputs(inputs.numpy()))

    def compute_outputs(self, inputs: Floats, activations: Floats | None = None) -> Floats:
        """Compute `forward` on a NumPy array, with the fused kernel and without autograd.

        Args:
            activations: A buffer of `hidden_unit_count` values for each input row. It receives
                the hidden activations that the backward pass needs.
        """
        if activations is None:
            max_row_count = min(BLOCK_ROW_COUNT, inputs.size)
            activations = np.empty(max_row_count * self.hidden_unit_count, np.float32)
        outputs = np.empty((*inputs.shape[:-1], self.sizes[-1]), np.float32)
        parameters = self.packed.data.numpy()
        run_forward_pass(
            _flatten_batch(inputs),
            parameters,
            self.size_array,
            activations,
            _flatten_batch(outputs),
        )
        return outputs

    def compute_unfused(self, inputs: Tensor) -> Tensor:
        """Compute `forward` with ordinary torch operations."""
        *hidden_layers, (output_weights, output_bias) = self.get_layers()
        activations = inputs
        for weights, bias in hidden_layers:
            activations = torch.tanh(activations @ weights + bias)
        return activations @ output_weights + output_bias


class _FusedMlpFunction(torch.autograd.Function):
    """The kernels as one autograd operation, differentiable in the parameters only."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, packed: Tensor, network: Mlp) -> Tensor:
        row_count = inputs.numel() // network.sizes[0]
        ctx.inputs = _flatten_batch(inputs.numpy())
        ctx.parameters = packed.data.numpy()
        ctx.layer_sizes = network.size_array
        ctx.activations = np.empty(row_count * network.hidden_unit_count, np.float32)
        return torch.from_numpy(network.compute_outputs(inputs.numpy(), ctx.activations))

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[None, Tensor, None]:
        output_gradient = _flatten_batch(output_gradients[0].numpy())
        gradient = np.zeros(len(ctx.parameters), np.float32)
        run_backward_pass(
            ctx.inputs, ctx.parameters, ctx.layer_sizes, ctx.activations, output_gradient, gradient
        )
        return None, torch.from_numpy(gradient), None


def _flatten_batch(array: Floats) -> Floats:
    """Reshape (..., width) to a C-contiguous (row_count, width), without a copy if possible."""
    return np.ascontiguousarray(array.reshape(-1, array.shape[-1]))


@contextmanager
def single_threaded_maths() -> Iterator[None]:
    """Limit torch and BLAS to one thread inside the `with` block.

    On networks this small, synchronizing threads costs more time than they save.
    """
    # Freeing a block this large raises glibc's mmap threshold, so that smaller blocks are reused
    # from the heap without page faults.
    torch.empty(_MMAP_THRESHOLD_BYTES, dtype=torch.uint8)
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(previous_thread_count)
