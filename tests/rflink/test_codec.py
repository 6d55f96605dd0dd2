import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from hoverpilot.rflink import codec, errors
from hoverpilot.rflink.codec import FLAG_TAGS, NUMBER_TAGS, REQUIRED_TAGS, Reply

# Each value is the index of its tag, except for the quaternion, which must have unit norm.
NUMBERS = {tag: str(index) for index, tag in enumerate(NUMBER_TAGS)} | {
    f"m-orientationQuaternion-{part}": text
    for part, text in zip("XYZW", ("0.1", "-7E-001", "5E-01", "0.5"), strict=True)
}


def build_reply_body(channel_count=12, **overrides):
    fields = NUMBERS | dict.fromkeys(FLAG_TAGS, "false") | {"m-isTouchingGround": "true"}
    fields |= {"m-currentAircraftStatus": "CAS-FLYING", **overrides}
    state = "".join(f"<{tag}>{text}</{tag}>" for tag, text in fields.items() if text is not None)
    return (
        f'<?xml version="1.0"?>\n<S:Envelope xmlns:S="{codec.SOAP_NAMESPACE}"><S:Body><ReturnData>'
        "<m-selectedChannels>255</m-selectedChannels>"
        f"<m-channelValues-0to1>{'<item>0.25</item>' * channel_count}</m-channelValues-0to1>"
        f"<m-aircraftState>{state}</m-aircraftState></ReturnData></S:Body></S:Envelope>"
    ).encode()


def get_result_or_error_type(parse, body):
    try:
        return parse(body)
    except errors.LinkError as error:
        return type(error)


def test_all_realflight_captures_are_parsed(realflight_capture_directory):
    faults = {
        "inject": errors.AlreadyInjectedError,
        "restore": errors.NothingToRestoreError,
        "exchange": errors.NotInjectedError,
    }
    actions = {"inject": codec.INJECT, "restore": codec.RESTORE, "reset": codec.RESET}
    paths = sorted((realflight_capture_directory / "captures").glob("*.xml"))
    assert len(paths) >= 9
    for path in paths:
        action, status = path.stem.split("-")[:2]
        message = f"HTTP/1.1 {status} X\r\n\r\n".encode() + path.read_bytes()
        if status == "500":
            assert get_result_or_error_type(codec.extract_reply_body, message) is faults[action]
        elif action == "exchange":
            assert None not in codec.parse_reply(codec.extract_reply_body(message))
        else:
            assert (
                actions[action] in codec.parse_soap_content(codec.extract_reply_body(message)).tag
            )


def test_captured_values_map_to_reply_fields(realflight_capture_directory):
    capture = realflight_capture_directory / "captures" / "exchange-200-evolution-waiting.xml"
    reply = codec.parse_reply(capture.read_bytes())
    expected = {
        "time_s": 72263.4118,
        "altitude_asl_m": 1127.371,
        "altitude_agl_m": 0.26631,
        "roll_rate_dps": -3.22279e-5,
        "azimuth_deg": -89.60706,
        "quaternion_z": -0.704662,
        "position_x_m": 5575.681,
        "world_v_mps": 4.187985e-6,
        "body_az_mps2": 0.0442238,
        "battery_volts": 12.59998,
        "fuel_oz": -1,
    }
    assert {name: getattr(reply, name) for name in expected} == pytest.approx(expected, rel=1e-5)
    assert reply[-9:-1] == (False, False, True, False, True, False, "CAS-WAITINGTOLAUNCH", -1)


def test_numbers_and_flags_are_parsed():
    parsed = codec.parse_reply(
        build_reply_body(**{"m-altitudeAGL-MTR": "1.5E-005", "m-isLocked": "true"})
    )
    assert (parsed.altitude_agl_m, parsed.position_y_m, parsed.quaternion_y) == (1.5e-5, 17, -0.7)
    assert (parsed.locked, parsed.touching_ground, parsed.lost_components) == (True, True, False)


def test_unknown_and_malformed_optional_fields_are_tolerated():
    overrides = {"m-currentAircraftStatus": "NEW", "m-novelty": "x", "m-windX-MPS": "-1.#IND"}
    reply = codec.parse_reply(
        build_reply_body(8, **overrides, **{"m-isLocked": None}).replace(b">", b">\r\n ")
    )
    assert (reply.status, reply.channels, reply.channel_mask) == ("NEW", (0.25,) * 8, 255)
    assert (reply.wind_x_mps, reply.locked, reply.position_x_m) == (None, None, 16)


@pytest.mark.parametrize("text", [None, "", "NaN", "-INF", "1e999", "1e39", "1_0", "1,5", "1<b/>2"])
def test_missing_or_malformed_required_field_raises(text):
    assert len(REQUIRED_TAGS) == 15
    for tag in REQUIRED_TAGS:
        with pytest.raises(errors.InvalidReplyError, match=tag):
            codec.parse_reply(build_reply_body(**{tag: text}))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (build_reply_body(**{"m-orientationQuaternion-W": "9"}), "quaternion"),
        (
            build_reply_body().replace(b"<m-propRPM>", b"<m-roll-DEG>1</m-roll-DEG><m-propRPM>"),
            "twice",
        ),
        (build_reply_body().replace(b"\n", b'<!DOCTYPE a [<!ENTITY b "1">]>'), "entities"),
        (build_reply_body().replace(b"<item>", b">item<", 1), "well-formed"),
        (b"<html><body>Hello</body></html>", "another service"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_reply_error_names_cause(body, cause):
    with pytest.raises(errors.InvalidReplyError, match=cause):
        codec.parse_reply(body)


_VALUE_SPANS = [match.span(1) for match in re.finditer(rb">([^<\n]+)</", build_reply_body())]
_SPANS = st.sampled_from(_VALUE_SPANS) | st.builds(
    lambda start, size: (start, start + size),
    st.integers(0, len(build_reply_body())),
    st.integers(0, 60),
)
_FRAGMENTS = (
    st.binary(max_size=4)
    | st.floats().map(lambda value: repr(value).encode())
    | st.sampled_from([b"<", b">", b"&a;", b"&#49;", b"<!--", b"%b", b"TRUE", b"true", b" 1", b""])
)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(st.tuples(_SPANS, _FRAGMENTS), min_size=1, max_size=3))
def test_fuzzed_reply_gives_finite_values_or_link_error(edits):
    body = build_reply_body()
    for (start, end), fragment in sorted(edits, reverse=True):
        body = body[:start] + fragment + body[end:]
    result = get_result_or_error_type(codec.parse_reply, body)
    if isinstance(result, Reply):
        required_values = [
            value for tag, value in zip(NUMBER_TAGS, result, strict=False) if tag in REQUIRED_TAGS
        ]
        assert all(map(math.isfinite, required_values))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.tuples(*[st.floats(0, 1).map(abs)] * 12))
def test_request_has_correct_length_and_channels(channels):
    request = codec.build_exchange_template("127.0.0.1:1") % channels
    head, _, body = request.partition(b"\r\n\r\n")
    assert codec.parse_message_length(request) == len(request)
    assert b"soapaction: 'ExchangeData'" in head
    inputs = etree.fromstring(body).find("*/ExchangeData/pControlInputs")
    assert inputs.findtext("m-selectedChannels") == "4095"
    sent = [float(item.text) for item in inputs.find("m-channelValues-0to1")]
    assert sent == pytest.approx(channels, abs=1e-10)
