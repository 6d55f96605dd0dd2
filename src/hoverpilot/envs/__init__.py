"""Gymnasium environments. Importing this package registers their ids."""

from typing import Any

import gymnasium

_BUILTIN_PREFIX = "hoverpilot.envs.gymnasium_adapters:Builtin"
_REAL_TIME_PREFIX = "hoverpilot.envs.live:Live"


def _register_environment(name: str, entry_point_prefix: str, **default_settings: Any) -> None:
    """Register the classes `<entry_point_prefix>Env` and `<entry_point_prefix>VectorEnv`."""
    gymnasium.register(
        f"HoverPilot/{name}",
        entry_point=f"{entry_point_prefix}Env",
        vector_entry_point=f"{entry_point_prefix}VectorEnv",
        nondeterministic=entry_point_prefix == _REAL_TIME_PREFIX,
        kwargs=default_settings,
    )


_register_environment("Hover-v0", _BUILTIN_PREFIX)
_register_environment(
    "Track-v0", _BUILTIN_PREFIX, control_mode="all", command_scale=1, episode_s=20
)
_register_environment("RealFlightHover-v0", _REAL_TIME_PREFIX)
_register_environment("PicaSimHover-v0", _REAL_TIME_PREFIX, sim="picasim")
