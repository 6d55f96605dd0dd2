"""The autopilot for a batch of aircraft. The package docstring gives an overview."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoverpilot.control.controller import Controller, ControllerStatus
from hoverpilot.control.conventions import CHANNEL_COUNT, Controls, Setpoints
from hoverpilot.control.flight_phase import NEXT_PHASE, PhaseEvent
from hoverpilot.control.parameters import DEFAULT_PARAMETERS, AutopilotParameters
from hoverpilot.control.pipeline import (
    AutopilotState,
    apply_residuals,
    update_autopilots,
    write_controls,
)
from hoverpilot.control.records import Records, build_record_dtype, flatten_records
from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import Doubles, FlightState, Mask, State

INITIAL_TRIM = (0.0, 0.0, 0.2, 0.0)
"""The hover trim that is assumed for an unknown airplane, by channel."""
STATE_DTYPE = build_record_dtype(AutopilotState)
PARAMETER_DTYPE = build_record_dtype(AutopilotParameters)


@dataclass(frozen=True)
class AutopilotStatus(ControllerStatus):
    """The status with the values that are specific to the autopilot."""

    gain_reduction: Doubles
    """Each channel's gain is divided by 1 plus this. Shape (CHANNEL_COUNT, aircraft_count)."""
    reference_heading: NDArray[np.complex128]
    """The setpoint's forward direction, north + i east. Shape (aircraft_count,)."""
    states: Records
    """Each aircraft's complete `AutopilotState`, for compiled functions to read."""


def _create_read_only_view[Scalar: np.generic](array: NDArray[Scalar]) -> NDArray[Scalar]:
    view = array.view()
    view.flags.writeable = False
    return view


class Autopilot(Controller):
    """Hovers any airplane from any attitude, and identifies the airplane while doing so.

    Call `compute_controls` with each flight state. A flight starts at a state whose `dt` is 0, with
    the hover trims and the channel signs of the previous flight. If it does not start in a hover,
    or later diverges from the setpoint, the autopilot performs an upset recovery or a take-off.

    Args:
        aircraft_count: The size of the batch.
        active_channels: The channels to move. The others output their hover trim.
        parameters: The parameters of all aircraft.
    """

    def __init__(
        self,
        aircraft_count: int = 1,
        active_channels: Collection[Channel] = CHANNELS,
        parameters: AutopilotParameters = DEFAULT_PARAMETERS,
    ) -> None:
        self.aircraft_count = aircraft_count
        self._states = np.zeros(aircraft_count, STATE_DTYPE)
        self._parameters = np.array([astuple(parameters)], PARAMETER_DTYPE).repeat(aircraft_count)
        self._all_indices = np.arange(aircraft_count)
        self._active_channels = np.zeros(CHANNEL_COUNT, bool)
        self._controls = np.zeros((CHANNEL_COUNT, aircraft_count), np.float32)
        self._default_setpoint = np.zeros((len(Setpoint), aircraft_count), np.float32)
        self.set_active_channels(active_channels)
        self.reset_state(np.ones(aircraft_count, bool))

    def reset_state(self, reset_mask: Mask) -> None:
        """Clear the state selected by `reset_mask`, and set its hover trim to `INITIAL_TRIM`."""
        self._states[reset_mask] = np.zeros((), STATE_DTYPE)
        self._states["estimators"]["hover_trim"][reset_mask] = INITIAL_TRIM

    def compute_controls(
        self,
        state: FlightState,
        setpoint: Setpoints | None = None,
        applied_controls: Controls | None = None,
    ) -> Controls:
        """Return the controls for the next step. This is `update_state`, then `allocate_controls`.

        Args:
            state: Shape (len(State), aircraft_count).
            setpoint: Shape (len(Setpoint), aircraft_count). A recovery overwrites it with the
                position at which it ends. The default is the origin, or that position.
            applied_controls: The controls that were applied in the step that led to `state`. The
                default is the previous result.

        Returns:
            Shape (CHANNEL_COUNT, aircraft_count), on [-1, 1]. The next call reuses the array.
        """
        self.update_state(state, setpoint, applied_controls)
        return self.allocate_controls()

    def update_state(
        self,
        state: FlightState,
        setpoint: Setpoints | None = None,
        applied_controls: Controls | None = None,
        aircraft_indices: NDArray[np.intp] | None = None,
    ) -> None:
        """Update the estimates, the flight phase and the desired accelerations.

        `aircraft_indices` selects the aircraft to update, by default all. The other arguments are
        those of `compute_controls`.
        """
        if setpoint is None:
            setpoint = self._default_setpoint
            setpoint[:, state[State.dt] <= 0] = 0
        update_autopilots(
            self._states,
            self._parameters,
            self._all_indices if aircraft_indices is None else aircraft_indices,
            self._active_channels,
            state,
            setpoint,
            self._controls if applied_controls is None else applied_controls,
        )

    def allocate_controls(self, residual_accelerations: Doubles | None = None) -> Controls:
        """Return the controls for the desired accelerations. Call it once after `update_state`.

        Args:
            residual_accelerations: Added to the desired accelerations. Shape (CHANNEL_COUNT,
                aircraft_count), in rad/s^2, or m/s^2 for the throttle.
        """
        if residual_accelerations is not None:
            apply_residuals(self._states, residual_accelerations)
        write_controls(self._states, self._parameters, self._controls)
        return self._controls

    def get_status(self) -> AutopilotStatus:
        """Return read-only views of the phase and the estimates."""
        return self._status

    def request_upset_recovery(self, aircraft_mask: Mask) -> None:
        """Make the selected aircraft abandon the setpoint, and hover at a safe height instead.

        The start of a flight selects the phase anew, so call this after the flight's first update.
        """
        phase = self._states["flight"]["phase"]
        phase[aircraft_mask] = NEXT_PHASE[phase[aircraft_mask], PhaseEvent.RECOVERY_REQUESTED]

    def set_active_channels(self, active_channels: Collection[Channel]) -> None:
        """Select the channels to move, from the next `update_state` on."""
        self._active_channels[:] = [channel in active_channels for channel in CHANNELS]

    def set_hover_trim(self, channel: Channel, hover_trim: ArrayLike) -> None:
        """Set the hover trim of `channel` on [-1, 1]: one value, or one for each aircraft."""
        self._states["estimators"]["hover_trim"][:, CHANNELS.index(channel)] = hover_trim

    def set_reference_heading(self, reference_heading: ArrayLike) -> None:
        """Replace the heading that the flight started with, to resume an interrupted flight."""
        self._states["motion"]["reference_heading"] = reference_heading

    def set_gain_reduction(self, gain_reduction: ArrayLike) -> None:
        """Overwrite `AutopilotStatus.gain_reduction` with a scalar or an array of its shape.

        Use it while another source contributes to the applied controls, because the autopilot
        would otherwise reduce its own gains in response to that source's chatter.
        """
        self._states["gain_adaptations"]["gain_reduction"].T[:] = gain_reduction

    def set_parameters(self, parameters: Sequence[AutopilotParameters]) -> None:
        """Give each aircraft its own parameters, for example to compare candidates in a batch."""
        self._parameters[:] = [astuple(aircraft_parameters) for aircraft_parameters in parameters]

    def create_snapshot(self) -> dict[str, NDArray[Any]]:
        """Return a copy of the whole state. Fields of `AutopilotState` have dotted keys."""
        return {path: view.copy() for path, view in self._get_state_views().items()}

    def restore_snapshot(self, snapshot: Mapping[str, ArrayLike]) -> None:
        """Restore the result of `create_snapshot`.

        Raises:
            ValueError: If its fields or their shapes differ. The state is then unchanged.
        """
        views = self._get_state_views()
        arrays = {path: np.asarray(values) for path, values in snapshot.items()}
        for path in views.keys() | arrays.keys():
            if path not in views or path not in arrays or views[path].shape != arrays[path].shape:
                raise ValueError(
                    f"Snapshot field {path!r} does not match an autopilot for "
                    f"{self.aircraft_count} aircraft."
                )
        for path, view in views.items():
            view[:] = arrays[path]

    def _get_state_views(self) -> dict[str, NDArray[Any]]:
        """Return a writable view of each array that a snapshot stores, by its snapshot key."""
        defaults = {"controls": self._controls, "default_setpoint": self._default_setpoint}
        return flatten_records(self._states) | defaults

    @cached_property
    def _status(self) -> AutopilotStatus:
        states = _create_read_only_view(self._states)
        estimators = states["estimators"]
        return AutopilotStatus(
            phase=states["flight"]["phase"],
            active_channels=_create_read_only_view(self._active_channels),
            effectiveness=estimators["effectiveness"].T,
            t_statistic=estimators["t_statistic"].T,
            lag_s=estimators["lag_s"].T,
            trim=estimators["trim"].T,
            hover_trim=estimators["hover_trim"].T,
            gain_reduction=states["gain_adaptations"]["gain_reduction"].T,
            reference_heading=states["motion"]["reference_heading"],
            states=states,
        )

    def __getstate__(self) -> dict[str, Any]:
        """Omit the status, because a copy of a view would no longer follow the state."""
        return {name: value for name, value in vars(self).items() if name != "_status"}
