"""`Policy`, its specification, and the implementations that do not need torch."""

import copy
import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from hoverpilot.backends.registry import get_backend
from hoverpilot.envs.core import HoverCore
from hoverpilot.envs.protocol import ArrayGroups, TaskEnvironment
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import ChannelOptions
from hoverpilot.flight.state import Floats, Mask
from hoverpilot.identification.control_range import ControlRanges, estimate_control_ranges
from hoverpilot.pilot.control_loop import ControlLoop
from hoverpilot.pilot.episodes import Flights
from hoverpilot.pilot.onnx_session import SingleInputModel, open_session
from hoverpilot.pilot.options import NEEDS_SIMULATOR_MESSAGE
from hoverpilot.pilot.policy_function import PolicyFunction
from hoverpilot.pilot.task_overrides import override_task
from hoverpilot.sim.options import SimOptions
from hoverpilot.sim.twin import Twin
from hoverpilot.support.files import check_format_version
from hoverpilot.support.options import Options
from hoverpilot.support.plugins import get_plugin_entries
from hoverpilot.task.options import TaskOptions

ENVIRONMENTS = {
    "task": "hoverpilot.envs.protocol:TaskEnvironment",
    "universal": "hoverpilot.pilot.universal:UniversalEnvironment",
}
"""The environment classes that a preset can select. Checkpoints store the keys."""

ONNX_FORMAT = 2
ONNX_INPUTS = ("observation", "memory", "first")
ONNX_OUTPUTS = ("action", "next_memory")
_FORMAT_1_THROTTLE_CONTROL = 0.1
"""The fixed throttle, on [-1, 1], of a format 1 export that stores none."""


class PolicySpec(Options):
    """Everything except the weights that is needed to rebuild a policy and its environment."""

    task: TaskOptions
    preset: str = ""
    hidden_sizes: tuple[int, ...] = ()
    frames: int = 1
    """The number of consecutive observations that the policy receives."""
    seed: int = 0
    """The seed of the initial weights."""
    environment: str = "task"
    """A key of `ENVIRONMENTS`, or of a plugin's."""
    environment_settings: dict[str, Any] = {}
    privileged: tuple[str, ...] = ()
    """The names of the columns of the `privileged` observation group."""
    twin: Twin | None = None
    """The aircraft of the training, or None for the default."""
    condition_overrides: dict[str, Any] = {}
    """The task's wind, `start` and `spreads`, from `SimOptions.get_condition_overrides`."""
    channels: ChannelOptions = ChannelOptions()
    delay_s: float | None = None
    """The maximum control delay of the training, or None if it is unknown."""
    control_ranges: ControlRanges = {}
    """The effectiveness and trim of the training's aircraft. Use `get_control_ranges`."""
    has_disturbance_observer: bool = False
    """Whether the gains of preset `none` act through a `DisturbanceObserver`."""

    def get_control_ranges(self) -> ControlRanges:
        """Return the ranges into which a real-time flight scales the aircraft; empty for none.

        A file that stores no ranges gets those of its twin or of the default scenario, unless it
        was trained only in real time, and so without scaling on the user's own aircraft.
        """
        if self.environment == "universal":
            return {}  # its autopilot identifies the aircraft
        if self.control_ranges or self.delay_s is None:
            return self.control_ranges
        options = SimOptions().inherit_conditions(self.condition_overrides)
        return estimate_control_ranges(options.build_scenario("wide", self.twin))

    def get_environment_class(self) -> type[TaskEnvironment]:
        """Import and return the class that `environment` names."""
        class_paths = ENVIRONMENTS | get_plugin_entries("ENVIRONMENTS")
        if self.environment not in class_paths:
            raise HoverpilotError(
                f"This policy needs {self.environment!r}, which is not installed; upgrade or "
                "reinstall hoverpilot."
            )
        return resolve_name(class_paths[self.environment])

    def get_observation_scales(self) -> dict[str, float]:
        """Return the name and the scale of each observation column."""
        return self.get_environment_class().get_observation_scales(
            self.task, **self.environment_settings
        )

    def get_action_names(self) -> tuple[str, ...]:
        """Return the name of each action column."""
        return self.get_environment_class().get_action_names(self.task, **self.environment_settings)

    def create_environment(
        self, core: HoverCore, privileged: bool, seed: int | None = None
    ) -> TaskEnvironment:
        """Wrap `core` in the policy's environment. `privileged` adds that observation group."""
        privileged_names = self.privileged if privileged else ()
        environment_class = self.get_environment_class()
        return environment_class(core, privileged_names, seed, **self.environment_settings)

    def to_dict(self) -> dict[str, Any]:
        """Return JSON values. Most task defaults are omitted, so renaming one breaks no file."""
        always_stored = self.task.model_dump(include={"control_mode", "elevator_fixed_throttle"})
        task = self.task.model_dump(mode="json", exclude_defaults=True) | always_stored
        twin = self.twin and self.twin.model_dump(mode="json", exclude_unset=True)
        return self.model_dump(mode="json") | {"task": task, "twin": twin}


class Policy:
    """Maps observations to actions for the task of `spec`. Subclasses define `compute_actions`.

    `task`, `twin`, `channels`, `delay_s` and `condition_overrides` are those of `spec`.
    """

    memory_size = 0
    """The number of columns of the hidden state."""
    needs_privileged_state = False
    """Whether the policy observes values that only the built-in simulator provides."""

    def __init__(self, spec: PolicySpec) -> None:
        self.spec = spec
        self.task = spec.task
        self.twin = spec.twin
        self.channels = spec.channels
        self.delay_s = spec.delay_s
        self.condition_overrides = spec.condition_overrides
        self.can_recover = spec.environment == "universal"
        """Whether the policy reaches a hover from any initial state."""
        self.reset()

    @property
    def options(self) -> TaskOptions:
        """The task's settings."""
        return self.task

    def compute_actions(
        self, observations: ArrayGroups, hidden_state: Floats, episode_starts: Mask, /
    ) -> tuple[Floats, Floats]:
        """Return the deterministic actions, on [-1, 1], and the next hidden state.

        Every array has a row for each aircraft. The rows of `hidden_state` that `episode_starts`
        selects are discarded.
        """
        raise NotImplementedError

    def pilot(self, core: HoverCore) -> ControlLoop:
        """Create a control loop that flies the aircraft of `core` with this policy."""
        if self.needs_privileged_state and not core.plant.privileged_names:
            raise HoverpilotError(NEEDS_SIMULATOR_MESSAGE)
        return ControlLoop(self, self.spec.create_environment(core, self.needs_privileged_state))

    def copy_with_task(self, task: TaskOptions) -> Self:
        """Return a shallow copy for `task`, which must give the same observations and actions."""
        policy = copy.copy(self)
        policy.spec = self.spec.model_copy(update={"task": task})
        policy.task = task
        return policy

    def create_untrained(self) -> Policy:
        """Return the evaluation baseline: the initial weights, or else a `TrimHoldPolicy`."""
        return TrimHoldPolicy(self.task)

    def get_identity(self) -> object:
        """Return a cache key that is equal for baselines that compute the same actions."""
        return type(self), self.task

    def describe_episode(self, episode: Flights) -> str | None:
        """Return the text that `play` prints for `episode`, or None for its tracking errors."""
        return None

    def limit_threads(self) -> AbstractContextManager[None]:
        """Return a context in which inference uses one thread."""
        return nullcontext()

    def reset(self, mask: ArrayLike | None = None) -> None:
        """Discard the hidden state that `act` holds for the aircraft in `mask`, or for all."""
        if mask is None:
            self._hidden_state = np.zeros((0, 0), np.float32)
            self._episode_starts = np.zeros(0, bool)
        elif len(self._episode_starts):
            self._episode_starts = self._episode_starts | np.asarray(mask, bool)

    def act(self, observation: ArrayLike) -> Floats:
        """Return the action for one observation, or for each row of a batch.

        The hidden state is carried between calls, until `reset` or a change of the batch size.
        """
        batch = np.array(observation, np.float32, ndmin=2)
        observation_size = len(self.spec.get_observation_scales())
        if self.needs_privileged_state:
            raise HoverpilotError("An oracle needs more than observations; use `fly_fleet`.")
        if batch.shape[1:] != (observation_size,):
            raise HoverpilotError(
                f"This policy observes {observation_size} values, not shape "
                f"{np.shape(observation)}; use the environment from its `make_env`."
            )
        if len(batch) != len(self._episode_starts):
            self._hidden_state = np.zeros((len(batch), self.memory_size), np.float32)
            self._episode_starts = np.ones(len(batch), bool)
        actions, self._hidden_state = self.compute_actions(
            {"policy": batch}, self._hidden_state, self._episode_starts
        )
        self._episode_starts = np.zeros(len(batch), bool)
        return actions if np.ndim(observation) > 1 else actions[0]

    def make_env(self, num_envs: int | None = None, sim: str = "builtin", **settings: Any) -> Any:
        """Create a Gymnasium environment with this policy's task, aircraft and channels.

        Args:
            num_envs: The size of a vector environment, or None for a single environment.
            sim: The name of the backend.
            settings: The environment's keywords. They override the task, except that `start` and
                `spreads` are merged with the task's.
        """
        backend = get_backend(sim)
        defaults = self.spec.to_dict()["task"]
        if "command_scale" in settings and "control_mode" not in settings:
            task_setting_names = TaskOptions.model_fields.keys() & settings.keys()
            task = override_task(self.task, **{name: settings[name] for name in task_setting_names})
            settings |= task.model_dump(include={"scales", "observe"})
        if backend.capabilities.has_configurable_conditions:
            options = SimOptions.parse_known_fields(settings, "make_env()")
            options = options.inherit_conditions(self.condition_overrides)
            settings |= options.get_condition_overrides()
        if backend.capabilities.is_real_time:
            defaults |= self.channels.model_dump()
            defaults["control_ranges"] = self.spec.get_control_ranges()
            defaults["inherited_start"] = self.condition_overrides.get("start", {})
        elif self.twin and "airframe" not in settings:
            defaults["twin"] = self.twin
        if self.spec.environment != "task":
            defaults["policy_spec"] = self.spec
        if num_envs:
            return gymnasium.make_vec(backend.environment_id, num_envs, **defaults | settings)
        return gymnasium.make(backend.environment_id, **defaults | settings)


class TrimHoldPolicy(Policy):
    """The hands-off baseline, which holds the initial controls of its task."""

    def __init__(self, task: TaskOptions) -> None:
        super().__init__(PolicySpec(task=task))
        self._trims = np.array(task.get_initial_controls(), np.float32)[task.mode.channel_indices]

    def compute_actions(
        self, observations: ArrayGroups, hidden_state: Floats, episode_starts: Mask
    ) -> tuple[Floats, Floats]:
        return np.tile(self._trims, (len(episode_starts), 1)), hidden_state

    def pilot(self, core: HoverCore) -> ControlLoop:
        """Create a control loop that holds the initial controls of the task of `core`."""
        return ControlLoop(TrimHoldPolicy(core.task), TaskEnvironment(core))


class FunctionPolicy(Policy):
    """A user's function or torch module; see `PolicyFunction` for its possible signatures."""

    def __init__(self, function: Callable[..., Any], task: TaskOptions) -> None:
        super().__init__(PolicySpec(task=task))
        self._function = PolicyFunction(function)

    def compute_actions(
        self, observations: ArrayGroups, hidden_state: Floats, episode_starts: Mask
    ) -> tuple[Floats, Floats]:
        """The next hidden state is an object array whose one element is the function's state."""
        state = hidden_state[0] if hidden_state.dtype == object else None
        actions, state = self._function.compute_actions(
            observations["policy"], state, episode_starts
        )
        next_hidden_state = np.empty(1, object)
        next_hidden_state[0] = state
        return actions, next_hidden_state


class OnnxPolicy(Policy):
    """A model that `export` wrote, run by an ONNX Runtime `session`."""

    def __init__(self, session: Any, spec: PolicySpec, memory_size: int) -> None:
        super().__init__(spec)
        self._session = session
        self.memory_size = memory_size

    def compute_actions(
        self, observations: ArrayGroups, hidden_state: Floats, episode_starts: Mask
    ) -> tuple[Floats, Floats]:
        arrays = (observations["policy"], hidden_state, episode_starts)
        inputs = dict(zip(ONNX_INPUTS, arrays, strict=True))
        actions, next_hidden_state = self._session.run(ONNX_OUTPUTS, inputs)
        return actions, next_hidden_state

    @classmethod
    def load(cls, path: Path, **task_settings: Any) -> Self | FunctionPolicy:
        """Load the model at `path`.

        Another program's model has no stored task, so it becomes a `FunctionPolicy` for the task
        of `task_settings`.
        """
        session = open_session(path)
        metadata = session.get_modelmeta().custom_metadata_map
        input_types = {model_input.name: model_input.type for model_input in session.get_inputs()}
        if input_types.keys() != set(ONNX_INPUTS):
            return _wrap_external_model(session, path, TaskOptions.parse(task_settings, "The task"))
        if input_types["observation"] != "tensor(float)":
            raise HoverpilotError(
                f"{path} was converted to {input_types['observation']} inputs; use the float32 "
                "file that `export` wrote."
            )
        try:
            check_format_version(path, json.loads(metadata["format"]), ONNX_FORMAT)
            spec = _read_stored_spec(metadata)
            memory_size = int(metadata["memory_size"])
        except KeyError, ValueError, TypeError, AttributeError:
            raise HoverpilotError(
                f"{path} has the inputs of a hoverpilot policy, but its metadata is missing or "
                "damaged; `export` the checkpoint again."
            ) from None
        return cls(session, PolicySpec.parse(spec, path), memory_size)


def _read_stored_spec(metadata: Mapping[str, str]) -> dict[str, Any]:
    """Return the `PolicySpec` values of an exported model. Other programs' keys are ignored."""
    if "spec" in metadata:
        return dict(json.loads(metadata["spec"]))
    # Format 1 stores only these keys.
    control_mode, features, scales, fixed_controls = (
        json.loads(metadata[key]) for key in ("control_mode", "features", "scales", "fixed_sticks")
    )
    throttle_control = fixed_controls.get("throttle", _FORMAT_1_THROTTLE_CONTROL)
    task = {
        "control_mode": control_mode,
        "scales": dict(zip(features, scales, strict=True)),
        "elevator_fixed_throttle": (1 + throttle_control) / 2,
    }
    return {"task": task}


def _wrap_external_model(session: Any, path: Path, task: TaskOptions) -> FunctionPolicy:
    """Return a policy for a model whose one input is the observations of `task`."""
    inputs = session.get_inputs()
    observation_size = len(task.observations())
    if len(inputs) != 1 or inputs[0].shape[1:] != [observation_size]:
        raise HoverpilotError(
            f"{path} should take one input of {observation_size} observations a row in the "
            f"{task.control_mode} mode; give the --control-mode that it was trained in."
        )
    return FunctionPolicy(SingleInputModel(session, path), task)


def is_onnx(path: Path) -> bool:
    """Return whether `path` has the suffix of an ONNX model."""
    return path.suffix.lower() == ".onnx"


def convert_to_policy(source: Any, **task_settings: Any) -> Policy:
    """Return a `Policy` for `source`, a policy, an ONNX file's path, a function or a module.

    `task_settings` define the task of a source that stores none.
    """
    if isinstance(source, str | Path):
        if not is_onnx(Path(source)):
            raise HoverpilotError(f"{source} is no ONNX file; open it with `load_policy` first.")
        return OnnxPolicy.load(Path(source), **task_settings)
    if isinstance(source, Policy):
        return source
    return FunctionPolicy(source, TaskOptions.parse(task_settings, "The task"))
