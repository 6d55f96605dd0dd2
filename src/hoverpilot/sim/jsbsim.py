"""One JSBSim aircraft as a `Plant`, with a transport delay and first-order actuator lags."""

import math
import warnings
from collections import deque
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS, IDLE_CONTROLS
from hoverpilot.flight.rotations import compute_hover_attitude, is_safe_touchdown_attitude
from hoverpilot.flight.state import (
    STEP_S,
    Doubles,
    Event,
    FlightState,
    Floats,
    Mask,
    State,
    create_empty_state,
)
from hoverpilot.sim.jsbsim_loader import THROTTLE_PROPERTY, load_aircraft

METRES_PER_FOOT = 0.3048
MAX_SUBSTEP_S = 0.002
MIN_LAG_S = 1e-9
"""Added to each time constant, so that a lag of 0 causes no division by zero."""
MAX_TOUCHDOWN_SINK_MPS = 3.0
MAX_BODY_RATE_RAD_S = 300.0
"""Above this rate, JSBSim's explicit Euler integration of the body rates has diverged."""

PARKING_START_HEIGHT_M = 10.0
PARKING_SETTLING_S = 2.0

PROBE_HEIGHT_M = 100.0
PROBE_DURATION_S = 0.2
HOVER_BISECTION_STEPS = 10
SIGN_PROBE_AIRSPEED_MPS = 20.0
SIGN_PROBE_DEFLECTION = 0.25

SPOOL_UP_TIMEOUT_S = 10.0
SPOOL_UP_INTERVAL_S = 0.1
SPOOL_UP_TOLERANCE = 1e-4
"""Thrust is steady when it changes by less than this fraction of the weight in one interval."""

_THROTTLE_INDEX = CHANNELS.index("throttle")
_HANDS_OFF_STICKS = np.array(IDLE_CONTROLS, np.float32)[:, None]
_POSITIVE_RESPONSES = {
    "aileron": (State.p, 1.0),
    "elevator": (State.q, -1.0),
    "rudder": (State.r, 1.0),
}
"""The body rate that each surface controls, and its sign for a positive stick (see `CHANNELS`)."""

_FLIGHTGEAR_PROPERTIES = {
    "/controls/engines/engine[{index}]/throttle": "fcs/throttle-cmd-norm[{index}]",
    "/controls/engines/engine[{index}]/propeller-pitch": "fcs/advance-cmd-norm[{index}]",
    "/engines/engine[{index}]/mp-inhg": "propulsion/engine[{index}]/map-inhg",
}
"""Engine properties that FlightGear sets for an aircraft written for it, and their sources."""

_VELOCITY_ROWS = slice(State.velocity_north, State.velocity_down + 1)
_ATTITUDE_ROWS = slice(State.qw, State.qz + 1)
_BODY_RATE_ROWS = slice(State.p, State.r + 1)


class JsbsimPlant:
    """A batch of one JSBSim aircraft in still air.

    The sticks drive the properties `fcs/*-cmd-norm`. Every engine receives the throttle, and the
    sign of each surface is measured, so that the sticks act as `CHANNELS` specifies. In the air,
    the aircraft starts with its engines steady at the hover throttle, or at full throttle if it
    cannot hover.

    Args:
        path: The aircraft's XML file.
        start: The initial state, of shape (len(State), 1).
        on_wheels: Start at rest on the ground, with the heading of `start`.
        throws: The fraction of a surface's travel that a full stick commands.
        servo_lag_s: The time constant of the surfaces.
        motor_lag_s: The time constant of the throttle.
        delay_s: The transport delay of all four sticks.
    """

    is_continuous = False
    privileged_names: tuple[str, ...] = ("motor", "on_ground")

    def __init__(
        self,
        path: Path,
        start: FlightState,
        on_wheels: bool = False,
        throws: float = 1.0,
        servo_lag_s: float = 0.04,
        motor_lag_s: float = 0.15,
        delay_s: float = 0.0,
    ) -> None:
        self.state = create_empty_state(1)
        self.privileged_state = np.zeros((len(self.privileged_names), 1), np.float32)
        self._model = load_aircraft(path, MAX_SUBSTEP_S)
        self._throws = throws
        self._delay_s = delay_s
        self._lags_s = np.array([servo_lag_s, servo_lag_s, motor_lag_s, servo_lag_s]) + MIN_LAG_S
        self._engine_count: int = self._model.get_propulsion().get_num_engines()
        self._input_properties = self._list_input_properties()
        self._mirrored_properties = self._list_mirrored_properties()
        self._contact_properties = self._list_contact_properties()
        self._start_state = start.copy()
        self._start_throttle = 0.0
        self._stick_signs = np.ones(len(CHANNELS))
        self._has_thrust_dynamics = self._engine_count > 0 or self._detect_throttle_lag()
        self._stick_signs = self._measure_stick_signs()
        if on_wheels:
            self._settle_on_wheels()
        else:
            self._start_throttle = self._find_hover_throttle()
        self.place(self._start_state)

    def step(self, controls: Floats, dt: float = STEP_S) -> None:
        """Advance by `dt` seconds, with `controls` of shape (4, 1) from -1 to 1.

        A hard or inverted touchdown, or a diverged integration, is a crash: the aircraft stays at
        rest in its previous pose until it is reset.
        """
        self.state[State.dt] = dt
        if self.state[State.event, 0]:
            return
        commanded_inputs = controls[:, 0].astype(float) * self._throws * self._stick_signs
        commanded_inputs[_THROTTLE_INDEX] = (controls[_THROTTLE_INDEX, 0] + 1) / 2
        self._delay_queue.append((self._time_s + self._delay_s, commanded_inputs))
        previous_state = self.state[:, 0].copy()
        self._integrate_frame(dt)
        if not self._has_diverged():
            self._read_state(dt)
            if not self._has_crashed(previous_state[State.velocity_down]):
                return
        self.state[:, 0] = previous_state
        self.state[_VELOCITY_ROWS] = 0
        self.state[_BODY_RATE_ROWS] = 0
        self.state[State.event] = Event.crashed

    def reset(self, mask: Mask) -> None:
        """Return the aircraft to its initial state."""
        self.place(self._start_state)

    def place(self, state: FlightState) -> None:
        """Move the aircraft to `state`, with its surfaces centred and its initial throttle."""
        self._restart_model(state, self._start_throttle)

    def close(self) -> None:
        """Do nothing: the model holds no file or socket."""

    def _list_input_properties(self) -> list[tuple[str, int]]:
        """Return each JSBSim control property with the index of the channel that drives it."""
        properties = [(f"fcs/{name}-cmd-norm", index) for index, name in enumerate(CHANNELS)]
        for engine_index in range(1, self._engine_count):
            properties.append((f"{THROTTLE_PROPERTY}[{engine_index}]", _THROTTLE_INDEX))
        return properties

    def _list_mirrored_properties(self) -> list[tuple[str, str]]:
        """Return the (target, source) pairs of `_FLIGHTGEAR_PROPERTIES` that the aircraft has."""
        property_manager = self._model.get_property_manager()
        candidates = [
            (target.format(index=index), source.format(index=index))
            for index in range(self._engine_count)
            for target, source in _FLIGHTGEAR_PROPERTIES.items()
        ]
        return [pair for pair in candidates if all(map(property_manager.hasNode, pair))]

    def _list_contact_properties(self) -> list[str]:
        """Return the property path of each wheel and structural contact point."""
        property_manager = self._model.get_property_manager()
        candidates = [
            f"{kind}/unit[{index}]"
            for index in range(int(self._model["gear/num-units"]))
            for kind in ("gear", "contact")
        ]
        return [name for name in candidates if property_manager.hasNode(f"{name}/WOW")]

    def _restart_model(self, state: FlightState, throttle: float) -> None:
        """Reset JSBSim to `state`, with the thrust steady at `throttle` (0 to 1)."""
        column = state[:, 0].astype(float)
        self._write_initial_conditions(column)
        self._model.reset_to_initial_conditions(0)
        self._delay_queue: deque[tuple[float, Doubles]] = deque()
        self._time_s = 0.0
        self._delayed_inputs = np.zeros(len(CHANNELS))
        self._delayed_inputs[_THROTTLE_INDEX] = throttle
        self._write_inputs(self._delayed_inputs)
        if self._has_thrust_dynamics:
            self._start_engines()
            self._spool_up()
        self._origin_north_m = column[State.north]
        self._origin_east_m = column[State.east]
        self._ground_down_m = column[State.down] + column[State.height]
        self._read_state(0.0)

    def _write_initial_conditions(self, column: Doubles) -> None:
        """Set JSBSim's `ic/` properties from one aircraft's state, of shape (len(State),)."""
        model = self._model
        attitude = Rotation.from_quat(column[_ATTITUDE_ROWS], scalar_first=True)
        # `as_euler` reports gimbal lock near a pitch of 90 degrees, which is the hover.
        nose, right_wing, _ = attitude.as_matrix().T
        heading = math.atan2(nose[1], nose[0])
        pitch = math.atan2(-nose[2], math.hypot(nose[0], nose[1]))
        rolled_wing = Rotation.from_euler("ZY", [heading, pitch]).inv().apply(right_wing)
        model["ic/long-gc-rad"] = 0.0
        model["ic/lat-geod-rad"] = 0.0
        model["ic/h-agl-ft"] = column[State.height] / METRES_PER_FOOT
        # JSBSim sets one Euler angle by reading back the other two, which is singular at a pitch
        # of 90 degrees. Roll and heading are therefore set at zero pitch.
        model["ic/theta-rad"] = 0.0
        model["ic/phi-rad"] = math.atan2(rolled_wing[2], rolled_wing[1])
        model["ic/psi-true-rad"] = heading
        model["ic/theta-rad"] = pitch
        body_velocity = attitude.inv().apply(column[_VELOCITY_ROWS])
        for axis, speed_mps, rate_name in zip("uvw", body_velocity, "pqr", strict=True):
            model[f"ic/{axis}-fps"] = speed_mps / METRES_PER_FOOT
            model[f"ic/{rate_name}-rad_sec"] = column[State[rate_name]]

    def _start_engines(self) -> None:
        """Start every engine, with full-rich mixture and the propeller governor at maximum.

        `propulsion/set-running` is unsuitable: it iterates at full throttle in steps of 0.5 s,
        which diverges for a model-sized propeller.
        """
        for index in range(self._engine_count):
            self._model[f"fcs/mixture-cmd-norm[{index}]"] = 1.0
            self._model[f"fcs/advance-cmd-norm[{index}]"] = 1.0
            self._model.get_propulsion().get_engine(index).init_running()

    def _spool_up(self) -> None:
        """Hold the aircraft until its thrust is steady, then restore the initial conditions."""
        model = self._model
        tolerance_lbs = SPOOL_UP_TOLERANCE * model["inertia/weight-lbs"]
        previous_thrust_lbs = math.inf
        model["forces/hold-down"] = 1
        for _ in range(round(SPOOL_UP_TIMEOUT_S / SPOOL_UP_INTERVAL_S)):
            self._run_model(SPOOL_UP_INTERVAL_S)
            thrust_lbs = self._read_thrust_lbs()
            if abs(thrust_lbs - previous_thrust_lbs) < tolerance_lbs:
                break
            previous_thrust_lbs = thrust_lbs
        model["forces/hold-down"] = 0
        model.run_ic()  # Unlike a reset, this keeps the state of engines and filters.

    def _run_model(self, duration_s: float) -> None:
        """Run JSBSim for `duration_s` with constant inputs."""
        self._model.set_dt(MAX_SUBSTEP_S)
        for _ in range(round(duration_s / MAX_SUBSTEP_S)):
            self._run_substep()

    def _run_substep(self) -> None:
        """Update the mirrored properties, and run one JSBSim time step."""
        for target, source in self._mirrored_properties:
            self._model[target] = self._model[source]
        self._model.run()

    def _read_thrust_lbs(self) -> float:
        """Return the force along the nose, without gravity. At rest in the air, it is thrust."""
        return self._model["forces/fbx-total-lbs"]

    def _integrate_frame(self, dt: float) -> None:
        """Advance the delay queue, the actuator lags and JSBSim by `dt` seconds."""
        substep_count = math.ceil(dt / MAX_SUBSTEP_S)
        substep_s = dt / substep_count
        lag_gains = -np.expm1(-substep_s / self._lags_s)
        self._model.set_dt(substep_s)
        for _ in range(substep_count):
            while self._delay_queue and self._delay_queue[0][0] <= self._time_s + substep_s / 2:
                _, self._delayed_inputs = self._delay_queue.popleft()
            self._write_inputs(self._inputs + lag_gains * (self._delayed_inputs - self._inputs))
            self._run_substep()
            self._time_s += substep_s
            if self._has_diverged():
                return

    def _write_inputs(self, inputs: Doubles) -> None:
        """Apply `inputs` of shape (4,): surfaces from -1 to 1, and the throttle from 0 to 1."""
        self._inputs = inputs
        values = inputs.tolist()
        for name, channel_index in self._input_properties:
            self._model[name] = values[channel_index]

    def _read_body_rates(self) -> list[float]:
        """Return the roll, pitch and yaw rates in rad/s."""
        return [self._model[f"velocities/{name}-rad_sec"] for name in "pqr"]

    def _has_diverged(self) -> bool:
        """Return whether the body rate exceeds `MAX_BODY_RATE_RAD_S` or is NaN."""
        return not math.hypot(*self._read_body_rates()) <= MAX_BODY_RATE_RAD_S

    def _has_crashed(self, previous_sink_mps: float) -> bool:
        """Return whether the state is invalid, underground, or a hard or inverted touchdown."""
        column = self.state[:, 0]
        if not (column[State.height] > 0 and np.isfinite(column).all()):
            return True
        if not self._is_on_ground():
            return False
        is_upright = is_safe_touchdown_attitude(*column[_ATTITUDE_ROWS])
        return not (is_upright and previous_sink_mps < MAX_TOUCHDOWN_SINK_MPS)

    def _is_on_ground(self) -> bool:
        """Return whether any contact point carries weight."""
        return any(self._model[f"{name}/WOW"] for name in self._contact_properties)

    def _read_state(self, dt: float) -> None:
        """Copy JSBSim's state to `state` and `privileged_state`, as the end of a frame of `dt`
        seconds."""
        model = self._model
        height_m = METRES_PER_FOOT * model["position/h-agl-ft"]
        with warnings.catch_warnings(action="ignore", category=PendingDeprecationWarning):
            world_to_body = np.array(model.get_propagate().get_Tl2b())  # Returns an np.matrix.
        column = self.state[:, 0]
        north_m = METRES_PER_FOOT * model["position/from-start-neu-n-ft"]
        east_m = METRES_PER_FOOT * model["position/from-start-neu-e-ft"]
        column[:] = 0
        column[State.north] = self._origin_north_m + north_m
        column[State.east] = self._origin_east_m + east_m
        column[State.down] = self._ground_down_m - height_m
        column[State.height] = height_m
        column[_VELOCITY_ROWS] = [
            METRES_PER_FOOT * model[f"velocities/v-{axis}-fps"]
            for axis in ("north", "east", "down")
        ]
        column[_ATTITUDE_ROWS] = Rotation.from_matrix(world_to_body.T).as_quat(scalar_first=True)
        column[_BODY_RATE_ROWS] = self._read_body_rates()
        column[State.dt] = dt
        column[State.event] = Event.none
        self.privileged_state[:, 0] = (self._inputs[_THROTTLE_INDEX], self._is_on_ground())

    def _detect_throttle_lag(self) -> bool:
        """Return whether an aircraft without engines filters its throttle in a control system."""
        self._write_initial_conditions(_create_hover_state()[:, 0].astype(float))
        self._model.reset_to_initial_conditions(0)
        self._model[THROTTLE_PROPERTY] = 1.0
        self._model["forces/hold-down"] = 1
        self._run_model(MAX_SUBSTEP_S)
        initial_thrust_lbs = self._read_thrust_lbs()
        self._run_model(SPOOL_UP_INTERVAL_S)
        self._model["forces/hold-down"] = 0
        return not math.isclose(initial_thrust_lbs, self._read_thrust_lbs(), rel_tol=1e-3)

    def _measure_stick_signs(self) -> Doubles:
        """Return 1 or -1 for each channel, from a deflection each way in level flight.

        Aircraft differ: JSBSim's own yaw left on a positive rudder command, and others right.
        """
        level_flight = create_empty_state(1)
        level_flight[State.height] = PROBE_HEIGHT_M
        level_flight[State.qw] = 1.0
        level_flight[State.velocity_north] = SIGN_PROBE_AIRSPEED_MPS
        signs = np.ones(len(CHANNELS))
        for channel_index, channel in enumerate(CHANNELS):
            if channel not in _POSITIVE_RESPONSES:
                continue
            rate_row, expected_sign = _POSITIVE_RESPONSES[channel]
            rate_difference = 0.0
            for direction in (1.0, -1.0):
                self._restart_model(level_flight, throttle=0.5)
                inputs = self._inputs.copy()
                inputs[channel_index] = direction * SIGN_PROBE_DEFLECTION
                self._write_inputs(inputs)
                rate_difference += direction * self._measure_mean_rate(rate_row)
            if rate_difference * expected_sign < 0:
                signs[channel_index] = -1.0
        return signs

    def _measure_mean_rate(self, rate_row: State) -> float:
        """Return a body rate's mean over a probe. A lively aircraft may end one swinging back."""
        rates = []
        for _ in range(round(PROBE_DURATION_S / STEP_S)):
            self._run_model(STEP_S)
            rates.append(self._model[f"velocities/{rate_row.name}-rad_sec"])
        return float(np.mean(rates))

    def _find_hover_throttle(self) -> float:
        """Return the throttle (0 to 1) at which thrust equals weight, by bisection."""
        hover_state = _create_hover_state()
        low = 0.0
        high = 1.0
        for _ in range(HOVER_BISECTION_STEPS):
            throttle = (low + high) / 2
            self._restart_model(hover_state, throttle)
            self._run_model(PROBE_DURATION_S)
            if self._model["velocities/v-down-fps"] > 0:
                low = throttle
            else:
                high = throttle
        return throttle

    def _settle_on_wheels(self) -> None:
        """Set the initial height and attitude to those of the aircraft at rest on the ground."""
        self._start_state[State.height] = PARKING_START_HEIGHT_M
        self.place(self._start_state)
        clearances_ft = [self._model[f"{name}/AGL-ft"] for name in self._contact_properties]
        if clearances_ft:
            self._start_state[State.height] -= METRES_PER_FOOT * min(clearances_ft)
            self.place(self._start_state)
            for _ in range(round(PARKING_SETTLING_S / STEP_S)):
                self.step(_HANDS_OFF_STICKS)
        if not self._is_on_ground() or self.state[State.event, 0]:
            raise HoverpilotError(
                "The JSBSim aircraft does not come to rest on its wheels; start it in the air."
            )
        self._start_state[State.height] = self.state[State.height]
        self._start_state[_ATTITUDE_ROWS] = self.state[_ATTITUDE_ROWS]


def _create_hover_state() -> FlightState:
    """Return the state of one aircraft at rest with its nose up, at `PROBE_HEIGHT_M`."""
    state = create_empty_state(1)
    state[State.height] = PROBE_HEIGHT_M
    state[_ATTITUDE_ROWS, 0] = compute_hover_attitude(0.0)
    return state
