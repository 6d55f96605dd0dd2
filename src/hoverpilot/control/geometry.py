"""Scalar and vector functions that several controllers use."""

import math

from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.conventions import DOWN, EAST, ELEVATOR, NORTH, BodyAxes, Vector


@compile_in_kernels
def clip(value: float, lower: float, upper: float) -> float:
    """Return `value` limited to [lower, upper]."""
    return min(max(value, lower), upper)


@compile_in_kernels
def compute_norm(vector: complex) -> float:
    """Return the length of a horizontal vector, without the slow overflow guard of `abs`."""
    return math.sqrt(vector.real**2 + vector.imag**2)


@compile_in_kernels
def limit_norm(vector: complex, max_norm: float) -> complex:
    """Return the horizontal `vector`, scaled down if it is longer than `max_norm`."""
    return vector * min(1.0, max_norm / (compute_norm(vector) + 1e-12))


@compile_in_kernels
def project_onto_axis(axis: Vector, horizontal: complex, down: float) -> float:
    """Return the component of the world vector (`horizontal`, `down`) along `axis`."""
    return axis[NORTH] * horizontal.real + axis[EAST] * horizontal.imag + axis[DOWN] * down


@compile_in_kernels
def get_horizontal(vector: Vector) -> complex:
    """Return the horizontal part of a world vector."""
    return complex(vector[NORTH], vector[EAST])


@compile_in_kernels
def get_lateral_axis(axes: BodyAxes, channel: int) -> Vector:
    """Return the direction in which a positive rate of the tilt `channel` moves the nose.

    That is the belly for the elevator, and the right wing for the rudder.
    """
    _, wing, belly = axes
    return belly if channel == ELEVATOR else wing


@compile_in_kernels
def compute_heading(axes: BodyAxes) -> complex:
    """Return the horizontal unit vector that the belly faces in a hover.

    A tilted aircraft is first rotated upright along the shortest arc.
    """
    nose, _, belly = axes
    nose_weight = belly[DOWN] / (1 - nose[DOWN] + 1e-6)
    north = belly[NORTH] + nose_weight * nose[NORTH]
    east = belly[EAST] + nose_weight * nose[EAST]
    heading = complex(north, east) + 1e-9
    return heading * (1 / compute_norm(heading))


@compile_in_kernels
def compute_approach_rate(error: float, gain: float, braking: float) -> float:
    """Return the rate at which to reduce `error`, such that the motion can still be stopped.

    The rate is `gain * error` for a small error, and tends to `sqrt(braking * |error|)` for a large
    one, which is a constant deceleration of `braking / 2`. ArduPilot's `sqrt_controller` is a
    piecewise form of the same law.
    """
    return gain * error / math.sqrt(1 + gain * gain * abs(error) / braking)
