"""A hover trainer for any open field: the autopilot stands in for locked axes and repositioning."""

import cmath
import math
from collections.abc import Callable, Collection

import numpy as np

from hoverpilot.control.autopilot import Autopilot
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS, IDLE_CONTROLS, Channel
from hoverpilot.flight.link import LinkPlant, OpenFieldError, print_notice
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import Doubles, Event, Floats, Mask, PlantWrapper, State

START_HEIGHT_M = 3.0
"""Higher than RealFlight's Hover Trainer starts, so that most terminations can be recovered."""
RETURN_SPEED_MPS = 1.0
RETURN_ACCELERATION_MPS2 = 0.7
RETURN_ROLL_RATE_RPS = math.radians(45)
MAX_TRACKING_ERROR_M = 1.0
"""The returning setpoint waits for an aircraft that is farther behind than this."""
RECOVERY_TIMEOUT_S = 25.0
"""The time allowed for a take-off or an upset recovery, and then for settling at the start."""
RELAUNCH_TIMEOUT_S = 2.0
MAX_PARKED_HEIGHT_M = 1.0
MAX_ATTEMPT_COUNT = 4
MAX_INTERRUPTION_COUNT = 30
START_TOLERANCE_M = 0.05
START_TOLERANCE_MPS = 0.05
MIN_SETTLING_S = 0.5
TOLERANCE_DOUBLING_S = 2.0
"""The tolerances grow with the time spent at the start, as gusts may never let them be met."""
MAX_TOLERANCE_SCALE = 20.0

_ALL_AIRCRAFT = np.ones(1, bool)
_POSITION = slice(State.north, State.down + 1)
_VELOCITY = slice(State.velocity_north, State.velocity_down + 1)
_SETPOINT_POSITION = slice(Setpoint.forward, Setpoint.up + 1)
_SETPOINT_VELOCITY = slice(Setpoint.velocity_forward, Setpoint.climb + 1)
_SETPOINT_ACCELERATION = slice(Setpoint.acceleration_forward, Setpoint.acceleration_up + 1)


class HoverTrainer(PlantWrapper):
    """Gives a real-time plant on an open field the behaviour of RealFlight's Hover Trainer.

    Each `reset` takes off or recovers, and returns to a hover above the point where the aircraft
    was found. That hover is the origin. In `step`, the autopilot flies the inactive channels.

    Args:
        link: The real-time plant.
        active_channels: The channels that the caller flies.
        engaged: If False, calls pass through to `link` until it reports an open field.
        log_message: Receives a line when a take-off begins or an attempt fails.
    """

    def __init__(
        self,
        link: LinkPlant,
        active_channels: Collection[Channel],
        engaged: bool,
        log_message: Callable[[str], None] = print_notice,
    ) -> None:
        super().__init__(link)
        self.link = link
        self.engaged = engaged
        self.state = link.state.copy()
        self._active = np.isin(CHANNELS, tuple(active_channels))
        self._inactive_channels = [name for name in CHANNELS if name not in active_channels]
        self._log_message = log_message
        self._autopilot = Autopilot()
        self._applied_controls = np.zeros((len(CHANNELS), 1), np.float32)
        self._setpoint = np.zeros((len(Setpoint), 1), np.float32)
        self._start_position = np.zeros(3, np.float32)
        """North, east and down from the link's origin."""
        self._start_height_m = START_HEIGHT_M
        self._hover_offset = np.zeros(3, np.float32)
        """From the start to the point where a return ends."""
        self._start_heading: complex | None = None
        """Where the belly faces at the start, as north + i east. None until the first hover."""
        self._needs_link_reset = True
        self._resumed = False

    @property
    def origin_preserved(self) -> bool:
        return self._resumed if self.engaged else self.link.origin_preserved

    @property
    def trainer_center(self) -> tuple[float, float] | None:
        return None if self.engaged else super().trainer_center

    @property
    def start_heading(self) -> complex:
        """Where the belly faces at the start, as north + i east; north until the first hover."""
        return self._start_heading or 1

    def step(self, controls: Floats) -> None:
        if self.engaged:
            self._follow_active_axes()
            self._fly_step(controls)
        else:
            self.link.step(controls)
        self._update_state()

    def reset(self, mask: Mask) -> None:
        if not mask[0]:
            return
        if not self.engaged:
            try:
                self.link.reset(mask)
            except OpenFieldError:
                self.engaged = self.link.start_anywhere = True
        if self.engaged:
            self._resumed = self._needs_link_reset
            self._return_to_start()
        self._update_state()
        self.state[State.dt] = 0.0

    def fly_to_hover(self, offset_m: Doubles, start_height_m: float) -> None:
        """Move the start to `start_height_m`, and hover at the north-east-down `offset_m`."""
        self._start_position[2] += self._start_height_m - start_height_m
        self._start_height_m = start_height_m
        self._hover_offset[:] = offset_m
        self.reset(_ALL_AIRCRAFT)
        self._hover_offset[:] = 0

    def track_trajectory(
        self, position: Doubles, velocity: Doubles, acceleration: Doubles, roll_rate_rps: float
    ) -> None:
        """Fly one step on all channels. Vectors are north-east-down from the start, in SI units."""
        setpoint = self._setpoint[:, 0]
        setpoint[_SETPOINT_POSITION] = self._to_setpoint_frame(self._start_position + position)
        setpoint[_SETPOINT_VELOCITY] = self._to_setpoint_frame(velocity)
        setpoint[_SETPOINT_ACCELERATION] = self._to_setpoint_frame(acceleration)
        setpoint[Setpoint.roll_rate] = roll_rate_rps
        self._fly_step()
        setpoint[Setpoint.roll] += roll_rate_rps * self.link.state.item(State.dt)
        setpoint[_SETPOINT_ACCELERATION] = 0
        setpoint[Setpoint.roll_rate] = 0
        self._update_state()

    def park_aircraft(self) -> None:
        """Relaunch the aircraft, and make its position on the runway the start."""
        if self._needs_link_reset:
            self._reset_link()  # connects, and allows the steps of the relaunch
        self._relaunch()
        self._reset_link()
        self._start_position[:] = 0
        self._start_height_m = self.link.state.item(State.height)
        self._update_state()

    def close(self) -> None:
        self._needs_link_reset = True
        self.link.close()

    def _update_state(self) -> None:
        self.state[:] = self.link.state
        self.state[_POSITION, 0] -= self._start_position

    def _fly_step(self, caller_controls: Floats | None = None) -> None:
        """Fly one step: the active channels by `caller_controls`, and the rest by the autopilot."""
        autopilot = self._autopilot
        controls = self._applied_controls
        autopilot.set_active_channels(
            CHANNELS if caller_controls is None else self._inactive_channels
        )
        controls[:] = autopilot.compute_controls(self.link.state, self._setpoint, controls)
        if caller_controls is not None:
            controls[self._active] = caller_controls[self._active]
        self.link.step(controls)
        if self.link.state.item(State.event) != Event.none:
            self._needs_link_reset = True

    def _to_setpoint_frame(self, vector: Floats | Doubles) -> Floats:
        """Convert a north-east-down `vector` to the setpoint's forward, right and up."""
        north, east, down = vector.tolist()
        forward = self._autopilot.get_status().reference_heading[0]
        horizontal = complex(north, east) * forward.conjugate()
        return np.array([horizontal.real, horizontal.imag, -down], np.float32)

    def _follow_active_axes(self) -> None:
        """Set the setpoint to the start, except along the axes that the caller controls.

        There it follows the aircraft, so that the caller's errors do not disturb the other axes.
        """
        state = self.link.state[:, 0]
        _, elevator, throttle, rudder = self._active
        heading = cmath.exp(-1j * self._setpoint.item(Setpoint.roll))
        error = self._to_setpoint_frame(state[_POSITION] - self._start_position)
        velocity = self._to_setpoint_frame(state[_VELOCITY])
        for vector in (error, velocity):
            in_body = complex(vector[0], vector[1]) / heading
            followed = complex(in_body.real * elevator, in_body.imag * rudder) * heading
            vector[:] = followed.real, followed.imag, vector[2] * throttle
        self._setpoint[_SETPOINT_POSITION, 0] = (
            self._to_setpoint_frame(self._start_position) + error
        )
        self._setpoint[_SETPOINT_VELOCITY, 0] = velocity

    def _return_to_start(self) -> None:
        """Fly to a steady hover at the start, relaunching the aircraft after a failed attempt."""
        failure_count = interruption_count = 0
        last_interruption = ""
        while failure := self._attempt_return():
            if self.link.state.item(State.event) == Event.interrupted:
                interruption_count += 1
                last_interruption = failure
            else:
                failure_count += 1
                self._log_message(f"Relaunching, because {failure}.")
                self._relaunch()
            if failure_count < MAX_ATTEMPT_COUNT and interruption_count < MAX_INTERRUPTION_COUNT:
                continue
            attempt_count = failure_count + interruption_count
            summary = f"The autopilot reached no steady hover in {attempt_count} attempts"
            if interruption_count > failure_count:
                raise HoverpilotError(
                    f"{summary}; {interruption_count} were interrupted, the last because "
                    f"{last_interruption}. The link is unreliable or the computer is busy: close "
                    "other programs; `hoverpilot-ppo doctor` checks the link."
                )
            raise HoverpilotError(
                f"{summary}, the last because {failure}. Choose a 3D airplane whose thrust "
                "exceeds its weight, and calm air; `hoverpilot-ppo doctor` checks the link."
            )

    def _relaunch(self) -> None:
        """Request a reset, and wait for it briefly with the throttle closed."""
        link = self.link
        link.request_reset()
        deadline_s = link.time_s + RELAUNCH_TIMEOUT_S
        while link.state.item(State.event) == Event.none and link.time_s < deadline_s:
            link.step(np.array(IDLE_CONTROLS, np.float32)[:, None])
        self._needs_link_reset = True

    def _reset_link(self) -> None:
        """Begin a new flight. The start is above the aircraft, unless the origin was preserved."""
        link = self.link
        link.reset(_ALL_AIRCRAFT)
        self._needs_link_reset = False
        self._setpoint[:] = 0
        if not link.origin_preserved:
            # A crash can corrupt the estimates, and the airplane may be a different one.
            self._autopilot.reset_state(_ALL_AIRCRAFT)
            self._resumed = False
            self._start_heading = None
            self._start_position[:] = 0, 0, link.state.item(State.height) - self._start_height_m

    def _begin_attempt(self) -> None:
        """Begin a new flight, or an upset recovery in the current one, with a static setpoint."""
        if self._needs_link_reset:
            self._reset_link()
            is_parked = self.link.state.item(State.height) < MAX_PARKED_HEIGHT_M
            if is_parked and not self.link.origin_preserved:
                self._log_message("The autopilot is taking off, to hover above the runway.")
        else:
            self._autopilot.request_upset_recovery(_ALL_AIRCRAFT)
        self._setpoint[_SETPOINT_VELOCITY] = 0

    def _attempt_return(self) -> str | None:
        """Recover, move to the start and settle there. Return the cause of a failure, or None."""
        link = self.link
        self._begin_attempt()
        recovery_s = return_s = settling_s = 0.0
        return_timeout_s = math.inf
        while True:
            self._fly_step()
            state = link.state[:, 0]
            elapsed_s = float(state[State.dt])
            if state[State.event] == Event.interrupted:
                return link.interruption_reason
            if state[State.event] == Event.crashed:
                return "the aircraft crashed"
            error_m = math.dist(state[_POSITION], self._start_position + self._hover_offset)
            if self._autopilot.get_status().is_recovering[0]:
                recovery_s += elapsed_s
                return_timeout_s = math.inf
                if recovery_s > RECOVERY_TIMEOUT_S:
                    outcome = "take off" if state[State.height] < MAX_PARKED_HEIGHT_M else "recover"
                    return f"the aircraft did not {outcome} in {RECOVERY_TIMEOUT_S:g} s"
                continue
            if return_timeout_s == math.inf:
                return_timeout_s = return_s + 2 * error_m / RETURN_SPEED_MPS + RECOVERY_TIMEOUT_S
            return_s += elapsed_s
            if return_s > return_timeout_s:
                return f"the aircraft was {error_m:.1f} m from its start after {return_s:.0f} s"
            heading_error = self._advance_heading(elapsed_s)
            if not self._advance_setpoint(elapsed_s) or heading_error:
                continue
            settling_s += elapsed_s
            if self._has_settled(error_m, settling_s):
                return None

    def _has_settled(self, error_m: float, settling_s: float) -> bool:
        """Return whether the hover is within the tolerances for `settling_s` at the start."""
        scale = min(2 ** (settling_s / TOLERANCE_DOUBLING_S), MAX_TOLERANCE_SCALE)
        return (
            settling_s > MIN_SETTLING_S
            and error_m < scale * START_TOLERANCE_M
            and math.hypot(*self.link.state[_VELOCITY, 0]) < scale * START_TOLERANCE_MPS
        )

    def _advance_heading(self, elapsed_s: float) -> float:
        """Turn the setpoint toward the start heading, and return the remaining angle in radians."""
        forward = self._autopilot.get_status().reference_heading[0]
        heading = forward * cmath.exp(-1j * self._setpoint.item(Setpoint.roll))
        if self._start_heading is None:
            self._start_heading = heading
        remaining = cmath.phase(heading / self._start_heading)
        max_change = RETURN_ROLL_RATE_RPS * elapsed_s
        change = min(max(remaining, -max_change), max_change)
        self._setpoint[Setpoint.roll] += change
        return remaining - change

    def _advance_setpoint(self, elapsed_s: float) -> bool:
        """Move the setpoint toward the start for `elapsed_s`, and return whether it is there."""
        position = self._setpoint[_SETPOINT_POSITION, 0]
        velocity = self._setpoint[_SETPOINT_VELOCITY, 0]
        remaining = self._to_setpoint_frame(self._start_position + self._hover_offset) - position
        distance_m = math.hypot(*remaining)
        speed_mps = min(
            RETURN_SPEED_MPS,
            math.hypot(*velocity) + RETURN_ACCELERATION_MPS2 * elapsed_s,
            math.sqrt(2 * RETURN_ACCELERATION_MPS2 * distance_m),
        )
        if distance_m <= speed_mps * elapsed_s:
            position += remaining
            velocity[:] = 0
            return True
        aircraft_position = self._to_setpoint_frame(self.link.state[_POSITION, 0])
        if math.dist(aircraft_position, position) > MAX_TRACKING_ERROR_M:
            speed_mps = 0.0
        velocity[:] = remaining * (speed_mps / distance_m)
        position += velocity * elapsed_s
        return False
