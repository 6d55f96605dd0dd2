"""Encoding of RealFlight Link's requests and parsing of its replies, without I/O."""

import math
import re
from contextlib import suppress
from typing import NamedTuple

from lxml import etree

from hoverpilot.rflink.errors import InvalidReplyError, SoapFaultError

INJECT = "InjectUAVControllerInterface"
RESTORE = "RestoreOriginalControllerDevice"
RESET = "ResetAircraft"
EXCHANGE = "ExchangeData"
CHANNEL_COUNT = 12
SOAP_NAMESPACE = "http://schemas.xmlsoap.org/soap/envelope/"

HEADER_TERMINATOR = b"\r\n\r\n"
MAX_MESSAGE_BYTES = 1_000_000
_MAX_MAGNITUDE = 1e12  # exceeds any physical value, and its square fits in float32
_QUATERNION_NORM_TOLERANCE = 0.01
_MAX_EXCERPT_BYTES = 120

_BOOLEAN_VALUES = {b"true": True, b"false": False}
_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length:[ \t]*(\d{1,18})", re.IGNORECASE)
_PARSER = etree.XMLParser(
    encoding="utf-8", resolve_entities=False, remove_comments=True, remove_pis=True
)


class Reply(NamedTuple):
    """The fields of the reply to an exchange, in RealFlight's units and coordinate frames.

    An optional field is None if it was missing or malformed.
    """

    time_s: float
    speed_multiplier: float | None
    airspeed_mps: float | None
    altitude_asl_m: float
    altitude_agl_m: float
    groundspeed_mps: float | None
    pitch_rate_dps: float
    roll_rate_dps: float
    yaw_rate_dps: float
    azimuth_deg: float | None
    inclination_deg: float | None
    roll_deg: float | None
    quaternion_x: float
    quaternion_y: float
    quaternion_z: float
    quaternion_w: float
    position_x_m: float
    position_y_m: float
    world_u_mps: float
    world_v_mps: float
    world_w_mps: float
    body_u_mps: float | None
    body_v_mps: float | None
    body_w_mps: float | None
    world_ax_mps2: float | None
    world_ay_mps2: float | None
    world_az_mps2: float | None
    body_ax_mps2: float | None
    body_ay_mps2: float | None
    body_az_mps2: float | None
    wind_x_mps: float | None
    wind_y_mps: float | None
    wind_z_mps: float | None
    propeller_rpm: float | None
    rotor_rpm: float | None  # this and the next four are -1 where the part is not fitted
    battery_volts: float | None
    battery_amps: float | None
    battery_mah: float | None
    fuel_oz: float | None
    locked: bool | None
    lost_components: bool | None
    engine_running: bool | None
    touching_ground: bool | None
    controller_active: bool | None
    reset_pressed: bool | None
    status: str | None
    channel_mask: int | None
    channels: tuple[float | None, ...]  # from the user's transmitter, not from the request


# The tags, in the order of the fields above.
NUMBER_TAGS = (
    "m-currentPhysicsTime-SEC",
    "m-currentPhysicsSpeedMultiplier",
    "m-airspeed-MPS",
    "m-altitudeASL-MTR",
    "m-altitudeAGL-MTR",
    "m-groundspeed-MPS",
    *(f"m-{axis}Rate-DEGpSEC" for axis in ("pitch", "roll", "yaw")),
    *(f"m-{angle}-DEG" for angle in ("azimuth", "inclination", "roll")),
    *(f"m-orientationQuaternion-{part}" for part in "XYZW"),
    *(f"m-aircraftPosition{axis}-MTR" for axis in "XY"),
    *(f"m-velocity{frame}{axis}-MPS" for frame in ("World", "Body") for axis in "UVW"),
    *(f"m-acceleration{frame}A{axis}-MPS2" for frame in ("World", "Body") for axis in "XYZ"),
    *(f"m-wind{axis}-MPS" for axis in "XYZ"),
    "m-propRPM",
    "m-heliMainRotorRPM",
    "m-batteryVoltage-VOLTS",
    "m-batteryCurrentDraw-AMPS",
    "m-batteryRemainingCapacity-MAH",
    "m-fuelRemaining-OZ",
)
FLAG_TAGS = (
    "m-isLocked",
    "m-hasLostComponents",
    "m-anEngineIsRunning",
    "m-isTouchingGround",
    "m-flightAxisControllerIsActive",
    "m-resetButtonHasBeenPressed",
)
STATUS_TAG = "m-currentAircraftStatus"
MASK_TAG = "m-selectedChannels"
CHANNELS_TAG = "m-channelValues-0to1"

TAGS = (*NUMBER_TAGS, *FLAG_TAGS, STATUS_TAG, MASK_TAG)
REQUIRED_TAGS = frozenset(
    tag
    for tag, annotation in zip(TAGS, Reply.__annotations__.values(), strict=False)
    if annotation is float
)


def _build_envelope(action: str, children: str) -> str:
    return (
        f"<?xml version='1.0' encoding='UTF-8'?><soap:Envelope xmlns:soap='{SOAP_NAMESPACE}' "
        "xmlns:xsd='http://www.w3.org/2001/XMLSchema' "
        "xmlns:xsi='http://www.w3.org/2001/XMLSchema-instance'>"
        f"<soap:Body><{action}>{children}</{action}></soap:Body></soap:Envelope>"
    )


def _build_http_header(action: str, host: str, length: int) -> str:
    return (
        f"POST / HTTP/1.1\r\nhost: {host}\r\nsoapaction: '{action}'\r\ncontent-length: {length}\r\n"
        "content-type: text/xml;charset='UTF-8'\r\nconnection: close\r\n\r\n"
    )


def encode_command_request(action: str, host: str) -> bytes:
    """Return the HTTP request for `action`, which is `INJECT`, `RESTORE` or `RESET`."""
    body = _build_envelope(action, "<a>1</a><b>2</b>")
    return (_build_http_header(action, host, len(body)) + body).encode()


def build_exchange_template(host: str) -> bytes:
    """Return a template for which `template % channels` is an exchange request.

    Its content length is constant, because all values on [0, 1] have the same formatted width.
    """
    items = "<item>%.10f</item>" * CHANNEL_COUNT
    body = _build_envelope(
        EXCHANGE,
        f"<pControlInputs><{MASK_TAG}>4095</{MASK_TAG}>"
        f"<{CHANNELS_TAG}>{items}</{CHANNELS_TAG}></pControlInputs>",
    )
    length = len(body % ((0.0,) * CHANNEL_COUNT))
    return (_build_http_header(EXCHANGE, host, length).replace("%", "%%") + body).encode()


def parse_message_length(prefix: bytes) -> int | None:
    """Return the total size of the HTTP message that begins with `prefix`, if it is declared."""
    header_end = prefix.find(HEADER_TERMINATOR)
    content_length = _CONTENT_LENGTH.search(prefix, 0, max(header_end, 0))
    if content_length is None:
        return None
    return header_end + len(HEADER_TERMINATOR) + int(content_length[1])


def extract_reply_body(message: bytes) -> bytes:
    """Return the body of an HTTP 200 response. Raise a `LinkError` for any other message."""
    header, _, body = message.partition(HEADER_TERMINATOR)
    if not header.startswith(b"HTTP/1."):
        raise InvalidReplyError("the reply is not HTTP, so another service may have that port")
    if header[9:12] != b"200":
        with suppress(InvalidReplyError):
            parse_soap_content(body)
        raise InvalidReplyError(
            f"the reply is {_format_excerpt(header.splitlines()[0][9:])}, not RealFlight's"
        )
    return body


def parse_soap_content(body: bytes) -> etree._Element:
    """Return the element inside the SOAP body, or raise `SoapFaultError` if it is a fault."""
    if b"<!DOCTYPE" in body:
        raise InvalidReplyError(
            "the reply is a web page or declares XML entities, unlike RealFlight's"
        )
    try:
        content = etree.fromstring(body, _PARSER).find(f"{{{SOAP_NAMESPACE}}}Body/*")
    except etree.XMLSyntaxError as error:
        raise InvalidReplyError("the reply is not well-formed XML") from error
    if content is None:
        raise InvalidReplyError("the reply is not SOAP, so another service may have that port")
    if content.tag == f"{{{SOAP_NAMESPACE}}}Fault":
        description = f"{content.findtext('faultstring', '')}: {content.findtext('detail', '')}"
        message = f"it refused with {_format_excerpt(description.encode())}"
        for fault_type in SoapFaultError.__subclasses__():
            if fault_type.detail in description:
                raise fault_type(message)
        raise SoapFaultError(message)
    return content


def _format_excerpt(text: bytes) -> str:
    """Return the start of `text`, quoted and escaped for an error message."""
    return repr(text[:_MAX_EXCERPT_BYTES])[1:]


def _parse_number(text: bytes) -> float | None:
    """Return the value of `text`, or None if it is malformed, non-finite or out of range."""
    try:
        value = float(text)
    except ValueError:
        return None
    return value if abs(value) < _MAX_MAGNITUDE and b"_" not in text else None


def parse_reply(body: bytes) -> Reply:
    """Parse the reply to an exchange, whatever the order and nesting of its elements."""
    content = parse_soap_content(body)
    texts: dict[str, bytes] = {}
    for element in content.iter(*TAGS):
        if element.tag in texts:
            raise InvalidReplyError(f"the reply has {element.tag} twice")
        texts[element.tag] = b"" if len(element) else (element.text or "").strip().encode()
    numbers = [_parse_number(texts.get(tag, b"")) for tag in NUMBER_TAGS]
    for tag, value in zip(NUMBER_TAGS, numbers, strict=True):
        if value is None and tag in REQUIRED_TAGS:
            problem = f"is {_format_excerpt(texts[tag])}" if tag in texts else "is missing"
            raise InvalidReplyError(f"the reply's {tag} {problem}")
    flags = [_BOOLEAN_VALUES.get(texts.get(tag, b"").lower()) for tag in FLAG_TAGS]
    status = texts.get(STATUS_TAG, b"").decode() or None
    mask = _parse_number(texts.get(MASK_TAG, b""))
    items = content.iterfind(f".//{CHANNELS_TAG}/item")
    channels = tuple(_parse_number((item.text or "").encode()) for item in items)
    reply = Reply._make([*numbers, *flags, status, None if mask is None else int(mask), channels])
    quaternion_norm = math.hypot(
        reply.quaternion_w, reply.quaternion_x, reply.quaternion_y, reply.quaternion_z
    )
    if abs(quaternion_norm - 1) > _QUATERNION_NORM_TOLERANCE:
        raise InvalidReplyError("the reply's quaternion is not a rotation")
    return reply
