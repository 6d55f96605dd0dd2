"""Ridge regression."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve

type Doubles = NDArray[np.float64]

L2_PENALTY = 1e-5
"""Per training sample, on standardized inputs. It is small because a target such as a gust is a
small difference between large input terms."""
MIN_INPUT_STD = 1e-9
"""An input with a lower standard deviation is treated as constant, and gets zero weight."""


def fit_and_predict_ridge(
    inputs: Doubles, targets: Doubles, training_mask: NDArray[np.bool_]
) -> Doubles:
    """Fit a linear model with an intercept to the training samples, and predict every sample.

    Args:
        inputs: Shape (sample_count, input_count).
        targets: Shape (sample_count, target_count).
        training_mask: Shape (sample_count,); true for the samples to fit.

    Returns:
        The predicted targets, of shape (sample_count, target_count).
    """
    training_inputs = inputs[training_mask]
    training_targets = targets[training_mask]
    training_count = len(training_inputs)
    input_mean = training_inputs.mean(0)
    target_mean = training_targets.mean(0)
    training_inputs -= input_mean
    gram = training_inputs.T @ training_inputs
    input_std = np.sqrt(gram.diagonal() / training_count)
    scale = np.divide(1, input_std, out=np.zeros_like(input_std), where=input_std > MIN_INPUT_STD)
    scale = scale[:, None]
    normal_matrix = scale * gram * scale.T + L2_PENALTY * training_count * np.eye(len(gram))
    right_hand_side = scale * (training_inputs.T @ training_targets)
    weights = scale * solve(normal_matrix, right_hand_side, assume_a="pos")
    return inputs @ weights + (target_mean - input_mean @ weights)
