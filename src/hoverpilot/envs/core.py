"""A plant combined with the task: observations, rewards and terminations for a batch."""

from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoverpilot.errors import HoverpilotError, suggest_nearest
from hoverpilot.flight.log import RecordingPlant
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import (
    FlightState,
    Floats,
    Mask,
    Plant,
    PlantWrapper,
    is_origin_preserved,
)
from hoverpilot.sim.conditions import Scenario
from hoverpilot.sim.explicit_state import parse_state
from hoverpilot.sim.plant import SimPlant
from hoverpilot.task.goal import GoalSampler, parse_goal
from hoverpilot.task.kernel import write_actions_to_controls
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import Memory, Termination
from hoverpilot.task.setpoint_sampler import SetpointSampler
from hoverpilot.task.tracker import FeatureTracker, NoisyFeatureTracker, StepResult

type SeedLike = int | np.random.Generator | None
type RewardFunction = Callable[[Mapping[str, Floats]], ArrayLike]
"""Maps the features by name, each of shape (aircraft_count,), to an additional reward."""


def _unwrap_plant(plant: Plant) -> list[Plant]:
    """Return `plant` and every plant that it wraps, from the outermost to the innermost."""
    layers = [plant]
    while isinstance(layer := layers[-1], PlantWrapper):
        layers.append(layer.plant)
    return layers


class HoverCore:
    """Evaluates `task` on the aircraft of `plant`. `reward_function` adds to the task's reward.

    `step` never resets, so it always returns the true next observation.
    """

    def __init__(
        self, plant: Plant, task: TaskOptions, reward_function: RewardFunction | None = None
    ) -> None:
        layers = _unwrap_plant(plant)
        scenario: Scenario = layers[-1].scenario if isinstance(layers[-1], SimPlant) else ()
        starts_in_hover = all(conditions.start.attitude == "hover" for conditions in scenario)
        if task.arena_radius_m is None and not starts_in_hover:
            task = task.model_copy(update={"arena_radius_m": 0.0})
        self.plant = plant
        self.task = task
        self.reward_function = reward_function
        self.aircraft_count = plant.state.shape[1]
        self.features = FeatureTracker(task, self.aircraft_count)
        """The noise-free features, which determine rewards, terminations and metrics."""
        self.command = self.features.setpoint
        """The setpoint of the next state, shape (len(Setpoint), aircraft_count). Write in place."""
        self.resumed = False
        """Whether the last reset continued an interrupted flight, with its origin and heading."""
        self.resume_command: Floats | None = None
        """The setpoint that such a reset restores: by default, that of the interrupted step."""
        self.sampler = SetpointSampler(task, self.command) if task.command_scale else None
        self._goal_sampler: GoalSampler | None = None
        if task.goal:
            self._goal_sampler = GoalSampler(parse_goal(task.goal, task.mode), task.radius_m)
        has_noise = bool(scenario) and any(task.noise.values())
        self._noisy_features = NoisyFeatureTracker(task, self.features) if has_noise else None
        self.recorder = next((layer for layer in layers if isinstance(layer, RecordingPlant)), None)
        if self.recorder:
            self.recorder.setpoint = self.command
            self.recorder.arena_radius_m = task.radius_m
        self.observation = np.zeros((self.aircraft_count, len(task.observations())), np.float32)
        initial_controls = np.array(task.get_initial_controls(), np.float32)
        self.controls = initial_controls[:, None].repeat(self.aircraft_count, 1)
        """The last applied controls, of shape (4, aircraft_count)."""
        self._active_channel_indices = np.array(task.mode.channel_indices, np.intp)
        self._action_shape = (self.aircraft_count, len(self._active_channel_indices))
        HoverCore.seed(self, 0)

    @property
    def measured_state(self) -> Floats:
        """The plant's state, with the task's sensor noise if it has any."""
        state = self.plant.state
        return state if self._noisy_features is None else self._noisy_features.table[: len(state)]

    def step(self, actions: Floats) -> StepResult:
        """Apply `actions`, of shape (aircraft_count, active channel count), clipped to [-1, 1]."""
        if actions.shape != self._action_shape:
            raise HoverpilotError(f"Actions have shape {actions.shape}; give {self._action_shape}.")
        if not write_actions_to_controls(actions, self._active_channel_indices, self.controls):
            raise HoverpilotError("An action is NaN or infinite; give numbers from -1 to 1.")
        if self.sampler:
            self.sampler.advance(self.features.table)
        self.plant.step(self.controls)
        if self.plant.is_continuous:
            self.resume_command = self.command.copy()
        result = self.features.update(self.plant.state, self.controls)
        if self._noisy_features is not None:
            noisy_result = self._noisy_features.update(self.plant.state, self.controls)
            result = StepResult(noisy_result.observation, result.reward, result.termination)
        if self.reward_function is not None:
            self._add_reward(result.reward, self.reward_function(self.features))
        self.observation = result.observation
        return result

    def _add_reward(self, reward: Floats, extra_reward: Any) -> None:
        """Add `extra_reward`, the return value of `reward_function`, to `reward` in place."""
        try:
            np.add(reward, extra_reward, out=reward)
        except TypeError, ValueError:
            if hasattr(extra_reward, "shape"):
                description = f"shape {extra_reward.shape}"
            else:
                description = f"{extra_reward!r:.40}"
            raise HoverpilotError(
                f"reward_function returned {description}; return a number, or an array of shape "
                f"({self.aircraft_count},)."
            ) from None

    def reset(self, mask: Mask | None = None, in_place: bool = False) -> Mask:
        """Start new episodes for `mask`, or for all aircraft. Return those that start a new flight.

        On a continuous plant, an aircraft that reached the time limit continues its flight, with
        its origin, integrals and last action. One that was interrupted but not repositioned keeps
        its origin too (see `resumed`), but counts as a new flight, as its history has a gap.

        `in_place` overwrites the observation array of the last step, which avoids a copy.
        """
        reset_mask = np.ones(self.aircraft_count, bool) if mask is None else mask
        if self.plant.is_continuous:
            continuing_mask = self.continue_after_time_limit(reset_mask)
            reset_mask = reset_mask & ~continuing_mask
            if self._goal_sampler:
                self._reset_setpoints(continuing_mask.nonzero()[0])
        if not in_place:
            self.observation = self.observation.copy()
        (columns,) = reset_mask.nonzero()
        self.resumed = False
        if len(columns):
            self._reset_plant(reset_mask)
            if self._resume_interrupted_flight():
                return reset_mask
            self._reset_setpoints(columns)
            self.observation[columns] = self.features.reset_columns(self.plant.state, columns)
            if self._noisy_features is not None:
                self.observation[columns] = self._noisy_features.reset_columns(
                    self.plant.state, columns
                )
        return reset_mask

    def _reset_plant(self, mask: Mask) -> None:
        self.plant.reset(mask)

    def _reset_setpoints(self, columns: NDArray[np.intp]) -> None:
        """Sample a goal for the aircraft in `columns`, and restart their trajectories from it."""
        if self._goal_sampler:
            self.command[:, columns] = self._goal_sampler.sample_setpoints(len(columns))
            if self.sampler:
                self.sampler.sample_segments(columns, self.plant.state)
        elif self.sampler:
            self.sampler.reset_setpoints(columns, self.plant.state)

    def _resume_interrupted_flight(self) -> bool:
        """Continue the flight if the plant's reset preserved its origin, and return `resumed`."""
        if self.resume_command is not None and is_origin_preserved(self.plant):
            self.resumed = bool(
                (self.features.table[Memory.ending] == Termination.interrupted).all()
            )
            if self.resumed:
                self.command[:] = self.resume_command
                self.observation[:] = self.features.resume(self.plant.state)
        return self.resumed

    def continue_after_time_limit(self, mask: Mask) -> Mask:
        """Restart the step count of the aircraft in `mask` at their time limit, and return them."""
        table = self.features.table
        continuing_mask = mask & (table[Memory.ending] == Termination.time_limit)
        table[Memory.steps, continuing_mask] = 0
        table[Memory.ending, continuing_mask] = Termination.none
        return continuing_mask

    def set_command(self, command: ArrayLike | None = None, **rows: ArrayLike) -> None:
        """Set the setpoint from the next step on, and stop sampling it. Omitted rows are 0.

        `command` has shape (len(Setpoint), aircraft_count), or (len(Setpoint),) for all aircraft.
        `rows` are named as in `Setpoint`, each a number or an array of shape (aircraft_count,).
        """
        table = np.zeros_like(self.command)
        try:
            if command is not None:
                columns = np.asarray(command, np.float32).T
                table.T[:] = columns if columns.shape[-1:] == (len(Setpoint),) else np.nan
            for name, value in rows.items():
                table[Setpoint[name]] = value
        except KeyError:
            hint = suggest_nearest(name, Setpoint.__members__)
            raise HoverpilotError(f"A command has no {name!r}; {hint}") from None
        except TypeError, ValueError:
            table[:] = np.nan
        if not np.isfinite(table).all():
            raise HoverpilotError(
                f"Give a command as {len(Setpoint)} rows, each of 1 or "
                f"{self.aircraft_count} finite numbers."
            )
        self.sampler = None
        self._goal_sampler = None
        self.command[:] = table
        if self.resume_command is not None:
            self.resume_command = table

    def truncate_episodes(self) -> None:
        """Mark every running episode as having reached its time limit."""
        terminations = self.features.table[Memory.ending]
        terminations[terminations == Termination.none] = Termination.time_limit

    def seed(self, seed: SeedLike) -> None:
        """Make the episodes after the next reset repeatable, if the plant is deterministic."""
        for component in self._get_random_components():
            # Child streams are independent of the plant's, and do not advance it.
            noise_rng, sampler_rng = np.random.default_rng(seed).spawn(2)
            if component is self._goal_sampler:
                (component.rng,) = sampler_rng.spawn(1)
            else:
                component.rng = sampler_rng if component is self.sampler else noise_rng

    def _get_random_components(self) -> list[SetpointSampler | NoisyFeatureTracker | GoalSampler]:
        components = (self.sampler, self._noisy_features, self._goal_sampler)
        return [component for component in components if component is not None]

    def get_info(self) -> dict[str, Any]:
        """Return the plant's entries for the `info` of a Gymnasium step."""
        return {}

    def close(self) -> None:
        """Close the plant."""
        self.plant.close()


class BuiltinCore(HoverCore):
    """`task` on `count` built-in aircraft from `scenario`, with seeding and snapshots."""

    plant: SimPlant
    _initial_state: FlightState | None = None

    def __init__(
        self,
        task: TaskOptions,
        scenario: Scenario,
        count: int,
        seed: int | None = None,
        reward_function: RewardFunction | None = None,
    ) -> None:
        super().__init__(SimPlant(count, scenario, task.mode.channels, seed), task, reward_function)
        super().seed(seed)

    def seed(self, seed: SeedLike) -> None:
        self.plant.seed(seed)
        super().seed(seed)

    @contextmanager
    def override_initial_state(self, state: Mapping[str, ArrayLike] | ArrayLike) -> Generator[None]:
        """Make each reset within the context start from `state`; see `parse_state`."""
        self._initial_state = parse_state(state, self.aircraft_count)
        try:
            yield
        finally:
            self._initial_state = None

    def _reset_plant(self, mask: Mask) -> None:
        self.plant.reset(mask)
        if self._initial_state is not None:
            self.plant.set_state(self._initial_state, mask)

    def _get_state_arrays(self) -> dict[str, np.ndarray]:
        """Return the task's mutable arrays, by their keys in a snapshot."""
        arrays = {"features": self.features.table, "command": self.command}
        if self.sampler:
            arrays["segments"] = self.sampler.segments.view(np.float64)
            arrays["scale"] = self.sampler.scale
        if self._noisy_features is not None:
            arrays["sensed"] = self._noisy_features.table
        return arrays

    def get_snapshot(self) -> dict[str, Any]:
        """Return a copy of all state that later steps depend on."""
        return {
            "plant": self.plant.get_snapshot(),
            "observation": self.observation.copy(),
            "arrays": {name: array.copy() for name, array in self._get_state_arrays().items()},
            "rngs": [
                component.rng.bit_generator.state for component in self._get_random_components()
            ],
        }

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        """Restore `snapshot`. Raise `ValueError`, and change nothing, if its shapes differ."""
        arrays = self._get_state_arrays()
        stored_arrays = snapshot.get("arrays", {})
        expected_shapes = {name: array.shape for name, array in arrays.items()}
        stored_shapes = {name: array.shape for name, array in stored_arrays.items()}
        rng_count = len(self._get_random_components())
        if stored_shapes != expected_shapes or len(snapshot["rngs"]) != rng_count:
            raise ValueError("The snapshot is of another task.")
        self.plant.restore_snapshot(snapshot["plant"])
        self.observation = np.asarray(snapshot["observation"]).copy()
        for name, array in arrays.items():
            array[:] = stored_arrays[name]
        for component, state in zip(self._get_random_components(), snapshot["rngs"], strict=True):
            component.rng.bit_generator.state = state
