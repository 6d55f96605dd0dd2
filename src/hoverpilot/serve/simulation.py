"""One aircraft under the rules of the Hover Trainer or of an open field, in physics time."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Protocol

import numpy as np

from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.flight.rotations import compute_hover_attitude
from hoverpilot.flight.state import (
    BOUNDARY_RADIUS_M,
    STEP_S,
    FlightState,
    Floats,
    Mask,
    Plant,
    State,
)
from hoverpilot.rflink.start_gate import is_repositioned_by_trainer
from hoverpilot.serve.options import ServeOptions
from hoverpilot.sim.conditions import START_AT_REST, Scenario, StartConditions
from hoverpilot.sim.plant import SimPlant
from hoverpilot.sim.rows import GROUND_CLEARANCE_M, PARKED_PITCH_DEG, Row
from hoverpilot.support.kernels import compute_body_axes

INITIAL_TIME_S = 1000.0
"""The physics time at startup. RealFlight's is not zero when a client connects either."""
TRAINER_FLOOR_HEIGHT_M = 1.31
"""The Hover Trainer's minimum height in its throttle and aileron-throttle modes."""

_PARKED_START = StartConditions(attitude="parked")
_GROUND_CONTACT_TOLERANCE_M = 1e-4
_REPORTED_NAMES = ("air_u", "air_v", "air_w", "wind_north", "wind_east", "motor")
_REPORTED_ROWS = [Row[name] for name in _REPORTED_NAMES]
_HORIZONTAL_POSITION = slice(State.north, State.east + 1)
_POSITION = slice(State.north, State.down + 1)
_VELOCITY = slice(State.velocity_north, State.velocity_down + 1)
_QUATERNION = slice(State.qw, State.qz + 1)


class ServedPlant(Plant, Protocol):
    """A plant with one aircraft, which `reset` returns to its initial state.

    Responses use whichever of these privileged values it provides: `on_ground` (1 during ground
    contact); `air_u`, `air_v`, `air_w`, `wind_north` and `wind_east` (m/s); and `motor` (0 to 1).
    """

    def step(self, controls: Floats, dt: float = STEP_S, /) -> None:
        """Advance by `dt` seconds. `controls` has shape (4, 1), on [-1, 1]."""

    def place(self, state: FlightState) -> None:
        """Set the flight state, and return the servos and the motor to their initial values."""


class BuiltinAircraft:
    """A `ServedPlant` that samples one aircraft of the built-in simulator.

    Args:
        scenario: The distribution of aircraft and weather. Its initial conditions are not used.
        active_channels: The channels that follow the controls; the simulator locks the others.
        seed: Seeds the aircraft, its heading and the weather.
        start: The initial conditions.
        heading_deg: The initial heading of the belly, clockwise from north; None samples it.
        floor_m: The minimum height.
    """

    is_continuous = False
    privileged_names: tuple[str, ...] = (*_REPORTED_NAMES, "on_ground")

    def __init__(
        self,
        scenario: Scenario,
        active_channels: Collection[Channel],
        seed: int | None,
        start: StartConditions = START_AT_REST,
        heading_deg: float | None = None,
        floor_m: float = 0.0,
    ) -> None:
        scenario = tuple(replace(conditions, start=start) for conditions in scenario)
        self.simulator = SimPlant(1, scenario, active_channels, seed)
        self.state = self.simulator.state
        self.privileged_state = np.zeros((len(self.privileged_names), 1), np.float32)
        self._column = self.simulator.table[:, 0]
        self._floor_m = floor_m
        if heading_deg is not None and start.attitude in ("hover", "parked"):
            self._set_heading(heading_deg, is_parked=start.attitude == "parked")
        self._initial_snapshot = self.simulator.get_snapshot()
        # Compile the kernel now, so that the first request does not time out.
        self.simulator.step(np.zeros((len(CHANNELS), 1), np.float32))
        self.simulator.restore_snapshot(self._initial_snapshot)
        self._update_privileged_state()

    def step(self, controls: Floats, dt: float = STEP_S) -> None:
        """Advance by `dt` seconds, and clamp the height to the floor."""
        self.simulator.step(controls, dt)
        depth_below_floor_m = self._floor_m - self._column[State.height]
        if depth_below_floor_m > 0:
            self._column[State.down] -= depth_below_floor_m
            self._column[State.height] = self._floor_m
            self._column[State.velocity_down] = 0.0
        self._update_privileged_state()

    def reset(self, mask: Mask) -> None:
        """Return the same aircraft to its initial state, whatever `mask` is."""
        self.place(self._initial_snapshot["table"][: len(State)])

    def place(self, state: FlightState) -> None:
        """Set the flight state, and return the servos and the motor to their initial values."""
        self.simulator.table[:] = self._initial_snapshot["table"]
        self.state[:] = state
        self._update_privileged_state()

    def close(self) -> None:
        """Do nothing; the built-in simulator holds no resources."""

    def _set_heading(self, heading_deg: float, is_parked: bool) -> None:
        tilt_deg = 90 - PARKED_PITCH_DEG if is_parked else 0.0
        heading_rad = np.radians(heading_deg)
        self._column[_QUATERNION] = compute_hover_attitude(heading_rad, np.radians(tilt_deg))
        self._column[Row.belly_north] = math.cos(heading_rad)
        self._column[Row.belly_east] = math.sin(heading_rad)

    def _update_privileged_state(self) -> None:
        contact_height_m = GROUND_CLEARANCE_M + _GROUND_CONTACT_TOLERANCE_M
        self.privileged_state[:-1, 0] = self._column[_REPORTED_ROWS]
        self.privileged_state[-1] = self._column[State.height] < contact_height_m


class Simulation:
    """Steps a plant, detects crashes, and resets the aircraft after each.

    Args:
        options: The server's options. Its `FaultOptions` fields may be replaced while running.
        scenario: Overrides the scenario that `options` describes.
        plant: Overrides the aircraft that `options` and `scenario` describe.

    Attributes:
        time_s: The physics time.
        acceleration: North, east and down over the last frame, in m/s².
        ground_down_m: The ground's down coordinate in the plant's frame.
    """

    def __init__(
        self, options: ServeOptions, scenario: Scenario | None, plant: ServedPlant | None
    ) -> None:
        scenario = scenario or options.build_scenario("calm")
        self.options = options
        self.is_open_field = options.field == "open" or scenario[0].start.attitude != "hover"
        can_lock_channels = plant is None and not self.is_open_field
        self._active_channels = options.get_active_channels(can_lock_channels)
        self.plant = plant or self._create_plant(scenario)
        self._initial_state = self.plant.state.copy()
        self.ground_down_m = float(self._initial_state[[State.down, State.height]].sum())
        self.controls = np.zeros((len(CHANNELS), 1), np.float32)
        """The controls that the next frame applies, on [-1, 1]."""
        self.is_client_controlled = False
        """Whether a client is in control. Other crashes are not counted."""
        self.time_s = INITIAL_TIME_S
        self.acceleration = np.zeros(3, np.float32)
        self.crash_count = 0
        self.reset_count = 0
        self._hold_end_time_s = 0.0
        self._scheduled_reset_time_s = math.inf

    @property
    def privileged_state(self) -> dict[str, float]:
        """The plant's privileged values, by name."""
        return dict(
            zip(
                self.plant.privileged_names, self.plant.privileged_state[:, 0].tolist(), strict=True
            )
        )

    @property
    def has_ground_contact(self) -> bool:
        """Whether the aircraft has crashed or is in contact with the ground."""
        return bool(self.plant.state[State.event, 0] or self.privileged_state.get("on_ground"))

    def step(self, dt: float) -> None:
        """Advance by one frame of `dt` seconds. The plant is frozen for `hold_s` after a reset."""
        self.time_s += dt
        if self.time_s >= self._scheduled_reset_time_s:
            self.reset_aircraft()
        elif self.time_s > self._hold_end_time_s:
            previous_velocity = self.plant.state[_VELOCITY, 0].copy()
            self.plant.step(self.controls, dt)
            self.acceleration = (self.plant.state[_VELOCITY, 0] - previous_velocity) / dt
            if self._scheduled_reset_time_s == math.inf and self._has_crashed():
                if self.is_client_controlled:
                    self.crash_count += 1
                self._scheduled_reset_time_s = self.time_s + self.options.reset_delay_s

    def apply_client_controls(self, controls: list[float]) -> None:
        """Apply a client's four `controls`, on [-1, 1], until they are replaced."""
        self.controls[:, 0] = controls
        self.is_client_controlled = True

    def reset_aircraft(self) -> None:
        """Return the aircraft to its initial state, and start the hold."""
        self.plant.reset(np.ones(1, bool))
        self.acceleration[:] = 0
        self.reset_count += 1
        self._hold_end_time_s = self.time_s + self.options.hold_s
        self._scheduled_reset_time_s = math.inf

    def compute_displaced_state(
        self, forward_m: float, height_m: float, tilt_deg: float
    ) -> FlightState:
        """Return the initial state, moved to `height_m` and offset by `forward_m` and
        `compute_tilt_deg`.

        Both offsets are toward the initial heading of the belly.
        """
        state = self._initial_state.copy()
        column = state[:, 0]
        _, _, belly_axis = compute_body_axes.py_func(*column[_QUATERNION])
        belly_north, belly_east, _ = belly_axis
        descent_m = column[State.height] - height_m
        column[_POSITION] += (forward_m * belly_north, forward_m * belly_east, descent_m)
        column[State.height] = height_m
        heading_rad = math.atan2(belly_east, belly_north)
        column[_QUATERNION] = compute_hover_attitude(heading_rad, math.radians(tilt_deg))
        return state

    def _create_plant(self, scenario: Scenario) -> ServedPlant:
        """Return the built-in aircraft, or a JSBSim aircraft that starts from the same state."""
        options = self.options
        start = scenario[0].start
        if start.attitude == "hover":
            start = _PARKED_START if self.is_open_field else START_AT_REST
        floor_m = options.floor_m
        if floor_m is None:
            floor_m = (
                0.0 if is_repositioned_by_trainer(self._active_channels) else TRAINER_FLOOR_HEIGHT_M
            )
        aircraft = BuiltinAircraft(
            scenario, self._active_channels, options.seed, start, options.heading_deg, floor_m
        )
        if options.jsbsim is None:
            return aircraft
        from hoverpilot.sim.jsbsim import JsbsimPlant

        return JsbsimPlant(
            options.jsbsim,
            aircraft.state,
            start.attitude == "parked",
            options.throws,
            options.servo_lag_s,
            options.motor_lag_s,
            options.delay_s,
        )

    def _has_crashed(self) -> bool:
        """Whether to reset: in the trainer, also on any ground contact and outside the boundary."""
        if self.is_open_field:
            return bool(self.plant.state[State.event, 0])
        distance_m = math.dist(
            self.plant.state[_HORIZONTAL_POSITION, 0], self._initial_state[_HORIZONTAL_POSITION, 0]
        )
        is_out_of_bounds = distance_m > BOUNDARY_RADIUS_M and is_repositioned_by_trainer(
            self._active_channels
        )
        return self.has_ground_contact or is_out_of_bounds
