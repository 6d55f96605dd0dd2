"""Encodes RealFlight Link responses, including deliberately malformed ones. No I/O."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from hoverpilot.flight.state import GRAVITY_MPS2, State
from hoverpilot.rflink import errors
from hoverpilot.rflink.codec import (
    CHANNEL_COUNT,
    CHANNELS_TAG,
    FLAG_TAGS,
    MASK_TAG,
    MAX_MESSAGE_BYTES,
    NUMBER_TAGS,
    SOAP_NAMESPACE,
    STATUS_TAG,
)
from hoverpilot.serve.options import MalformedResponseKind
from hoverpilot.serve.simulation import Simulation
from hoverpilot.support.kernels import compute_body_axes

_XML_DECLARATION = b'<?xml version="1.0" encoding="UTF-8"?>\n'
_MAX_PROPELLER_RPM = 12_000
_NOT_FITTED = -1.0
"""RealFlight's value for a component that the aircraft does not have."""


def _encode_envelope(content: str) -> bytes:
    return _XML_DECLARATION + (
        f'<SOAP-ENV:Envelope xmlns:SOAP-ENV="{SOAP_NAMESPACE}" '
        'xmlns:SOAP-ENC="http://schemas.xmlsoap.org/soap/encoding/" '
        'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" '
        'xmlns:xsd="http://www.w3.org/2001/XMLSchema">'
        f"<SOAP-ENV:Body>{content}</SOAP-ENV:Body></SOAP-ENV:Envelope>"
    ).encode("ascii")


def _format_elements(tags: tuple[str, ...], text: str) -> str:
    return "".join(f"<{tag}>{text}</{tag}>" for tag in tags)


_STATE_TEMPLATE = _encode_envelope(
    f"<ReturnData><m-previousInputsState><{MASK_TAG}>-1</{MASK_TAG}>"
    f'<{CHANNELS_TAG} xsi:type="SOAP-ENC:Array" SOAP-ENC:arrayType="xsd:double[12]">'
    f"{'<item>%.17G</item>' * CHANNEL_COUNT}</{CHANNELS_TAG}></m-previousInputsState>"
    f"<m-aircraftState>{_format_elements(NUMBER_TAGS, '%.17G')}"
    f"{_format_elements(FLAG_TAGS[:-1], '%b')}"
    f"<{STATUS_TAG}>CAS-FLYING</{STATUS_TAG}></m-aircraftState>"
    f"<m-notifications>{_format_elements(FLAG_TAGS[-1:], '%b')}</m-notifications></ReturnData>"
)


def encode_http_response(body: bytes, status: bytes = b"200 OK") -> bytes:
    """Return an HTTP response with the XML document `body`."""
    return (
        b"HTTP/1.1 %b\r\nContent-Type: text/xml; charset=utf-8\r\nContent-Length: %d\r\n"
        b"Connection: close\r\n\r\n%b" % (status, len(body), body)
    )


def encode_acknowledgement(action: str) -> bytes:
    """Return the HTTP response to a successful `action` that returns no data."""
    return encode_http_response(
        _encode_envelope(f"<{action}Response><unused>0</unused></{action}Response>")
    )


def encode_fault(fault_type: type[errors.SoapFaultError]) -> bytes:
    """Return the HTTP 500 response that a client raises as `fault_type`."""
    content = (
        "<SOAP-ENV:Fault><faultcode>SOAP-ENV:Server</faultcode>"
        f"<faultstring>{fault_type.title}</faultstring>"
        f"<detail>{fault_type.detail}</detail></SOAP-ENV:Fault>"
    )
    return encode_http_response(_encode_envelope(content), b"500 Internal Server Error")


def encode_state_body(
    simulation: Simulation,
    quaternion: Sequence[float],
    transmitter_channels: Sequence[float],
    is_controller_active: bool,
    was_reset_pressed: bool,
) -> bytes:
    """Return the SOAP document that responds to ExchangeData.

    Args:
        simulation: The source of the flight state and of the options.
        quaternion: The aircraft's attitude (w, x, y, z), with the sign to report.
        transmitter_channels: Twelve values on [0, 1].
        is_controller_active: Whether the injected controller is in control.
        was_reset_pressed: Whether a reset was requested since the previous exchange.
    """
    options = simulation.options
    flags = (
        False,  # m-isLocked
        False,  # m-hasLostComponents
        True,  # m-anEngineIsRunning
        options.flags and simulation.has_ground_contact,
        options.controller_flag and is_controller_active,
        options.flags and was_reset_pressed,
    )
    body = _STATE_TEMPLATE % (
        *transmitter_channels,
        simulation.time_s,
        *np.array(_compute_numeric_fields(simulation, quaternion), np.float32).tolist(),
        *(b"true" if flag else b"false" for flag in flags),
    )
    return _apply_format_variations(body) if options.odd_replies else body


def _compute_numeric_fields(simulation: Simulation, quaternion: Sequence[float]) -> list[float]:
    """Return the values of `NUMBER_TAGS` after the time, in RealFlight's frames and units."""
    options = simulation.options
    privileged_state = simulation.privileged_state
    state = simulation.plant.state[:, 0].tolist()
    velocity = state[State.velocity_north : State.velocity_down + 1]
    air_velocity = [
        privileged_state[name] for name in ("air_u", "air_v", "air_w") if name in privileged_state
    ]
    acceleration = simulation.acceleration.tolist()
    specific_force = [acceleration[0], acceleration[1], acceleration[2] - GRAVITY_MPS2]
    w, x, y, z = quaternion
    axes = np.array(compute_body_axes.py_func(w, x, y, z), float).tolist()
    nose, right_wing, belly = axes
    return [
        options.speed,
        math.hypot(*(air_velocity or velocity)),
        options.ground_altitude_m + simulation.ground_down_m - state[State.down],
        state[State.height],
        math.hypot(*velocity[:2]),
        math.degrees(state[State.q]),
        math.degrees(state[State.p]),
        math.degrees(-state[State.r]),
        math.degrees(-math.atan2(nose[1], nose[0])),  # azimuth
        math.degrees(math.atan2(-nose[2], math.hypot(nose[0], nose[1]))),  # inclination
        math.degrees(math.atan2(right_wing[2], belly[2])),  # roll
        *(y, x, -z, w),
        options.origin_east_m + state[State.east],
        options.origin_north_m + state[State.north],
        *velocity,
        *_rotate_to_body(axes, velocity),
        *acceleration,
        *_rotate_to_body(axes, specific_force),
        privileged_state.get("wind_east", 0.0),
        privileged_state.get("wind_north", 0.0),
        0.0,  # vertical wind
        _MAX_PROPELLER_RPM * privileged_state.get("motor", 0.0),
        *[_NOT_FITTED] * 5,  # rotor speed; battery voltage, current and capacity; fuel
    ]


def _rotate_to_body(axes: list[list[float]], world_vector: list[float]) -> list[float]:
    """Return the components of `world_vector` along each of the body `axes`."""
    north, east, down = world_vector
    return [axis[0] * north + axis[1] * east + axis[2] * down for axis in axes]


def _apply_format_variations(body: bytes) -> bytes:
    """Use eight channels, an unknown status, an extra field and three-digit exponents."""
    body = re.sub(rb"(<item>[^<]*</item>){4}(?=</m-)", b"", body).replace(b"[12]", b"[8]")
    body = body.replace(b"CAS-FLYING", b"CAS-UNHEARDOF")
    body = body.replace(b"<m-aircraftState>", b"<m-aircraftState><m-novelty>7</m-novelty>")
    return re.sub(rb"(\dE[-+])", rb"\g<1>0", body)


def _replace_position_element(body: bytes, replacement: bytes) -> bytes:
    """Replace the X position's element. Group 1 in `replacement` is its tag."""
    return re.sub(rb"<(m-aircraftPositionX-MTR)>[^<]*</\1>", replacement, body)


def _insert_xml_entity(body: bytes) -> bytes:
    """Declare an internal entity, and use it as the X position."""
    doctype = b'<!DOCTYPE SOAP-ENV:Envelope [<!ENTITY position "99">]>'
    body = _replace_position_element(body, rb"<\1>&position;</\1>")
    return body.replace(_XML_DECLARATION, _XML_DECLARATION + doctype)


MALFORMED_RESPONSE_ENCODERS: dict[MalformedResponseKind, Callable[[bytes], bytes]] = {
    "fault": lambda body: encode_fault(errors.SoapFaultError),
    "missing": lambda body: encode_http_response(_replace_position_element(body, b"")),
    "nan": lambda body: encode_http_response(_replace_position_element(body, rb"<\1>NaN</\1>")),
    "html": lambda body: encode_http_response(b"<html><body><h1>It works</h1></body></html>"),
    "huge": lambda body: encode_http_response(body + b" " * MAX_MESSAGE_BYTES),
    "entities": lambda body: encode_http_response(_insert_xml_entity(body)),
}
"""Each converts a valid state body to a malformed HTTP response."""
