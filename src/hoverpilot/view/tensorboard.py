"""Writing of a run's TensorBoard event file: scalars, chart layout, trajectories and settings."""

import struct
import textwrap
import time
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from hoverpilot.flight.state import Floats
from hoverpilot.task.metrics import format_metric, is_metric_applicable
from hoverpilot.task.modes import CONTROL_MODES
from hoverpilot.view.run_contents import CHARTS, filter_valid_metrics, flatten_table
from hoverpilot.view.trajectory_image import IMAGE_HEIGHT, IMAGE_WIDTH, render_trajectories_png

OVERVIEW_TAGS = {
    "episodes/survival_rate": "at_a_glance/2_survival",
    "flight/radial_p95_m": "at_a_glance/3_radial_p95_m",
    "evaluation/survival_rate": "at_a_glance/4_evaluated_survival",
    "evaluation/radial_p95_m": "at_a_glance/5_evaluated_radial_p95_m",
    "flight/stick_saturation": "at_a_glance/6_stick_saturation",
    "episodes/return_mean": "at_a_glance/7_episode_return",
    "episodes/length_mean": "at_a_glance/8_episode_length",
}
"""A second tag for each main metric, in the group that sorts first, which TensorBoard expands."""
TRAJECTORY_IMAGE_TAG = "at_a_glance/1_trajectories"

_RGB_COLORSPACE = 3
_CRC_MASK_DELTA = 0xA282EAD8
"""The constant that the TFRecord format adds to a rotated CRC."""

type SummaryValue = dict[str, Any]
"""The fields of a `Summary.Value` protocol buffer."""


class TensorBoardWriter:
    """Writes and flushes each event as one record, so that a killed process loses none.

    TensorBoard's own writer imports a TensorFlow stub and computes checksums byte by byte in
    Python, which would measurably slow a short training run.

    Args:
        directory: The run directory, in which a new event file is created.
        config_toml: The run's settings.
        start_step: The step count at which the run starts or resumes.
    """

    def __init__(self, directory: Path, config_toml: str, start_step: int) -> None:
        settings = tomllib.loads(config_toml)
        self._mode = CONTROL_MODES[settings["control_mode"]]
        self._last_step = start_step
        self._file = (directory / f"events.out.tfevents.{time.time_ns()}").open("ab")
        self._write_event(0, file_version="brain.Event:2")
        # A START event makes TensorBoard discard the earlier events from its step on, which are
        # those that a killed run logged after its checkpoint.
        purge_step = start_step + 1 if start_step else 0
        self._write_event(purge_step, session_log={"status": SessionLog.START})
        self._write_summary(
            start_step,
            _create_layout_value(),
            _create_text_value("config", config_toml),
            _create_hparams_value(settings),
        )

    def log_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        """Write the valid `metrics`, whose keys are "group/name" tags, as scalars."""
        scalars = filter_valid_metrics(metrics, self._mode)
        scalars |= {alias: scalars[tag] for tag, alias in OVERVIEW_TAGS.items() if tag in scalars}
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self._write_summary(step, *values)

    def log_trajectories(self, step: int, table: Floats) -> None:
        """Write an image of an evaluation, whose `table` has shape (features, steps, flights)."""
        image = {
            "width": IMAGE_WIDTH,
            "height": IMAGE_HEIGHT,
            "colorspace": _RGB_COLORSPACE,
            "encoded_image_string": render_trajectories_png(table),
        }
        self._write_summary(step, {"tag": TRAJECTORY_IMAGE_TAG, "image": image})

    def close(self, final_metrics: Mapping[str, float]) -> None:
        """Write the last evaluation's metrics, if there are any, as text, and close the file."""
        lines = [
            f"{name} = {format_metric(name, final_metrics)}"
            for name in final_metrics
            if is_metric_applicable(name, self._mode)
        ]
        if lines:
            self._write_summary(self._last_step, _create_text_value("result", "\n".join(lines)))
        self._file.close()

    def _write_summary(self, step: int, *values: SummaryValue) -> None:
        self._last_step = step
        self._write_event(step, summary={"value": values})

    def _write_event(self, step: int, **fields: Any) -> None:
        """Append an `Event` in the TFRecord format: length, checksum, data, checksum."""
        data = Event(wall_time=time.time(), step=step, **fields).SerializeToString()
        length = struct.pack("<Q", len(data))
        self._file.write(length + compute_checksum(length) + data + compute_checksum(data))
        self._file.flush()


def compute_checksum(data: bytes) -> bytes:
    """Return the masked CRC-32C of `data`, as the TFRecord format stores it."""
    crc = google_crc32c.value(data)
    rotated_crc = crc >> 15 | crc << 17
    return struct.pack("<I", (rotated_crc + _CRC_MASK_DELTA) & 0xFFFFFFFF)


def _create_plugin_value(
    plugin_name: str, tag: str, tensor_data: bytes = b"", metadata: bytes = b""
) -> SummaryValue:
    """Return a string tensor that the TensorBoard plugin `plugin_name` displays."""
    return {
        "tag": tag,
        "metadata": {"plugin_data": {"plugin_name": plugin_name, "content": metadata}},
        "tensor": {"dtype": "DT_STRING", "string_val": [tensor_data]},
    }


def _create_text_value(tag: str, text: str) -> SummaryValue:
    """Return `text` as an indented Markdown code block, which is displayed verbatim."""
    return _create_plugin_value("text", tag, textwrap.indent(text, "    ").encode())


def _create_layout_value() -> SummaryValue:
    """Return `CHARTS` as the layout of the Custom Scalars tab."""
    layout = Layout()
    for category_title, charts in CHARTS.items():
        category = layout.category.add(title=category_title)
        for title, tag_pattern in charts.items():
            category.chart.add(title=title).multiline.tag.append(f"^{tag_pattern}$")
    return _create_plugin_value(
        "custom_scalars", "custom_scalars__config__", layout.SerializeToString()
    )


def _create_hparams_value(settings: Mapping[str, Any]) -> SummaryValue:
    """Return `settings` for the HParams tab."""
    hparams: dict[str, dict[str, Any]] = {}
    for name, value in flatten_table(settings):
        if isinstance(value, bool):
            hparams[name] = {"bool_value": value}
        elif isinstance(value, int | float):
            hparams[name] = {"number_value": value}
        else:
            hparams[name] = {"string_value": str(value)}
    plugin_data = HParamsPluginData(
        session_start_info={"hparams": hparams, "start_time_secs": time.time()}
    )
    return _create_plugin_value(
        "hparams", "_hparams_/session_start_info", metadata=plugin_data.SerializeToString()
    )
