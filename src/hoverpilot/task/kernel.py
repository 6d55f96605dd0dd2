"""The task kernel, which computes features, terminations, rewards and observations in one pass."""

import numpy as np
from numpy.typing import NDArray

from hoverpilot.flight.state import Floats, State
from hoverpilot.support.kernels import (
    ONE,
    TILE_WIDTH,
    ZERO,
    check_tile_width,
    clamp,
    count_tile_columns,
    f32,
    helper_function,
    inline_function,
    kernel,
    kernel_stage,
    load_tile,
    round_up_to_vector_width,
    store_tile,
    tile_kernel,
)
from hoverpilot.task.expressions import Opcode
from hoverpilot.task.features import (
    CHANNEL_COUNT,
    SETPOINT_ROW_COUNT,
    apply_termination_condition,
    compute_state_features,
    detect_terminations,
    estimate_velocity,
    update_history_features,
)
from hoverpilot.task.rows import (
    CONTROLS_ROW,
    FIRST_REGISTER_ROW,
    PREVIOUS_STATE_ROW,
    ROW_COUNT,
    SETPOINT_ROW,
    Feature,
    Memory,
)

OBSERVATION_LIMIT = 5.0
"""Scaled observations are clamped to this magnitude."""
STATE_ROW_COUNT = len(State)
PREVIOUS_STATE_ROW_COUNT = FIRST_REGISTER_ROW - PREVIOUS_STATE_ROW
FIRST_HISTORY_ROW = int(Feature.integral_long_ms)
"""Rows from this one on depend on their previous values. Earlier rows are recomputed."""

OPERATION_DTYPE = np.dtype([("opcode", "i4"), ("left", "i4"), ("right", "i4"), ("constant", "f4")])
"""An `expressions.Operation`."""
SCALED_ROW_DTYPE = np.dtype([("row", "i4"), ("factor", "f4")])
"""A reward term or an observation: a tile row, multiplied by a factor."""


@inline_function
def _apply_transcendental(opcode: int, left: f32, right: f32) -> f32:
    """Return the result of an operation that calls the math library, and does not vectorize."""
    if opcode == Opcode.power:
        return left**right
    if opcode == Opcode.exp:
        return np.exp(left)
    if opcode == Opcode.log:
        return np.log(left)
    if opcode == Opcode.tanh:
        return np.tanh(left)
    return np.sin(left) if opcode == Opcode.sin else np.cos(left)


@kernel_stage
def _apply_elementwise(
    opcode: int, left: Floats, right: Floats, constant: f32, result: Floats, count: int
) -> None:
    """Apply an operation to the first `count` elements. Every operation propagates NaN."""
    if opcode == Opcode.constant:
        for i in range(count):
            result[i] = constant
    elif opcode == Opcode.add or opcode == Opcode.subtract:
        sign = ONE if opcode == Opcode.add else -ONE
        for i in range(count):
            result[i] = left[i] + sign * right[i]
    elif opcode == Opcode.multiply:
        for i in range(count):
            result[i] = left[i] * right[i]
    elif opcode == Opcode.divide:
        for i in range(count):
            result[i] = left[i] / right[i]
    elif opcode == Opcode.abs:
        for i in range(count):
            result[i] = abs(left[i])
    elif opcode == Opcode.soft:
        for i in range(count):
            result[i] = abs(left[i]) / (ONE + abs(left[i]))
    elif opcode == Opcode.sqrt:
        for i in range(count):
            result[i] = np.sqrt(left[i])
    elif opcode == Opcode.less:
        for i in range(count):
            result[i] = (
                ONE if left[i] < right[i] else (ZERO if left[i] >= right[i] else f32(np.nan))
            )
    elif opcode == Opcode.min:
        for i in range(count):
            result[i] = left[i] if (left[i] < right[i]) | np.isnan(left[i]) else right[i]
    elif opcode == Opcode.max:
        for i in range(count):
            result[i] = left[i] if (left[i] > right[i]) | np.isnan(left[i]) else right[i]
    elif opcode == Opcode.latch:
        for i in range(count):
            latched = left[i] if right[i] == ZERO else right[i]
            result[i] = latched
            right[i] = latched
    else:
        for i in range(count):
            result[i] = _apply_transcendental(opcode, left[i], right[i])


@kernel
def apply_operation(
    opcode: int, left: Floats, right: Floats, constant: float, result: Floats
) -> None:
    """Apply one operation of a `Program` to one-dimensional arrays of equal length."""
    _apply_elementwise(opcode, left, right, f32(constant), result, len(result))


@helper_function
def _store_transposed(
    tile: Floats, row_count: int, output: Floats, start: int, column_count: int
) -> None:
    """Assign `output[start : start + column_count] = tile[:row_count, :column_count].T`."""
    for column in range(column_count):
        output_row = output[start + column]
        for row in range(np.uintp(row_count)):
            output_row[row] = tile[row, column]


@tile_kernel
def compute_task_step(
    table: Floats,
    state: Floats,
    controls: Floats,
    setpoint: Floats,
    tile: Floats,
    step_limit: float,
    used_row_count: int,
    operations: NDArray[np.void],
    reward_terms: NDArray[np.void],
    observation_terms: NDArray[np.void],
    observation: Floats,
    reward: Floats,
    termination: NDArray[np.int8],
) -> None:
    """Advance the feature table to a new state, and compute the results of the step.

    Args:
        table: (ROW_COUNT + reward terms, aircraft), updated in place. The last rows receive the
            weighted reward terms.
        state: (len(State), aircraft), the new state.
        controls: (4, aircraft), the controls that led to `state`.
        setpoint: (len(Setpoint), aircraft).
        tile: Scratch space of `FIRST_REGISTER_ROW` rows, plus one per operation and observation.
        step_limit: The episode's time limit, in units of `STEP_S`.
        used_row_count: The number of rows of `table` up to the last stage in use.
        operations: The compiled expressions, as `OPERATION_DTYPE`.
        reward_terms: Each term's row and weight, as `SCALED_ROW_DTYPE`.
        observation_terms: Each observation's row and inverse scale, as `SCALED_ROW_DTYPE`.
        observation: Output of shape (aircraft, observations).
        reward: Output of shape (aircraft,).
        termination: Output of shape (aircraft,), the termination codes.
    """
    check_tile_width(tile)
    observation_tile = tile[FIRST_REGISTER_ROW + len(operations) :]
    for start in range(0, table.shape[1], TILE_WIDTH):
        count = count_tile_columns(table, start)
        load_tile(tile, PREVIOUS_STATE_ROW, table, 0, PREVIOUS_STATE_ROW_COUNT, start)
        load_tile(tile, 0, state, 0, STATE_ROW_COUNT, start)
        load_tile(tile, FIRST_HISTORY_ROW, table, FIRST_HISTORY_ROW, used_row_count, start)
        load_tile(tile, CONTROLS_ROW, controls, 0, CHANNEL_COUNT, start)
        load_tile(tile, SETPOINT_ROW, setpoint, 0, SETPOINT_ROW_COUNT, start)
        padded_count = round_up_to_vector_width(count)
        estimate_velocity(tile, padded_count)
        compute_state_features(tile, padded_count)
        update_history_features(tile, padded_count)
        detect_terminations(tile, padded_count, f32(step_limit))
        for index in range(len(operations)):
            operation = operations[index]
            opcode = operation["opcode"]
            left = operation["left"]
            right = operation["right"]
            constant = operation["constant"]
            if opcode == Opcode.terminate:
                apply_termination_condition(tile, padded_count, tile[left], constant, f32(right))
            elif opcode != Opcode.constant or start == 0:  # Constants persist across tiles.
                result = tile[FIRST_REGISTER_ROW + index]
                _apply_elementwise(opcode, tile[left], tile[right], constant, result, padded_count)
        store_tile(tile, 0, table, 0, used_row_count, start)

        tile_reward = reward[start:]
        tile_termination = termination[start:]
        for column in range(count):
            tile_reward[column] = ZERO
            tile_termination[column] = tile[Memory.ending, column]
        for index in range(len(reward_terms)):
            values = tile[reward_terms[index]["row"]]
            weight = reward_terms[index]["factor"]
            weighted_values = table[ROW_COUNT + index, start:]
            for column in range(count):
                weighted_values[column] = weight * values[column]
                tile_reward[column] += weight * values[column]

        for index in range(len(observation_terms)):
            feature = tile[observation_terms[index]["row"]]
            factor = observation_terms[index]["factor"]
            scaled = observation_tile[index]
            for column in range(padded_count):
                scaled[column] = clamp(feature[column] * factor, f32(OBSERVATION_LIMIT))
        _store_transposed(
            observation_tile, len(observation_terms), observation, start, np.intp(count)
        )


@kernel
def write_actions_to_controls(
    actions: Floats, channel_indices: NDArray[np.intp], controls: Floats
) -> bool:
    """Assign `controls[channel_indices] = clip(actions.T, -1, 1)`. Return False if not finite."""
    are_finite = True
    for action_index in range(len(channel_indices)):
        row = controls[channel_indices[action_index]]
        for column in range(len(row)):
            row[column] = actions[column, action_index]
        for column in range(len(row)):
            are_finite &= np.isfinite(row[column])
            row[column] = clamp(row[column], ONE)
    return are_finite
