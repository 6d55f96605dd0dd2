from itertools import permutations

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hoverpilot.flight.channels import CHANNELS, ChannelOptions
from hoverpilot.identification.channel_check import ChannelFinding
from hoverpilot.identification.channel_faults import correct_channel_map
from hoverpilot.identification.control_response import ControlResponse
from hoverpilot.rflink.frames import ChannelMapper

CHANNEL_MAPS = st.builds(
    ChannelOptions,
    channel_order=st.sampled_from(list(permutations(CHANNELS))),
    reversed_channels=st.sets(st.sampled_from(CHANNELS)).map(tuple),
)


def compute_gain_matrix(aircraft_map, client_map):
    """Return the (axes, controls) gains when `client_map` encodes what `aircraft_map` decodes."""
    decoder = ChannelMapper(aircraft_map)
    encoder = ChannelMapper(client_map)
    return np.array([decoder.decode_controls(encoder.encode_channels(row)) for row in np.eye(4)]).T


@settings(derandomize=True, deadline=None)
@given(CHANNEL_MAPS, CHANNEL_MAPS, st.sets(st.integers(0, 3), min_size=1))
def test_corrected_map_gives_each_identified_axis_unit_gain(aircraft_map, client_map, axes):
    findings = [
        ChannelFinding(
            CHANNELS[axis], "swapped", ControlResponse(gains, *[None] * 6), int(abs(gains).argmax())
        )
        for axis, gains in enumerate(compute_gain_matrix(aircraft_map, client_map))
        if axis in axes
    ]
    corrected_gains = compute_gain_matrix(aircraft_map, correct_channel_map(client_map, findings))
    assert (corrected_gains.diagonal()[list(axes)] == 1).all()
