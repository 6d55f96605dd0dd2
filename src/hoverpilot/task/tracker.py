"""Runs the task kernel on a batch of aircraft from any plant, or on a flight log."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hoverpilot.errors import HoverpilotError, suggest_nearest
from hoverpilot.flight.log import FlightLog
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import STEP_S, Event, FlightState, Floats, State
from hoverpilot.support.kernels import allocate_table, allocate_tile, set_columns
from hoverpilot.task.expressions import Opcode
from hoverpilot.task.kernel import OPERATION_DTYPE, SCALED_ROW_DTYPE, compute_task_step
from hoverpilot.task.metrics import evaluate_expression
from hoverpilot.task.modes import CONTROL_MODES, ControlModeName
from hoverpilot.task.options import SensorNoise, TaskOptions
from hoverpilot.task.rows import FIRST_REGISTER_ROW, IS_FAILURE, ROW_COUNT, Feature, Memory

NOISY_POSITION_RESOLUTION_M = 1e3
"""So coarse that the velocity estimate follows the reported velocity, not position differences."""

_REPORTED_VELOCITY_ROWS = slice(State.velocity_north, State.velocity_down + 1)
_ESTIMATED_VELOCITY_ROWS = slice(Memory.velocity, Memory.velocity + 3)
_ATTITUDE_ROWS = slice(State.qw, State.qz + 1)


class StepResult(NamedTuple):
    """The outputs of one step. The arrays are newly allocated, so a caller can keep them."""

    observation: Floats
    """(aircraft, observations)"""
    reward: Floats
    """(aircraft,)"""
    termination: NDArray[np.int8]
    """(aircraft,): a `Termination` or a custom termination code."""


class FeatureTracker(Mapping[str, Floats]):
    """Computes a task's features, observations, rewards and terminations from successive states.

    As a mapping, it returns a feature's values by name, with shape (aircraft,). Those of a built-in
    feature are a view of `table`, which the next step overwrites.
    """

    def __init__(self, options: TaskOptions, aircraft_count: int) -> None:
        reward_terms = options.get_reward_terms()
        program = options.create_program_with_terminations()
        # Terminations come first, because rewards can read their codes and the `failed` feature.
        for code, condition in options.get_termination_terms().values():
            program.emit(
                Opcode.terminate, program.add_expression(condition), IS_FAILURE[code], code
            )
        for stage in options.stages:  # A stage must latch even if only a metric refers to it.
            program.add_expression(stage)
        reward_rows = [
            (program.add_expression(expression), weight)
            for weight, expression in reward_terms.values()
        ]
        observation_rows = [
            (program.add_expression(name), 1 / scale)
            for name, scale in options.observations().items()
        ]

        self.reward_term_names = tuple(reward_terms)
        self.table = allocate_table(ROW_COUNT + len(reward_terms), aircraft_count)
        """The rows of `State`, `Feature` and `Memory`, followed by `reward_terms`."""
        self.setpoint = allocate_table(len(Setpoint), aircraft_count)
        """The setpoint against which the next state's errors are computed. Write it in place."""
        self._options = options
        self._feature_names = program.get_names()
        self._initial_controls = np.array(options.get_initial_controls(), np.float32)[:, None]
        self._tile = allocate_tile(
            FIRST_REGISTER_ROW + len(program.operations) + len(observation_rows)
        )
        self._step_limit = float(round(options.episode_s / STEP_S))
        self._used_row_count = Memory.stages + len(options.stages)
        self._operations = np.array(program.operations, OPERATION_DTYPE)
        self._reward_rows = np.array(reward_rows, SCALED_ROW_DTYPE)
        self._observation_rows = np.array(observation_rows, SCALED_ROW_DTYPE)

    @property
    def reward_terms(self) -> Floats:
        """The weighted reward terms, a row for each of `reward_term_names`."""
        return self.table[ROW_COUNT:]

    @property
    def reference_heading(self) -> NDArray[np.complex128]:
        """Each aircraft's forward direction, as a unit vector north + i east."""
        north = self.table[Memory.belly_north].astype(float)
        return north + 1j * self.table[Memory.belly_east]

    def update(self, state: FlightState, controls: Floats) -> StepResult:
        """Advance to `state`, which resulted from `controls` of shape (4, aircraft)."""
        return self._compute_step(self.table, state, controls, self.setpoint)

    def reset_columns(self, state: FlightState, columns: NDArray[np.intp]) -> Floats:
        """Clear the history of the aircraft in `columns`, and return their first observations."""
        table = np.zeros((len(self.table), len(columns)), np.float32)
        controls = self._initial_controls.repeat(len(columns), 1)
        setpoint = self.setpoint.take(columns, 1)
        result = self._compute_step(table, state.take(columns, 1), controls, setpoint)
        set_columns(self.table, columns, table)
        return result.observation

    def resume(self, state: FlightState) -> Floats:
        """Begin a new episode in the same flight, after a gap, and return the observations.

        The heading reference, integrals, stages and last controls are preserved. Positions cannot
        be differenced across the gap, so the velocity is the one that `state` reports.
        """
        self.table[: len(State)] = state
        self.table[_ESTIMATED_VELOCITY_ROWS] = state[_REPORTED_VELOCITY_ROWS]
        self.table[Memory.steps] = 0
        last_controls = self.table[Feature.aileron : Feature.rudder + 1].copy()
        return self.update(state, last_controls).observation

    def _compute_step(
        self, table: Floats, state: FlightState, controls: Floats, setpoint: Floats
    ) -> StepResult:
        """Run the kernel, which updates `table` in place."""
        aircraft_count = table.shape[1]
        result = StepResult(
            np.empty((aircraft_count, len(self._observation_rows)), np.float32),
            np.empty(aircraft_count, np.float32),
            np.empty(aircraft_count, np.int8),
        )
        compute_task_step(
            table,
            state,
            controls,
            setpoint,
            self._tile,
            self._step_limit,
            self._used_row_count,
            self._operations,
            self._reward_rows,
            self._observation_rows,
            *result,
        )
        return result

    def __getitem__(self, name: str) -> Floats:
        if name in Feature.__members__ or name not in self._feature_names:
            return self.table[Feature[name]]  # An unknown name raises KeyError here.
        return evaluate_expression(name, self.table, self._options)

    def __iter__(self) -> Iterator[str]:
        return iter(self._feature_names)

    def __len__(self) -> int:
        return len(self._feature_names)


class NoisyFeatureTracker(FeatureTracker):
    """Computes observations from states with sensor noise.

    It shares the setpoint of the noise-free `reference` tracker, which provides the rewards and
    terminations.
    """

    def __init__(self, options: TaskOptions, reference: FeatureTracker) -> None:
        super().__init__(options, reference.table.shape[1])
        self.setpoint = reference.setpoint
        self.rng = np.random.default_rng()
        self._reference = reference
        noise = SensorNoise(**options.noise)
        standard_deviations = [
            noise.position_m,
            noise.velocity_mps,
            np.radians(noise.attitude_deg / 2),  # Quaternion components are half-angles.
            np.radians(noise.rate_dps),
        ]
        self._standard_deviations = np.array(standard_deviations, np.float32)[:, None, None]

    def reset_columns(self, state: FlightState, columns: NDArray[np.intp]) -> Floats:
        """Reset, and copy the forward direction from `reference`, which must be reset first."""
        observation = super().reset_columns(state, columns)
        for row in (Memory.belly_north, Memory.belly_east):
            self.table[row, columns] = self._reference.table[row, columns]
        self.table[_ESTIMATED_VELOCITY_ROWS, columns] = self.table[_REPORTED_VELOCITY_ROWS, columns]
        return observation

    def _compute_step(
        self, table: Floats, state: FlightState, controls: Floats, setpoint: Floats
    ) -> StepResult:
        return super()._compute_step(table, self._add_noise(state), controls, setpoint)

    def _add_noise(self, state: FlightState) -> FlightState:
        """Return a copy of `state` with noise on position, velocity, attitude and body rates."""
        noise_shape = (len(self._standard_deviations), 3, state.shape[1])
        noise = self._standard_deviations * self.rng.standard_normal(noise_shape, np.float32)
        position_noise, velocity_noise, attitude_noise, rate_noise = noise
        noisy_state = state.copy()
        noisy_state[State.north : State.down + 1] += position_noise
        noisy_state[State.height] -= position_noise[2]
        noisy_state[_REPORTED_VELOCITY_ROWS] += velocity_noise
        noisy_state[State.p : State.r + 1] += rate_noise
        noisy_state[State.resolution] = NOISY_POSITION_RESOLUTION_M

        # Multiply the attitude by the small body-frame rotation (1, roll, pitch, yaw).
        w, x, y, z = state[_ATTITUDE_ROWS]
        roll, pitch, yaw = attitude_noise
        attitude = noisy_state[_ATTITUDE_ROWS]
        attitude += roll * [-x, w, z, -y] + pitch * [-y, -z, w, x] + yaw * [-z, y, -x, w]
        attitude /= np.linalg.norm(attitude, axis=0)
        return noisy_state


def get_logged_mode(log: FlightLog) -> ControlModeName:
    """Return the log's control mode, or raise `HoverpilotError` if it is unknown."""
    for name in CONTROL_MODES:
        if name == log.control_mode:
            return name
    hint = suggest_nearest(log.control_mode, CONTROL_MODES)
    raise HoverpilotError(f"The log's control_mode {log.control_mode!r} is unknown; {hint}")


def get_logged_task(log: FlightLog) -> TaskOptions:
    """Return the default task for the log's control mode and arena radius."""
    return TaskOptions(control_mode=get_logged_mode(log), arena_radius_m=log.arena_radius_m)


def compute_logged_features(log: FlightLog, task: TaskOptions | None = None) -> Floats:
    """Replay `log`, and return its feature table with shape (ROW_COUNT, steps).

    `task` defaults to `get_logged_task(log)`.
    """
    task = task or get_logged_task(log)
    task_without_rewards = task.model_copy(update={"default_rewards": False, "reward": {}})
    tracker = FeatureTracker(task_without_rewards, 1)
    states = log.state.T.copy()[:, :, None]
    controls = log.controls.T.copy()[:, :, None]
    features = np.empty((len(states), ROW_COUNT), np.float32)
    for flight in log.get_flight_slices():
        for index in range(flight.start, flight.stop):
            state = states[index]
            tracker.setpoint[:, 0] = log.setpoint[:, index]
            if index == flight.start:
                tracker.reset_columns(state, np.arange(1))
            elif states[index - 1, State.event, 0] == Event.interrupted and state[State.dt, 0] == 0:
                tracker.resume(state)
            else:
                tracker.update(state, controls[index])
            features[index] = tracker.table[:, 0]
    return features.T
