"""A task's own initial states, on a real-time plant whose state cannot be set."""

import cmath
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from hoverpilot.backends.hover_trainer import HoverTrainer
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.flight.link import print_notice
from hoverpilot.flight.state import (
    GRAVITY_MPS2,
    STEP_S,
    Doubles,
    Event,
    FlightState,
    Mask,
    PlantWrapper,
    State,
)
from hoverpilot.identification.kinematics import compute_body_frame, compute_tilt_deg
from hoverpilot.sim.initialization import sample_initial_table
from hoverpilot.sim.options import SimOptions
from hoverpilot.sim.rows import Row

MAX_TILT_DEG = 30.0
MAX_SPEED_MPS = 4.0
MAX_TILT_RATE_DPS = 30.0
MIN_HEIGHT_M = 1.0
LIMIT_SAMPLE_COUNT = 256
"""The number of initial states that are checked against these limits."""

POSITION_TOLERANCE_M = 0.5
VELOCITY_TOLERANCE_MPS = 0.5
TILT_TOLERANCE_DEG = 4.0
ROLL_RATE_TOLERANCE_DPS = 30.0
MAX_APPROACH_COUNT = 6
APPROACH_ACCELERATION_MPS2 = 0.7
MIN_APPROACH_S = 2.0
MAX_APPROACH_SPEED_MPS = 5.0
"""Tilting is abandoned at this speed, before the aircraft leaves the hover."""
TILT_TIMEOUT_S = 4.0
TILT_INTEGRAL_GAIN_PER_S = 0.5

_POSITION = slice(State.north, State.down + 1)
_VELOCITY = slice(State.velocity_north, State.velocity_down + 1)
_TILT_TOLERANCE = math.radians(TILT_TOLERANCE_DEG)


class TaskStart(NamedTuple):
    """The `[start]` table of a task.

    Attributes:
        table: The table's values.
        is_required: Whether an unreachable start is an error. It is False for a start that a
            policy brings from its training, which is then replaced by a hover, with a notice.
    """

    table: Mapping[str, Any]
    is_required: bool = True


def select_task_start(options: SimOptions, inherited: Mapping[str, Any]) -> TaskStart | None:
    """Return the start of `options`, merged over that of the `inherited` condition overrides.

    The scenario `upset` replaces an inherited start.
    """
    if options.scenario == "upset":
        inherited = {}
    table = options.inherit_conditions(inherited).start
    return TaskStart(table, is_required=bool(options.start)) if table else None


class _InitialState(NamedTuple):
    """A state near a hover. Vectors are north, east and down; positions are from the origin."""

    position_m: Doubles
    velocity_mps: Doubles
    tilt: Doubles
    """The horizontal part of the nose's direction."""
    roll_rate_rps: float


def _extract_initial_state(state: FlightState, rotation: complex = 1) -> _InitialState:
    """Return the first column of `state`, rotated about the vertical by the unit `rotation`."""
    nose = compute_body_frame(state)[0, :, 0]
    vectors = np.array([state[_POSITION, 0], state[_VELOCITY, 0], nose * (1, 1, 0)])
    horizontal = (vectors[:, 0] + 1j * vectors[:, 1]) * rotation
    vectors[:, 0] = horizontal.real
    vectors[:, 1] = horizontal.imag
    position, velocity, tilt = vectors
    return _InitialState(position, velocity, tilt, state.item(State.p, 0))


def _describe_error(actual: _InitialState, expected: _InitialState) -> str | None:
    """Return a clause with the first error of `actual` that exceeds its tolerance, or None."""
    tilt_error_deg = math.degrees(math.dist(actual.tilt, expected.tilt))
    roll_rate_error_dps = math.degrees(abs(actual.roll_rate_rps - expected.roll_rate_rps))
    velocity_error_mps = math.dist(actual.velocity_mps, expected.velocity_mps)
    for name, error, tolerance, unit in (
        ("tilt", tilt_error_deg, TILT_TOLERANCE_DEG, "deg"),
        ("roll rate", roll_rate_error_dps, ROLL_RATE_TOLERANCE_DPS, "deg/s"),
        ("velocity", velocity_error_mps, VELOCITY_TOLERANCE_MPS, "m/s"),
        ("position", math.dist(actual.position_m, expected.position_m), POSITION_TOLERANCE_M, "m"),
    ):
        if error > tolerance:
            return f"its {name} was off by {error:.1f} {unit}"
    return None


class TaskStartPlant(PlantWrapper):
    """At each `reset`, samples an initial state, and has the autopilot fly the aircraft into it.

    An approach accelerates from a hover along a straight line, and then tilts the nose. Tilting
    changes the velocity and the position, so an approach that ends outside the tolerances is
    repeated with its errors subtracted from its target.

    Args:
        trainer: Provides the autopilot.
        start: The distribution of initial states.
        active_channels: The channels that the caller flies.
        log_message: Receives a line if a start that is not required is replaced by a hover.

    Raises:
        HoverpilotError: A required start is unreachable. `reset` can raise it too.
    """

    def __init__(
        self,
        trainer: HoverTrainer,
        start: TaskStart,
        active_channels: Collection[Channel],
        log_message: Callable[[str], None] = print_notice,
    ) -> None:
        super().__init__(trainer)
        self.is_continuous = False  # Every episode begins at a new initial state.
        self._trainer = trainer
        self._is_required = start.is_required
        self._log_message = log_message
        self._scenario = SimOptions(start=dict(start.table)).build_scenario("calm")
        self._attitude = self._scenario[0].start.attitude
        self._active_mask = np.isin(CHANNELS, tuple(active_channels))
        self._rng = np.random.default_rng(0)
        self._is_enabled = True
        self._has_started = False
        if cause := self._describe_exceeded_limit():
            self._reject_start(cause, "change [start]")

    @property
    def starts_on_ground(self) -> bool:
        return self._is_enabled and self._attitude == "parked"

    @property
    def origin_preserved(self) -> bool:
        return not self._is_enabled and super().origin_preserved

    def reset(self, mask: Mask) -> None:
        if not mask[0]:
            return
        trainer = self._trainer
        needs_first_hover = not (self._has_started or (self.starts_on_ground and trainer.engaged))
        if self._is_enabled and (needs_first_hover or not trainer.engaged):
            trainer.reset(mask)  # shows whether this is an open field, and fixes the heading
            self._has_started = True
            if not trainer.engaged:
                cause = "RealFlight's Hover Trainer sets its own start"
                self._reject_start(cause, "choose an ordinary field")
        if self.starts_on_ground:
            trainer.park_aircraft()
            return
        if self._is_enabled and (error := self._fly_to_initial_state()):
            cause = f"after {MAX_APPROACH_COUNT} approaches {error}"
            self._reject_start(cause, "lower speed_mps, tilt_deg or roll_rate_dps in [start]")
        if not self._is_enabled:
            trainer.reset(mask)
        self.state[State.dt] = 0.0

    def _reject_start(self, cause: str, remedy: str) -> None:
        """Raise `HoverpilotError` for a required start, and otherwise start in a hover instead."""
        message = f"The autopilot cannot reach the task's start: {cause}"
        if self._is_required:
            raise HoverpilotError(f"{message}; {remedy}, or use --sim builtin.")
        self._log_message(f"{message}. Episodes start in a hover instead.")
        self._is_enabled = False

    def _describe_exceeded_limit(self) -> str | None:
        """Return a clause that names the key of `[start]` that is beyond its limit, or None."""
        if self._attitude == "parked":
            return None
        if self._attitude != "hover":
            return f'it flies to attitude "hover" or "parked", not "{self._attitude}"'
        table = sample_initial_table(
            self._scenario, LIMIT_SAMPLE_COUNT, self._active_mask, self._rng
        )
        speeds_mps = np.hypot(table[State.velocity_north], table[State.velocity_east])
        tilt_rates_dps = np.degrees(np.hypot(table[State.q], table[State.r]))
        for key, values, limit in (
            ("tilt_deg", compute_tilt_deg(table), MAX_TILT_DEG),
            ("speed_mps", speeds_mps, MAX_SPEED_MPS),
            ("tipping_dps", tilt_rates_dps, MAX_TILT_RATE_DPS),
        ):
            if round(float(values.max()), 1) > limit:
                return f"{key} is above {limit:g}"
        if table[State.height].min() < MIN_HEIGHT_M:
            return f"height_m and distance_m allow a height below {MIN_HEIGHT_M:g} m"
        return None

    def _fly_to_initial_state(self) -> str | None:
        """Sample an initial state and fly into it. Return the last approach's error, or None."""
        table = sample_initial_table(self._scenario, 1, self._active_mask, self._rng)
        sampled_heading = complex(table.item(Row.belly_north), table.item(Row.belly_east))
        rotation = cmath.exp(1j * cmath.phase(self._trainer.start_heading / sampled_heading))
        expected = _extract_initial_state(table, rotation)
        origin_height_m = table.item(State.height) + table.item(State.down)
        target = expected
        error = None
        for _ in range(MAX_APPROACH_COUNT):
            if not self._fly_approach(target, origin_height_m):
                error = "the aircraft crashed or was interrupted"
                continue
            actual = _extract_initial_state(self.state)
            error = _describe_error(actual, expected)
            if error is None:
                break
            target = target._replace(
                position_m=target.position_m + expected.position_m - actual.position_m,
                velocity_mps=target.velocity_mps + expected.velocity_mps - actual.velocity_mps,
            )
        return error

    def _fly_approach(self, target: _InitialState, origin_height_m: float) -> bool:
        """Fly from a hover into `target`. Return False after a crash or an interruption."""
        speed_mps = math.hypot(*target.velocity_mps)
        duration_s = max(speed_mps / APPROACH_ACCELERATION_MPS2, MIN_APPROACH_S)
        acceleration = target.velocity_mps / duration_s
        hover_position = target.position_m - acceleration * duration_s**2 / 2
        hover_position[2] = min(hover_position[2], origin_height_m - MIN_HEIGHT_M)
        self._trainer.fly_to_hover(hover_position, origin_height_m)
        elapsed_s = 0.0
        while elapsed_s < duration_s:
            position = hover_position + acceleration * elapsed_s**2 / 2
            if not self._fly_step(position, acceleration * elapsed_s, acceleration, target):
                return False
            elapsed_s += self.state.item(State.dt) or STEP_S
        return self._tilt_nose(target)

    def _tilt_nose(self, target: _InitialState) -> bool:
        """Accelerate until the nose has the tilt of `target`, or for `TILT_TIMEOUT_S`."""
        commanded_tilt = target.tilt.copy()
        elapsed_s = 0.0
        while elapsed_s < TILT_TIMEOUT_S:
            actual = _extract_initial_state(self.state)
            is_too_fast = math.hypot(*actual.velocity_mps) > MAX_APPROACH_SPEED_MPS
            if math.dist(actual.tilt, target.tilt) < _TILT_TOLERANCE or is_too_fast:
                break
            step_s = self.state.item(State.dt) or STEP_S
            commanded_tilt += TILT_INTEGRAL_GAIN_PER_S * step_s * (target.tilt - actual.tilt)
            velocity = np.append(actual.velocity_mps[:2], target.velocity_mps[2])
            acceleration = GRAVITY_MPS2 * commanded_tilt
            if not self._fly_step(actual.position_m, velocity, acceleration, target):
                return False
            elapsed_s += step_s
        return True

    def _fly_step(
        self, position: Doubles, velocity: Doubles, acceleration: Doubles, target: _InitialState
    ) -> bool:
        """Track one point at the roll rate of `target`, and return whether the flight goes on."""
        self._trainer.track_trajectory(position, velocity, acceleration, target.roll_rate_rps)
        return self.state.item(State.event) == Event.none
