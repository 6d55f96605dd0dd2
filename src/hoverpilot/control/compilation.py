"""The decorator for the functions that the autopilot's kernels call."""

from collections.abc import Callable
from typing import Any

from numba.extending import register_jitable

from hoverpilot.support.kernels import FAST_MATH_FLAGS


def compile_in_kernels[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call `function`, which must not allocate, and inline it into them.

    Called from Python it remains an ordinary function, so a test or a debugger can run it on
    `np.record` elements without compiling anything.
    """
    register_jitable(
        forceinline=True,
        error_model="numpy",
        fastmath=FAST_MATH_FLAGS,
        no_cfunc_wrapper=True,
        _nrt=False,
    )(function)
    return function
