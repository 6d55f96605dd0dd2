"""The batched built-in simulator as a Stable-Baselines3 `VecEnv`.

Only this module imports `stable_baselines3`, which is not a dependency of hoverpilot.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from hoverpilot.envs.gymnasium_adapters import INFO_GROUPS, BuiltinVectorEnv, Info
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import Floats


def _split_info(batch_info: Info, aircraft_count: int) -> list[Info]:
    """Return the `INFO_GROUPS` of a Gymnasium vector `info` as one dict for each aircraft."""
    infos: list[Info] = [{} for _ in range(aircraft_count)]
    for group in batch_info.keys() & INFO_GROUPS:
        rows = {name: row.tolist() for name, row in batch_info[group].items() if name[0] != "_"}
        for index, info in enumerate(infos):
            info[group] = {name: row[index] for name, row in rows.items()}
    return infos


class HoverVecEnv(VecEnv):
    """`num_envs` aircraft that one kernel call advances. `settings` are those of `Hover-v0`.

    The `info` of an episode's last step has `ending`, `terminal_observation`,
    `TimeLimit.truncated` and, if the task has a success termination, `is_success`.

    Attributes:
        env: The Gymnasium vector environment, which all aircraft share.
    """

    def __init__(self, num_envs: int, **settings: Any) -> None:
        if "autoreset_mode" in settings:
            raise HoverpilotError("A VecEnv always resets in the same step; remove autoreset_mode.")
        self.env = BuiltinVectorEnv(num_envs, autoreset_mode=AutoresetMode.SAME_STEP, **settings)
        endings = self.env.core.task.endings
        self._success_names = {name for name, term in endings.items() if term.success}
        self._actions = np.zeros((num_envs, len(self.env.action_names)), np.float32)
        super().__init__(num_envs, self.env.single_observation_space, self.env.single_action_space)

    def reset(self) -> Floats:
        """Reset every aircraft, with any pending `seed` and `set_options`."""
        observations, info = self.env.reset(seed=self._seeds)
        for index, options in enumerate(self._options):
            if options:
                reset_mask = np.arange(self.num_envs) == index
                observations, info = self.env.reset(options=options | {"reset_mask": reset_mask})
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = _split_info(info, self.num_envs)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, batch_info = self.env.step(self._actions)
        dones = terminated | truncated
        # If any aircraft was reset, `final_info` holds the whole batch's values before that reset.
        infos = _split_info(batch_info.get("final_info", batch_info), self.num_envs)
        for index in dones.nonzero()[0]:
            info = infos[index]
            info["ending"] = batch_info["ending"][index]
            info["terminal_observation"] = batch_info["final_obs"][index]
            info["TimeLimit.truncated"] = bool(truncated[index])
            if self._success_names:
                info["is_success"] = info["ending"] in self._success_names
        return observations, rewards, dones, infos

    def close(self) -> None:
        self.env.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.env.render() or [None] * self.num_envs

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return the attribute of `env` once for each of `indices`."""
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an attribute of `env`. `indices` must select every aircraft."""
        self._require_all_indices(indices, "set_attr")
        setattr(self.env, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call a method of `env` once, and repeat its result for every aircraft."""
        self._require_all_indices(indices, "env_method")
        return [getattr(self.env, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(
        self,
        wrapper_class: type[gymnasium.Wrapper[Any, Any, Any, Any]],
        indices: VecEnvIndices = None,
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _require_all_indices(self, indices: VecEnvIndices, method_name: str) -> None:
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise HoverpilotError(
                f"{method_name} applies to all {self.num_envs} aircraft at once; omit indices."
            )
