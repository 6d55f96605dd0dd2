"""Opening and running ONNX models, with errors that name their cause."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import Floats

_FLOAT_TYPES = {
    "tensor(float16)": np.float16,
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
}
_MAX_REASON_LENGTH = 300


def open_session(path: Path) -> Any:
    """Return a single-threaded ONNX Runtime `InferenceSession` for the model at `path`."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # must precede the import
    import onnxruntime

    if not path.is_file():
        raise HoverpilotError(f"There is no model at {path}; check the path, or `export` one.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # more threads only busy-wait
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's exceptions have no narrower common base class
        raise HoverpilotError(_describe_load_error(path, error, onnxruntime.__version__)) from None


def _describe_load_error(path: Path, error: Exception, runtime_version: str) -> str:
    """Classify `error` by its message, since one exception class covers most causes."""
    message = str(error)
    if re.search(r"INVALID_PROTOBUF|does not have a graph|No graph was found", message):
        return f"{path} is not an ONNX model, or is truncated; use a file from `export`."
    too_new = re.search(r"(Opset) (\d+) is under development|(IR version): (\d+), max", message)
    if too_new:
        version = " ".join(filter(None, too_new.groups())).replace("Opset", "opset")
        return (
            f"{path} uses ONNX {version}, which is too new for ONNX Runtime {runtime_version}; "
            f"export it with an older {version.rpartition(' ')[0]}, or upgrade onnxruntime."
        )
    if re.search(r"external[ _]?(data|initializer)", message, re.IGNORECASE):
        return (
            f"{path} stores its weights in an external data file that cannot be read "
            f"({_extract_reason(error)}); copy that file into the model's directory."
        )
    return (
        f"ONNX Runtime {runtime_version} cannot load {path} ({_extract_reason(error)}); export "
        "the model again, with standard operators only."
    )


def _extract_reason(error: Exception) -> str:
    """Return ONNX Runtime's message on one line, without its status code and C++ location."""
    reason = " ".join(str(error).split())
    reason = re.sub(
        r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?", "", reason
    )
    reason = re.sub(r"\S+\.(cc|h):\d+ .*?\)( const)? ", "", reason)
    return reason.strip(" .")[:_MAX_REASON_LENGTH]


class SingleInputModel:
    """A function from observations to actions, computed by another program's ONNX model."""

    def __init__(self, session: Any, path: Path) -> None:
        """`session` must have one input. `path` is used in error messages."""
        (model_input,) = session.get_inputs()
        if model_input.type not in _FLOAT_TYPES:
            raise HoverpilotError(
                f"{path} takes an input of type {model_input.type}; export it with float16, "
                "float32 or float64 observations."
            )
        self._session = session
        self._path = path
        self._input_name = model_input.name
        self._input_type = _FLOAT_TYPES[model_input.type]
        batch_size = model_input.shape[0]
        self._fixed_batch_size = batch_size if isinstance(batch_size, int) else None

    def __call__(self, observations: Floats) -> Floats:
        """Map (aircraft, observation size) to the model's first output, (aircraft, actions)."""
        row_count = len(observations)
        batch_size = self._fixed_batch_size or row_count
        padding = ((0, -row_count % batch_size), (0, 0))
        padded = np.pad(observations, padding).astype(self._input_type)
        try:
            outputs = [
                self._session.run(None, {self._input_name: batch})[0]
                for batch in np.split(padded, len(padded) // batch_size)
            ]
        except Exception as error:
            raise HoverpilotError(
                f"ONNX Runtime cannot run {self._path} ({_extract_reason(error)}); export it "
                "with a dynamic batch dimension."
            ) from None
        if not (isinstance(outputs[0], np.ndarray) and outputs[0].ndim == 2):
            raise HoverpilotError(
                f"The first output of {self._path} is not a matrix; export it with one row of "
                "actions for each row of observations."
            )
        return np.concatenate(outputs)[:row_count]
