"""ONNX models from other programs are flown, or refused with the true cause."""

import numpy as np
import onnx
import pytest

import hoverpilot
from hoverpilot.errors import HoverpilotError
from hoverpilot.pilot.universal import SHIPPED_MODEL_PATH

OBSERVATIONS = np.arange(18, dtype=np.float32).reshape(3, 6)


def build_model(element_type="float", batch_size="N", opset=18, ir_version=8, operator="MatMul"):
    """Return a model whose action is its second observation."""
    return onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
        f"policy ({element_type}[{batch_size}, 6] x) => ({element_type}[{batch_size}, 1] y)"
        f"<{element_type}[6, 1] gains = {{0, 1, 0, 0, 0, 0}}> {{ y = {operator}(x, gains) }}"
    )


@pytest.fixture
def load_model(tmp_path):
    def save_and_load(model):
        onnx.save(model, tmp_path / "model.onnx")
        return hoverpilot.load_policy(tmp_path / "model.onnx")

    return save_and_load


@pytest.mark.parametrize(
    ("settings", "expected_cause"),
    [
        ({"opset": 99}, "uses ONNX opset 99, which is too new for ONNX Runtime"),
        ({"ir_version": 99}, "uses ONNX IR version 99, which is too new for ONNX Runtime"),
        ({"operator": "Unknown"}, r"cannot load .*Unknown"),
        ({"element_type": "int64"}, r"input of type tensor\(int64\)"),
    ],
)
def test_unsupported_model_is_refused_with_cause(load_model, settings, expected_cause):
    with pytest.raises(HoverpilotError, match=expected_cause):
        load_model(build_model(**settings))


def test_missing_external_data_file_is_named(tmp_path):
    model = build_model()
    gains = onnx.numpy_helper.from_array(np.eye(6, 1, -1, np.float32), "gains")
    model.graph.initializer[0].CopyFrom(gains)
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert hoverpilot.load_policy(path).act(OBSERVATIONS[0]) == 1
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(HoverpilotError, match=r"external data file .*weights\.bin"):
        hoverpilot.load_policy(path)


@pytest.mark.parametrize(
    "contents", [b"", b"some text", SHIPPED_MODEL_PATH.read_bytes()[:999]], ids=len
)
def test_other_file_is_not_an_onnx_model(tmp_path, contents):
    (tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(HoverpilotError, match="is not an ONNX model"):
        hoverpilot.load_policy(tmp_path / "model.onnx")


@pytest.mark.parametrize("settings", [{"element_type": "double"}, {"batch_size": 2}])
def test_float64_and_fixed_batch_models_are_supported(load_model, settings):
    assert load_model(build_model(**settings)).act(OBSERVATIONS).tolist() == [[1], [7], [13]]


def test_foreign_metadata_is_ignored(load_model):
    foreign_model = build_model()
    foreign_model.metadata_props.add(key="memory_size", value="4 kB")
    assert load_model(foreign_model).act(OBSERVATIONS[0]) == 1

    exported_model = onnx.load(SHIPPED_MODEL_PATH)
    exported_model.metadata_props.add(key="optimizer", value="not JSON")
    assert load_model(exported_model).spec == hoverpilot.load_policy(SHIPPED_MODEL_PATH).spec


def test_export_without_metadata_is_refused(load_model):
    model = onnx.load(SHIPPED_MODEL_PATH)
    del model.metadata_props[:]
    with pytest.raises(HoverpilotError, match="metadata is missing or damaged"):
        load_model(model)
