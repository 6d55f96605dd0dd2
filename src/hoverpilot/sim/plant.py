"""The built-in simulator as a `Plant`."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.flight.state import STEP_S, FlightState, Floats, Mask, State
from hoverpilot.sim.conditions import Scenario
from hoverpilot.sim.dynamics import TILE_ROW_COUNT, step_dynamics
from hoverpilot.sim.initialization import sample_initial_table
from hoverpilot.sim.rows import PRIVILEGED_ROWS, ROW_COUNT, Row
from hoverpilot.support.kernels import allocate_table, allocate_tile, set_columns

MIN_RESET_POOL_SIZE = 64


class SimPlant:
    """A batch of simulated aircraft. See `Plant` for the members.

    Args:
        count: The number of aircraft.
        scenario: The distribution from which each reset draws an aircraft.
        active_channels: The axes of other channels are locked, as in RealFlight's Hover Trainer.
        seed: Seeds the resets, the gusts and the delay jitter.

    Attributes:
        table: Shape (`ROW_COUNT`, `count`). Its rows are those of `State`, then those of `Row`.
    """

    is_continuous = False
    privileged_names = tuple(
        Row(row).name for row in range(PRIVILEGED_ROWS.start, PRIVILEGED_ROWS.stop)
    )

    def __init__(
        self,
        count: int,
        scenario: Scenario,
        active_channels: Collection[Channel] = CHANNELS,
        seed: int | None = None,
    ) -> None:
        self.scenario = scenario
        self.active_channels = np.array([channel in active_channels for channel in CHANNELS])
        self.table = allocate_table(ROW_COUNT, count)
        self._tile = allocate_tile(TILE_ROW_COUNT)
        self.seed(seed)
        self.reset(np.ones(count, bool))

    @cached_property
    def state(self) -> Floats:
        return self.table[: len(State)]

    @cached_property
    def privileged_state(self) -> Floats:
        return self.table[PRIVILEGED_ROWS]

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached views, which would not alias the table of a copy."""
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("state", "privileged_state")
        }

    def seed(self, seed: int | np.random.Generator | None) -> None:
        """Restart the random streams. The current aircraft are unchanged."""
        self._rng = np.random.default_rng(seed)
        self._random_key = int(self._rng.integers(2**32))
        self._reset_pool = np.empty((ROW_COUNT, 0), np.float32)

    def step(self, controls: Floats, dt: float = STEP_S) -> None:
        """Advance by `dt` seconds with `controls`, of shape (4, count), on [-1, 1]."""
        self._random_key += 1
        step_dynamics(self._tile, self.table, controls, self.active_channels, dt, self._random_key)

    def reset(self, mask: Mask) -> None:
        """Replace the aircraft that `mask`, of shape (count,), selects with new samples."""
        (columns,) = mask.nonzero()
        reset_count = len(columns)
        if reset_count > self._reset_pool.shape[1]:
            # Sampling has a fixed overhead, and a few aircraft are reset at almost every step.
            pool_size = max(len(mask), MIN_RESET_POOL_SIZE)
            self._reset_pool = sample_initial_table(
                self.scenario, pool_size, self.active_channels, self._rng
            )
        set_columns(self.table, columns, self._reset_pool[:, :reset_count].copy())
        self._reset_pool = self._reset_pool[:, reset_count:]

    def set_state(self, state: FlightState, mask: Mask) -> None:
        """Copy the columns of `state` that `mask` selects. The actuators are unchanged."""
        self.state[:, mask] = state[:, mask]
        w, x, y, z = state[State.qw : State.qz + 1, mask]
        heading_rad = 2 * np.arctan2(z - x, w + y)  # inverts `compute_hover_attitude`
        self.table[Row.belly_north, mask] = np.cos(heading_rad)
        self.table[Row.belly_east, mask] = np.sin(heading_rad)

    def close(self) -> None:
        """Do nothing: the plant holds no resources."""

    def get_snapshot(self) -> dict[str, Any]:
        """Return the state from which `restore_snapshot` resumes bit for bit."""
        return {
            "table": self.table.copy(),
            "spares": self._reset_pool.copy(),
            "key": self._random_key,
            "rng": self._rng.bit_generator.state,
        }

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        self.table[:] = snapshot["table"]
        self._reset_pool = np.asarray(snapshot["spares"])
        self._random_key = snapshot["key"]
        self._rng.bit_generator.state = snapshot["rng"]
