"""`HoverCore` as a Gymnasium `Env` and `VectorEnv`."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from hoverpilot.envs.core import BuiltinCore, HoverCore, RewardFunction, SeedLike
from hoverpilot.envs.protocol import TaskEnvironment
from hoverpilot.envs.termination_names import TerminationName, TerminationNameArray
from hoverpilot.errors import HoverpilotError, suggest_nearest
from hoverpilot.flight.state import STEP_S, Floats, Mask
from hoverpilot.sim.options import SimOptions
from hoverpilot.sim.twin import Twin
from hoverpilot.task.kernel import OBSERVATION_LIMIT
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import IS_TERMINAL
from hoverpilot.task.tracker import StepResult

if TYPE_CHECKING:
    from hoverpilot.envs.rendering import Renderer

type Info = dict[str, Any]
INFO_GROUPS = ("features", "reward_terms", "privileged")
METADATA = {"render_modes": ["rgb_array"], "render_fps": round(1 / STEP_S)}
_IS_TERMINAL_ARRAY = np.array(IS_TERMINAL)


class BuiltinSettings(SimOptions, TaskOptions):
    """The keywords of a built-in environment."""


def _create_builtin_core(
    aircraft_count: int,
    reward_function: RewardFunction | None = None,
    twin: Twin | None = None,
    **keywords: Any,
) -> HoverCore:
    settings = BuiltinSettings.parse(keywords, "The environment")
    scenario = settings.build_scenario("calm", twin)
    return BuiltinCore(settings, scenario, aircraft_count, None, reward_function)


class _PolicyEnvironmentAdapter:
    """Gives a policy's own `TaskEnvironment` the stepping interface of `HoverCore`."""

    def __init__(self, env: TaskEnvironment, action_count: int) -> None:
        self._env = env
        self._action_shape = (env.aircraft_count, action_count)

    @property
    def observation(self) -> Floats:
        return self._env.observe()["policy"].copy()

    def step(self, actions: Floats) -> StepResult:
        if actions.shape != self._action_shape or not np.isfinite(actions).all():
            raise HoverpilotError(f"Give actions as {self._action_shape} numbers from -1 to 1.")
        rewards, terminations = self._env.step(actions)
        return StepResult(self.observation, rewards, terminations)

    def reset(self, mask: Mask | None, in_place: bool = False) -> None:
        self._env.reset(mask)

    def seed(self, seed: SeedLike) -> None:
        self._env.seed(seed)


class _EnvironmentMixin:
    """The code that the single and the vector environment share."""

    make_core: ClassVar[Callable[..., HoverCore]] = staticmethod(_create_builtin_core)
    """Creates the core from the aircraft count and the environment's keywords."""

    def _initialize(
        self, aircraft_count: int, render_mode: str | None, info: Collection[str], settings: Info
    ) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        """Create the core, and return the observation and action spaces of one aircraft."""
        if render_mode not in (None, "rgb_array"):
            raise HoverpilotError(f"There is no render_mode {render_mode!r}; use 'rgb_array'.")
        self.render_mode = render_mode
        self._info_groups = {info} if isinstance(info, str) else set(info)
        if unknown_groups := self._info_groups - set(INFO_GROUPS):
            group = unknown_groups.pop()
            hint = suggest_nearest(group, INFO_GROUPS)
            raise HoverpilotError(f"info cannot hold {group!r}; {hint}")
        spec = settings.pop("policy_spec", None)  # from `Policy.make_env`
        self.core = type(self).make_core(aircraft_count, **settings)
        self.observation_names = tuple(self.core.task.observations())
        self.action_names = self.core.task.mode.channels
        self._batch: HoverCore | _PolicyEnvironmentAdapter = self.core
        if spec is not None:
            spec = spec.model_copy(update={"task": self.core.task})
            self.observation_names = tuple(spec.get_observation_scales())
            self.action_names = spec.get_action_names()
            policy_environment = spec.create_environment(self.core, privileged=False)
            self._batch = _PolicyEnvironmentAdapter(policy_environment, len(self.action_names))
        names_by_code = self.core.task.get_termination_names()
        names = [names_by_code.get(code) for code in range(1, len(IS_TERMINAL))]
        self._termination_names = np.array([None, *names])
        self._current_rng: np.random.Generator | None = None
        observation_shape = (len(self.observation_names),)
        observation_space = Box(-OBSERVATION_LIMIT, OBSERVATION_LIMIT, observation_shape)
        return observation_space, Box(-1.0, 1.0, (len(self.action_names),))

    def set_command(self, command: ArrayLike | None = None, **rows: ArrayLike) -> None:
        """Set the setpoint; see `HoverCore.set_command`."""
        self.core.set_command(command, **rows)

    def _reset_batch(
        self, rng: np.random.Generator, options: Info, mask: Mask | None = None
    ) -> None:
        """Reset the aircraft in `mask`. Reseed them if Gymnasium has replaced its `rng`."""
        with self._apply_reset_options(options):
            if rng is not self._current_rng:
                self._current_rng = rng
                self._batch.seed(rng)
            self._batch.reset(mask)

    def _apply_reset_options(self, options: Info) -> AbstractContextManager[None]:
        """Validate the `options` of `reset`, and return a context in which they apply."""
        for name in options:
            if name != "state":
                raise HoverpilotError(
                    f"reset has no option {name!r}; use 'state', or give settings to `make`."
                )
        if not options:
            return nullcontext()
        if not isinstance(self.core, BuiltinCore):
            raise HoverpilotError(
                "A real-time simulator cannot be reset to a state; remove the option 'state'."
            )
        return self.core.override_initial_state(options["state"])

    def _collect_info_groups(self) -> dict[str, dict[str, Floats]]:
        """Return the requested groups, each as arrays of shape (aircraft_count,) by name."""
        if not self._info_groups:
            return {}
        features = self.core.features
        plant = self.core.plant
        named_rows = {
            "features": features.items(),
            "reward_terms": zip(features.reward_term_names, features.reward_terms, strict=True),
            "privileged": zip(plant.privileged_names, plant.privileged_state, strict=True),
        }
        return {
            group: {name: row.copy() for name, row in named_rows[group]}
            for group in self._info_groups
        }

    @cached_property
    def _renderer(self) -> Renderer:
        from hoverpilot.envs.rendering import Renderer  # imports Pillow

        return Renderer(self.core.task.radius_m)


class BuiltinEnv(_EnvironmentMixin, gymnasium.Env[Floats, ArrayLike]):
    """One aircraft. `info` selects from `INFO_GROUPS`; `settings` are `BuiltinSettings`."""

    metadata = METADATA

    def __init__(
        self, render_mode: str | None = None, info: Collection[str] = (), **settings: Any
    ) -> None:
        self.observation_space, self.action_space = self._initialize(1, render_mode, info, settings)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Floats, Info]:
        super().reset(seed=seed)
        self._reset_batch(self.np_random, options or {})
        return self._batch.observation[0], self._get_info()

    def step(self, action: ArrayLike) -> tuple[Floats, float, bool, bool, Info]:
        actions = np.array(action, np.float32, ndmin=2)
        observations, rewards, terminations = self._batch.step(actions)
        termination = terminations.item()
        info = self._get_info()
        if termination:
            info["ending"] = TerminationName(self._termination_names[termination])
        terminated = IS_TERMINAL[termination]
        truncated = termination > 0 and not terminated
        return observations[0], rewards.item(), terminated, truncated, info

    def _get_info(self) -> Info:
        info = self.core.get_info()
        for group, rows in self._collect_info_groups().items():
            info[group] = {name: row.item() for name, row in rows.items()}
        return info

    def render(self) -> Any:
        if not self.render_mode:
            return None
        return self._renderer.render_frame(self.core.features.table, 0)

    def close(self) -> None:
        self.core.close()


def _add_info_masks(values: Info, mask: Mask) -> Info:
    """Return `values` as a vector `info`, in which `_key` masks the aircraft that have `key`."""
    info = {
        key: _add_info_masks(value, mask) if isinstance(value, dict) else value
        for key, value in values.items()
    }
    return info | {f"_{key}": mask for key in values}


class BuiltinVectorEnv(_EnvironmentMixin, VectorEnv):
    """`num_envs` aircraft, with any `autoreset_mode`. `max_episode_steps` replaces `episode_s`."""

    def __init__(
        self,
        num_envs: int = 1,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        info: Collection[str] = (),
        **settings: Any,
    ) -> None:
        if num_envs < 1:
            raise HoverpilotError(f"num_envs cannot be {num_envs}; use at least one.")
        if max_episode_steps is not None:
            settings["episode_s"] = max_episode_steps * STEP_S
        self.num_envs = num_envs
        self._autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = METADATA | {"autoreset_mode": self._autoreset_mode}
        spaces = self._initialize(num_envs, render_mode, info, settings)
        self.single_observation_space, self.single_action_space = spaces
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._done_mask = np.zeros(num_envs, bool)
        self._all_mask = np.ones(num_envs, bool)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Floats, Info]:
        options = dict(options or {})
        mask = np.array(options.pop("reset_mask", self._all_mask))
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise HoverpilotError(f"reset_mask must be an array of {self.num_envs} booleans.")
        if isinstance(seed, Sequence | np.ndarray):
            seed = self._combine_seeds(seed)
        super().reset(seed=seed)
        self._reset_batch(self.np_random, options, mask)
        self._done_mask = self._done_mask & ~mask
        return self._batch.observation, _add_info_masks(self._get_info(), mask)

    def _combine_seeds(self, seeds: Collection[int | None]) -> int | None:
        """Return one seed for the random stream that all aircraft share, or None without any."""
        if len(seeds) != self.num_envs:
            raise HoverpilotError(f"Give one seed, or a list of {self.num_envs}.")
        entropy = [seed for seed in seeds if seed is not None]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0]) if entropy else None

    def step(self, actions: ArrayLike) -> tuple[Floats, Floats, Mask, Mask, Info]:
        actions = np.ascontiguousarray(actions, np.float32)
        observations, rewards, terminations = self._batch.step(actions)
        if self._autoreset_mode is AutoresetMode.NEXT_STEP:
            (reset_indices,) = self._done_mask.nonzero()
            if len(reset_indices):
                self._batch.reset(self._done_mask, in_place=True)
                rewards[reset_indices] = 0
                terminations[reset_indices] = 0
        done_mask = self._done_mask = terminations > 0
        info_values = self._get_info()
        info = _add_info_masks(info_values, self._all_mask) if info_values else {}
        terminated = np.zeros(self.num_envs, bool)
        (done_indices,) = done_mask.nonzero()
        if len(done_indices):
            codes = terminations[done_indices]
            terminated[done_indices] = _IS_TERMINAL_ARRAY[codes]
            names = np.empty(self.num_envs, object).view(TerminationNameArray)
            names[done_indices] = self._termination_names[codes]
            if self._autoreset_mode is AutoresetMode.SAME_STEP:
                self._batch.reset(done_mask)
                final = {"final_obs": observations, "final_info": info_values | {"ending": names}}
                info = _add_info_masks(self._get_info(), self._all_mask)
                info |= _add_info_masks(final, done_mask)
            info |= {"ending": names, "_ending": done_mask.copy()}
        truncated = done_mask ^ terminated
        return self._batch.observation, rewards, terminated, truncated, info

    def _get_info(self) -> Info:
        info = {key: np.full(self.num_envs, value) for key, value in self.core.get_info().items()}
        return info | self._collect_info_groups()

    def render(self) -> Any:
        """Return a frame for each aircraft, or None without a `render_mode`."""
        if not self.render_mode:
            return None
        table = self.core.features.table
        return tuple(self._renderer.render_frame(table, index) for index in range(self.num_envs))

    def close_extras(self, **kwargs: Any) -> None:
        self.core.close()
