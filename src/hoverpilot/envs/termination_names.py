"""The types of `info["ending"]`, which Gymnasium's array conversion wrappers leave unchanged.

Wrappers such as `NumpyToTorch` convert every value of `info`. Torch and JAX have no string
arrays, so those wrappers raise on an array of names, and corrupt a plain `str` by iterating it.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled


class TerminationName(str):
    """The reason that the episode of a single environment ended."""

    __slots__ = ()


class TerminationNameArray(np.ndarray):
    """An object array of shape (num_envs,): each ending's name, or None if the episode goes on."""


def _skip_conversion(value: Any, xp: object, device: object = None) -> Any:
    return value


# The wrappers can be imported only if the user has installed gymnasium[array-api].
with suppress(ImportError, DependencyNotInstalled):
    from gymnasium.wrappers.array_conversion import array_conversion

    array_conversion.register(TerminationName | TerminationNameArray, _skip_conversion)
