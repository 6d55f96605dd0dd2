"""The server's protocol state: the physics clock, the injected controller and the four actions."""

import math
import random
import time

import numpy as np
from lxml import etree

from hoverpilot.flight.channels import CHANNELS, IDLE_CONTROLS
from hoverpilot.flight.state import STEP_S, State
from hoverpilot.rflink import codec, errors
from hoverpilot.rflink.frames import ChannelMapper
from hoverpilot.serve import responses
from hoverpilot.serve.simulation import Simulation

_MAX_BACKLOG_S = 5.0
"""Unsimulated physics time beyond this is dropped, as after the computer was suspended."""
_FRAME_BOUNDARY_MARGIN_S = 1e-9
_ALL_CHANNELS_MASK = "-1"


class Session:
    """Handles SOAP requests for `simulation`. It does no I/O, and is not thread-safe.

    With `lockstep`, real time is ignored: each exchange advances by `STEP_S` with the controls
    that it carries, except the first after a teleport, which reports the new state unchanged.

    Attributes:
        is_injected: Whether a client's controller is injected.
        is_controller_active: False after a silent loss of the injection, when exchanges succeed
            but have no effect.
        was_teleported: Whether the state was set directly since the previous exchange.
        max_exchange_interval_s: The maximum real time between exchanges within one injection.
        rng: The source of the frame durations and of the injected faults.
    """

    def __init__(self, simulation: Simulation, lockstep: bool) -> None:
        self.simulation = simulation
        self.is_injected = False
        self.is_controller_active = True
        self.is_paused = False
        self.was_teleported = True
        self.exchange_count = 0
        self.injection_count = 0
        self.max_exchange_interval_s = 0.0
        self.received_channels: list[float] = []
        """The channel values of the last exchange."""
        self.rng = random.Random(simulation.options.seed)

        channel_map = simulation.options.get_channel_map()
        self._channel_order = channel_map.channel_order
        self._radio = ChannelMapper(channel_map)
        self._default_transmitter_channels = self._radio.encode_channels(IDLE_CONTROLS)
        self._unselected_control_indices: list[int] = []
        self._command_handlers = {
            codec.INJECT: self._handle_inject,
            codec.RESTORE: self._handle_restore,
            codec.RESET: self._handle_reset,
        }
        self._was_reset_pressed = False
        self._reported_quaternion = np.zeros(4)

        self._lockstep = lockstep
        self._last_exchange_time = math.inf
        self._last_update_time = time.perf_counter()
        self._backlog_s = 0.0
        self._frame_duration_s = self._sample_frame_duration()

    @property
    def transmitter_channels(self) -> tuple[float, ...]:
        """The transmitter's twelve channels, on [0, 1]."""
        overrides = self.simulation.options.transmitter
        return (*overrides, *self._default_transmitter_channels[len(overrides) :])

    def advance_to_current_time(self) -> None:
        """Simulate the whole frames that have elapsed in real time since the last call."""
        now = time.perf_counter()
        elapsed_s = now - self._last_update_time
        self._last_update_time = now
        if self._lockstep or self.is_paused:
            return
        backlog_s = self._backlog_s + elapsed_s * self.simulation.options.speed
        self._backlog_s = min(backlog_s, _MAX_BACKLOG_S)
        while self._backlog_s >= self._frame_duration_s:
            self._backlog_s -= self._frame_duration_s
            self.step_frame(self._frame_duration_s)
            self._frame_duration_s = self._sample_frame_duration()

    def step_frame(self, dt: float) -> None:
        """Advance by `dt` seconds, with the transmitter on each channel that no client controls."""
        simulation = self.simulation
        if not simulation.is_client_controlled:
            simulation.controls[:, 0] = self._radio.decode_controls(self.transmitter_channels)
        elif self._unselected_control_indices:
            transmitter_controls = self._radio.decode_controls(self.transmitter_channels)
            for index in self._unselected_control_indices:
                simulation.controls[index, 0] = transmitter_controls[index]
        previous_reset_count = simulation.reset_count
        simulation.step(dt)
        if simulation.reset_count > previous_reset_count:
            self._apply_reset_faults()

    def reset_aircraft(self, set_reset_flag: bool) -> None:
        """Reset the aircraft. With `set_reset_flag`, the next response reports the reset."""
        self.simulation.reset_aircraft()
        self._apply_reset_faults()
        self.was_teleported = True
        self._was_reset_pressed = set_reset_flag

    def drop_injection(self, silently: bool = False) -> None:
        """Return control to the transmitter. If `silently`, exchanges continue to succeed."""
        if not silently:
            self.is_injected = False
        self.is_controller_active = not silently
        self.simulation.is_client_controlled = False

    def handle_request(self, envelope: bytes) -> bytes:
        """Execute the SOAP request `envelope`, and return the HTTP response."""
        self.advance_to_current_time()
        try:
            action_element = codec.parse_soap_content(envelope)
            action = etree.QName(action_element).localname
            if action == codec.EXCHANGE:
                return self._handle_exchange(action_element)
            self._command_handlers[action]()
        except errors.SoapFaultError as error:
            return responses.encode_fault(type(error))
        except errors.InvalidReplyError, KeyError, ValueError:
            return responses.encode_fault(errors.SoapFaultError)
        return responses.encode_acknowledgement(action)

    def _sample_frame_duration(self) -> float:
        options = self.simulation.options
        return (1 + options.unevenness * self.rng.uniform(-1, 1)) / options.frame_rate_hz

    def _apply_reset_faults(self) -> None:
        if self.simulation.options.injection_lost_at_reset:
            self.drop_injection()

    def _handle_inject(self) -> None:
        if self.is_injected:
            raise errors.AlreadyInjectedError
        self.is_injected = True
        self.is_controller_active = True
        self.injection_count += 1

    def _handle_restore(self) -> None:
        if not self.is_injected:
            raise errors.NothingToRestoreError
        self._last_exchange_time = math.inf
        self.drop_injection()

    def _handle_reset(self) -> None:
        if self.simulation.options.reset_works:
            self.reset_aircraft(set_reset_flag=True)

    def _handle_exchange(self, action_element: etree._Element) -> bytes:
        """Apply the channels of an exchange request, and return the encoded state response.

        In lockstep mode this advances the physics by one step. In frame-locked mode it waits for
        the next frame.
        """
        channels = [float(item.text or "") for item in action_element.iter("item")]
        channel_mask = int(action_element.findtext(f".//{codec.MASK_TAG}", _ALL_CHANNELS_MASK))
        if not self.is_injected:
            raise errors.NotInjectedError
        if len(channels) < len(CHANNELS) or not math.isfinite(sum(channels)):
            raise errors.SoapFaultError
        self._record_exchange(channels)
        if self.is_controller_active:
            self._apply_channels(channels, channel_mask)
        if self._lockstep:
            if not (self.is_paused or self.was_teleported):
                self.step_frame(STEP_S)
        elif self.simulation.options.frame_locked:
            self._wait_for_next_frame()
        response = self._encode_state_response()
        self.was_teleported = False
        self._was_reset_pressed = False
        return response

    def _record_exchange(self, channels: list[float]) -> None:
        interval_s = self._last_update_time - self._last_exchange_time
        self.max_exchange_interval_s = max(self.max_exchange_interval_s, interval_s)
        self._last_exchange_time = self._last_update_time
        self.received_channels = channels
        self.exchange_count += 1

    def _apply_channels(self, channels: list[float], channel_mask: int) -> None:
        """Apply the channels whose bit is set in `channel_mask`; others follow the transmitter."""
        merged_channels = list(self.transmitter_channels)
        self._unselected_control_indices = []
        for index, channel in enumerate(self._channel_order):
            if channel_mask & (1 << index):
                merged_channels[index] = channels[index]
            else:
                self._unselected_control_indices.append(CHANNELS.index(channel))
        if len(self._unselected_control_indices) == len(CHANNELS):
            self.simulation.is_client_controlled = False
        else:
            self.simulation.apply_client_controls(self._radio.decode_controls(merged_channels))

    def _wait_for_next_frame(self) -> None:
        remaining_s = (self._frame_duration_s - self._backlog_s) / self.simulation.options.speed
        time.sleep(remaining_s + _FRAME_BOUNDARY_MARGIN_S)
        self.advance_to_current_time()

    def _encode_state_response(self) -> bytes:
        options = self.simulation.options
        body = responses.encode_state_body(
            self.simulation,
            self._update_reported_quaternion(),
            self.transmitter_channels,
            self.is_controller_active,
            self._was_reset_pressed,
        )
        if self.rng.random() < options.garbage_share:
            return responses.MALFORMED_RESPONSE_ENCODERS[options.garbage](body)
        return responses.encode_http_response(body)

    def _update_reported_quaternion(self) -> list[float]:
        """Return the attitude with a continuous sign, since clients interpolate its components."""
        quaternion = self.simulation.plant.state[State.qw : State.qz + 1, 0].astype(float)
        if quaternion @ self._reported_quaternion < 0:
            quaternion = -quaternion
        self._reported_quaternion = quaternion
        if self.simulation.options.odd_replies and int(self.simulation.time_s) % 2:
            quaternion = -quaternion  # RealFlight's sign can flip between responses
        return quaternion.tolist()
