import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data
from tensorboard.summary.writer.record_writer import masked_crc32c

from hoverpilot.task.rows import ROW_COUNT, Feature
from hoverpilot.view.tensorboard import TRAJECTORY_IMAGE_TAG, TensorBoardWriter, compute_checksum

CONFIG = 'airframe = "<b>a</b>"\ngamma = 0.5\nflag = true\ncontrol_mode = "elevator"\n'
CONFIG += "[reward.alive]\nweight = 2\n"


def create_writer(directory, start_step=0):
    return TensorBoardWriter(directory, CONFIG, start_step)


def load_events(directory):
    """Load the event files with TensorBoard's reader, which verifies every checksum."""
    return EventAccumulator(str(directory), size_guidance={"tensors": 0}).Reload()


def get_scalars(events, tag):
    return [(event.step, event.tensor_proto.float_val[0]) for event in events.Tensors(tag)]


def get_strings(events, tag):
    return events.Tensors(tag)[-1].tensor_proto.string_val


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.binary(min_size=4, max_size=40), st.integers(1, 64))
def test_checksum_matches_tensorboard(chunk, chunk_count):
    data = chunk * chunk_count
    assert int.from_bytes(compute_checksum(data), "little") == masked_crc32c(data)


def test_scalars_settings_and_layout_are_readable_before_close(tmp_path):
    writer = create_writer(tmp_path)
    writer.log_metrics(10, {"episodes/survival_rate": 0.25, "episodes/count": 4})
    events = load_events(tmp_path)
    writer.close({})
    assert get_scalars(events, "episodes/survival_rate") == [(10, 0.25)]
    assert get_scalars(events, "at_a_glance/2_survival") == [(10, 0.25)]
    assert get_strings(events, "config")[0].startswith(b'    airframe = "<b>a</b>"\n    gamma')

    (content,) = events.PluginTagToContent("hparams").values()
    hparams = parse_session_start_info_plugin_data(content).hparams
    assert hparams["gamma"].number_value == 0.5 and hparams["flag"].bool_value
    assert hparams["reward.alive.weight"].number_value == 2

    layout = Layout.FromString(get_strings(events, "custom_scalars__config__")[0])
    assert re.match(layout.category[0].chart[0].multiline.tag[0], "episodes/survival_rate")


def test_resumed_run_discards_events_after_its_checkpoint(tmp_path):
    for start_step, values_by_step in ((0, {10: 1, 20: 2, 30: 3}), (10, {20: 5})):
        writer = create_writer(tmp_path, start_step)
        for steps, value in values_by_step.items():
            writer.log_metrics(steps, {"ppo/kl": value})
        writer.close({"survival_rate": 1.0})
    events = load_events(tmp_path)
    assert get_scalars(events, "ppo/kl") == [(10, 1), (20, 5)]
    assert get_strings(events, "result") == [b"    survival_rate = 100.0%"]


def test_locked_axes_and_crash_penalties_are_not_logged(tmp_path):
    writer = create_writer(tmp_path)
    for steps, survival, radial_m in ((0, 0.0, 6.0), (10, 1.0, 0.25)):
        writer.log_metrics(
            steps, {"evaluation/survival_rate": survival, "evaluation/radial_p95_m": radial_m}
        )
    writer.log_metrics(10, {"flight/roll_error_p95_deg": 0.0})
    writer.close({})
    assert get_scalars(load_events(tmp_path), "evaluation/radial_p95_m") == [(10, 0.25)]
    assert "flight/roll_error_p95_deg" not in load_events(tmp_path).Tags()["tensors"]


@pytest.mark.parametrize("crashed", [False, True])
def test_trajectory_image_shows_direction_and_outcome(tmp_path, crashed):
    table = np.zeros((ROW_COUNT, 50, 1), np.float32)
    table[Feature.forward_m, :, 0] = table[Feature.radial_m, :, 0] = np.linspace(0, 3, 50)
    table[Feature.failed, -1] = crashed
    writer = create_writer(tmp_path)
    writer.log_trajectories(7, table)
    writer.close({})
    _, _, png = get_strings(load_events(tmp_path), TRAJECTORY_IMAGE_TAG)
    image = Image.open(io.BytesIO(png)).convert("RGB")
    top_view_forward_pixel = (140, 90)
    top_view_backward_pixel = (140, 210)
    side_view_forward_pixel = (480, 156)
    for pixel in (top_view_forward_pixel, side_view_forward_pixel):
        red, _, blue = image.getpixel(pixel)
        assert abs(red - blue) > 100 and (red > blue) == crashed
    assert len(set(image.getpixel(top_view_backward_pixel))) == 1
