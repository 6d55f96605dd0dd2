"""Numba kernels for the forward and backward pass of a tanh multilayer perceptron.

Both process the batch in blocks of rows that fit in the CPU cache. They share these arrays:

    parameters   Flat. For each layer, the (input_size, output_size) weights, then the bias.
    layer_sizes  The width of the input, of each hidden layer, and of the output.
    activations  Flat. For each block, the (block_rows, width) outputs of each hidden layer.
"""

import numpy as np
from numpy.typing import NDArray

from hoverpilot.flight.state import Floats
from hoverpilot.support.kernels import ONE, clamp, f32, inline_function, kernel

BLOCK_ROW_COUNT = 256

_TANH_INPUT_LIMIT = f32(7.0)
# The polynomial coefficients of the rational approximation, in ascending powers of x^2.
_P0, _P1, _P2, _P3, _P4 = map(f32, (654729075, 91891800, 2837835, 25740, 55))
_Q0, _Q1, _Q2, _Q3, _Q4 = map(f32, (654729075, 310134825, 18918900, 315315, 1485))


@inline_function
def _approximate_tanh(x: f32) -> f32:
    """Evaluate Lambert's continued fraction for tanh to its ninth term. The error is about 2e-6."""
    x = clamp(x, _TANH_INPUT_LIMIT)
    square = x * x
    numerator = _P0 + square * (_P1 + square * (_P2 + square * (_P3 + square * _P4)))
    denominator_tail = _Q2 + square * (_Q3 + square * (_Q4 + square))
    return x * numerator / (_Q0 + square * (_Q1 + square * denominator_tail))


@kernel
def run_forward_pass(
    inputs: Floats,
    parameters: Floats,
    layer_sizes: NDArray[np.intp],
    activations: Floats,
    outputs: Floats,
) -> None:
    """Write the network's (row_count, output_size) `outputs` for (row_count, input_size) `inputs`.

    If `activations` is large enough, it receives those of every block, for `run_backward_pass`.
    Otherwise each block overwrites those of the previous one.
    """
    hidden_unit_count = layer_sizes.sum() - layer_sizes[0] - layer_sizes[-1]
    overwrites_activations = len(activations) < len(inputs) * hidden_unit_count
    activation_offset = 0
    for start_row in range(0, len(inputs), BLOCK_ROW_COUNT):
        if overwrites_activations:
            activation_offset = 0
        parameter_offset = 0
        layer_inputs = inputs[start_row : start_row + BLOCK_ROW_COUNT]
        row_count = len(layer_inputs)
        for layer in range(1, len(layer_sizes)):
            input_size = layer_sizes[layer - 1]
            output_size = layer_sizes[layer]
            is_output_layer = layer == len(layer_sizes) - 1
            value_count = row_count * output_size
            if is_output_layer:
                layer_outputs = outputs[start_row : start_row + row_count]
            else:
                values = activations[activation_offset : activation_offset + value_count]
                layer_outputs = values.reshape(row_count, output_size)

            bias_offset = parameter_offset + input_size * output_size
            weights = parameters[parameter_offset:bias_offset].reshape(input_size, output_size)
            np.dot(layer_inputs, weights, layer_outputs)
            parameter_offset = bias_offset + output_size
            bias = parameters[bias_offset:parameter_offset]
            for row in range(row_count):
                for column in range(output_size):
                    layer_outputs[row, column] += bias[column]

            if not is_output_layer:
                values = activations[activation_offset : activation_offset + value_count]
                for index in range(value_count):
                    values[index] = _approximate_tanh(values[index])
                activation_offset += value_count
            layer_inputs = layer_outputs


@kernel
def run_backward_pass(
    inputs: Floats,
    parameters: Floats,
    layer_sizes: NDArray[np.intp],
    activations: Floats,
    output_gradient: Floats,
    parameter_gradient: Floats,
) -> None:
    """Backpropagate the (row_count, output_size) `output_gradient`; add to `parameter_gradient`.

    `activations` holds those of every block, from `run_forward_pass` on the same `inputs`.
    """
    activation_offset = len(activations)
    last_start_row = (len(inputs) - 1) // BLOCK_ROW_COUNT * BLOCK_ROW_COUNT
    for start_row in range(last_start_row, -1, -BLOCK_ROW_COUNT):
        gradient = output_gradient[start_row : start_row + BLOCK_ROW_COUNT]
        parameter_offset = len(parameters)
        row_count = len(gradient)
        for layer in range(len(layer_sizes) - 1, 0, -1):
            input_size = layer_sizes[layer - 1]
            output_size = layer_sizes[layer]
            weight_count = input_size * output_size
            value_count = row_count * input_size
            parameter_offset -= weight_count + output_size
            bias_offset = parameter_offset + weight_count
            layer_inputs = inputs[start_row : start_row + row_count]
            if layer > 1:
                activation_offset -= value_count
                values = activations[activation_offset : activation_offset + value_count]
                layer_inputs = values.reshape(row_count, input_size)

            block_gradient = np.empty((input_size, output_size), f32)
            weight_gradient = parameter_gradient[parameter_offset:]
            bias_gradient = parameter_gradient[bias_offset:]
            np.dot(layer_inputs.T, gradient, block_gradient)
            flat_gradient = block_gradient.reshape(weight_count)
            for index in range(weight_count):
                weight_gradient[index] += flat_gradient[index]
            for row in range(row_count):
                for column in range(output_size):
                    bias_gradient[column] += gradient[row, column]

            if layer > 1:
                weights = parameters[parameter_offset:bias_offset].reshape(input_size, output_size)
                input_gradient = np.empty((row_count, input_size), f32)
                np.dot(gradient, weights.T, input_gradient)
                flat_gradient = input_gradient.reshape(value_count)
                values = activations[activation_offset:]
                for index in range(value_count):
                    flat_gradient[index] *= ONE - values[index] * values[index]  # 1 - tanh^2
                gradient = input_gradient
