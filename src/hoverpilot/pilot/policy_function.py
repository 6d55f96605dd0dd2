"""Calling a user's policy function, which may return a hidden state beside its actions."""

import inspect
import sys
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import numpy as np

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import Floats, Mask

_POSITIONAL_KINDS = (
    Parameter.POSITIONAL_ONLY,
    Parameter.POSITIONAL_OR_KEYWORD,
    Parameter.VAR_POSITIONAL,
)


class PolicyFunction:
    """Adapts a function that returns `actions` or `(actions, state)` to one calling convention.

    The state is passed back in the parameter named `state`, or else in the second positional
    parameter. A parameter named `episode_start` receives the mask of new episodes. Both names are
    those of Stable-Baselines3's `predict`. A torch module receives and returns tensors instead.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise HoverpilotError(
                f"A policy cannot be of type {type(function).__name__}; pass a loaded policy, an "
                "ONNX file, or a module or function from observations to actions."
            )
        self._function: Callable[..., Any] = function
        # This package does not import torch. If the user has not, `function` is no module.
        torch = sys.modules.get("torch")
        if torch and isinstance(function, torch.nn.Module):
            self._function = _TorchModuleFunction(function, torch)
            function = function.forward
        try:
            parameters = dict(inspect.signature(function).parameters)
        except ValueError:  # a compiled function may have no signature
            parameters = {}
        self._takes_episode_start = parameters.pop("episode_start", None) is not None
        self._state_parameter = _find_state_parameter(list(parameters.values()))

    def compute_actions(
        self, observations: Floats, state: Any, episode_starts: Mask
    ) -> tuple[Floats, Any]:
        """Return the actions, (aircraft, channels), and the state for the next call.

        `observations` has a row and `episode_starts` an element for each aircraft. `state` is the
        previous call's, or None.
        """
        if episode_starts.all():
            state = None
        elif episode_starts.any() and state is not None and not self._takes_episode_start:
            state = _reset_state_rows(state, episode_starts)

        arguments: list[Any] = [observations]
        keywords: dict[str, Any] = {}
        if self._takes_episode_start:
            keywords["episode_start"] = episode_starts
        parameter = self._state_parameter
        if parameter and (state is not None or _is_required(parameter)):
            if parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL):
                arguments.append(state)
            else:
                keywords[parameter.name] = state

        actions = self._function(*arguments, **keywords)
        next_state = None
        if isinstance(actions, tuple) and len(actions) == 2 and np.ndim(actions[0]) == 2:
            actions, next_state = actions
        try:
            return np.ascontiguousarray(actions, np.float32), next_state if parameter else None
        except TypeError, ValueError:
            raise HoverpilotError(
                "The policy returned no array; return a row of actions for each aircraft."
            ) from None


class _TorchModuleFunction:
    """Calls `module` on arrays, in evaluation mode and without gradients."""

    def __init__(self, module: Any, torch: Any) -> None:
        self._module = module
        self._torch = torch

    def __call__(self, observations: Floats, *arguments: Any, **keywords: Any) -> Any:
        """Convert every array among the arguments to a tensor, and among the results back.

        If the module has a `memory_size`, a state of None becomes zeros of that width.
        """
        torch = self._torch
        module = self._module
        weights = (weight for weight in module.parameters() if weight.is_floating_point())
        reference = next(weights, torch.zeros(0))
        memory_size = getattr(module, "memory_size", 0)

        def convert_argument(value: Any) -> Any:
            if value is None and memory_size:
                return reference.new_zeros(len(observations), memory_size)
            if not isinstance(value, np.ndarray):
                return value
            dtype = reference.dtype if value.dtype.kind == "f" else None
            return torch.tensor(value, dtype=dtype, device=reference.device)

        def convert_result(value: Any) -> Any:
            return value.numpy(force=True) if isinstance(value, torch.Tensor) else value

        training_modes = {submodule: submodule.training for submodule in module.modules()}
        try:
            with torch.no_grad():
                result = module.eval()(
                    *map(convert_argument, (observations, *arguments)),
                    **{name: convert_argument(value) for name, value in keywords.items()},
                )
        finally:
            for submodule, is_training in training_modes.items():
                submodule.training = is_training
        if isinstance(result, tuple):
            return tuple(map(convert_result, result))
        return convert_result(result)


def _find_state_parameter(parameters: list[Parameter]) -> Parameter | None:
    """Return the parameter that receives the state, or None if the function has none."""
    if parameters and parameters[0].kind is Parameter.VAR_POSITIONAL:
        return parameters[0]
    remaining = parameters[1:]  # the first receives the observations, whatever its name
    for parameter in remaining:
        if parameter.name == "state":
            return parameter
    if not remaining or remaining[0].kind not in _POSITIONAL_KINDS:
        return None
    is_flag = isinstance(remaining[0].default, bool)  # such as `deterministic=True`
    return None if is_flag else remaining[0]


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty and parameter.kind is not Parameter.VAR_POSITIONAL


def _reset_state_rows(state: Any, reset_mask: Mask) -> Any:
    """Return a copy of `state` with zeros in the rows that `reset_mask` selects."""
    if not isinstance(state, np.ndarray) or state.shape[:1] != reset_mask.shape:
        raise HoverpilotError(
            "The policy's state cannot be reset for only some aircraft; return an array with a "
            "row for each aircraft, or accept an `episode_start` parameter."
        )
    state = state.copy()
    state[reset_mask] = 0
    return state
