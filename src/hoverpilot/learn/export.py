"""Export of a policy to ONNX: as a file, or as the graph that a checkpoint stores."""

import copy
import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import STEP_S
from hoverpilot.learn.policies.policy import HoverPolicy
from hoverpilot.learn.policies.stored_policy import StoredGraphPolicy
from hoverpilot.pilot.policies import ONNX_FORMAT, ONNX_INPUTS, ONNX_OUTPUTS
from hoverpilot.support.files import write_atomically
from hoverpilot.task.kernel import OBSERVATION_LIMIT

OPSET_VERSION = 18
_EXAMPLE_ROW_COUNT = 2
"""torch would treat a batch dimension of 1 as a constant."""


def export_policy(policy: HoverPolicy, path: Path | str) -> None:
    """Write `policy` to `path` as an ONNX model with a dynamic batch size and JSON metadata."""
    if not isinstance(policy, HoverPolicy):
        raise HoverpilotError("Only a checkpoint's policy can be exported; pass one of those.")
    _check_exportable(policy)
    if isinstance(policy, StoredGraphPolicy):
        model = _embed_weights(policy)
    else:
        model = _trace_model(policy, policy, {})
    for key, value in _build_metadata(policy).items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    with write_atomically(Path(path)) as file:
        file.write(model.SerializeToString())


def export_graph(policy: HoverPolicy) -> bytes:
    """Return an ONNX model of `policy` that takes each entry of its `state_dict` as an input.

    Tracing takes seconds, so a run does it once, and each checkpoint supplies its own weights.
    """
    _check_exportable(policy)
    policy = copy.deepcopy(policy).cpu().eval()
    weights = {name: tensor.clone() for name, tensor in policy.state_dict().items()}
    return _trace_model(_FunctionalPolicy(policy), policy, weights).SerializeToString()


class _FunctionalPolicy(nn.Module):
    """Calls `policy` with weights that are arguments, in the order of its `state_dict`."""

    def __init__(self, policy: HoverPolicy) -> None:
        super().__init__()
        self.policy = policy
        self._weight_names = list(policy.state_dict())

    def forward(
        self, observation: Tensor, memory: Tensor, first: Tensor, weights: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        named_weights = dict(zip(self._weight_names, weights, strict=True))
        arguments = (observation, memory, first)
        return torch.func.functional_call(self.policy, named_weights, arguments, tie_weights=False)


def _embed_weights(policy: StoredGraphPolicy) -> Any:
    """Return the stored graph of `policy` as a `ModelProto`, with its weights as constants."""
    import onnx

    model = onnx.load_from_string(policy.stored_actor.graph)
    for graph_input in model.graph.input[len(ONNX_INPUTS) :]:
        array = policy.graph_weights[graph_input.name]
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, graph_input.name))
    del model.graph.input[len(ONNX_INPUTS) :]
    return model


def _check_exportable(policy: HoverPolicy) -> None:
    if policy.needs_privileged_state:
        raise HoverpilotError(
            f"This {policy.spec.preset} policy needs privileged state, which only the built-in "
            "simulator provides; export a policy of another --policy-preset."
        )
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise HoverpilotError("export needs ONNX; install it with `uv sync --extra onnx`.")


def _trace_model(module: nn.Module, policy: HoverPolicy, weights: dict[str, Tensor]) -> Any:
    """Return the `ModelProto` of `module`, which takes the inputs of `policy` and any `weights`."""
    example_inputs: list[Any] = [
        torch.zeros(_EXAMPLE_ROW_COUNT, len(policy.spec.get_observation_scales())),
        torch.zeros(_EXAMPLE_ROW_COUNT, policy.memory_size),
        torch.ones(_EXAMPLE_ROW_COUNT, dtype=torch.bool),
    ]
    dynamic_shapes: list[Any] = [{0: torch.export.Dim("aircraft")}] * len(ONNX_INPUTS)
    if weights:
        example_inputs.append(list(weights.values()))
        dynamic_shapes.append([None] * len(weights))
    with _suppress_exporter_warnings():
        program = torch.onnx.export(
            module.eval(),
            tuple(example_inputs),
            input_names=[*ONNX_INPUTS, *weights],
            output_names=ONNX_OUTPUTS,
            dynamic_shapes=dynamic_shapes,
            opset_version=OPSET_VERSION,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, which contain local file paths
    return model


def _build_metadata(policy: HoverPolicy) -> dict[str, Any]:
    """Return the interface of `policy` for other programs, and its `spec` for `load_policy`."""
    task = policy.task
    scales = policy.spec.get_observation_scales()
    fixed_controls = {
        channel: control
        for channel, control in zip(CHANNELS, task.get_initial_controls(), strict=True)
        if channel not in task.mode.channels
    }
    return {
        "format": ONNX_FORMAT,
        "control_mode": task.control_mode,
        "policy_preset": policy.spec.preset,
        "control_period_s": STEP_S,
        "features": list(scales),
        "scales": list(scales.values()),
        "observation_limit": OBSERVATION_LIMIT,
        "memory_size": policy.memory_size,
        "channels": list(task.mode.channels),
        "fixed_sticks": fixed_controls,
        "spec": policy.spec.to_dict(),
    }


@contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    """Hide torch's warnings about its own internals, and the graph that it prints on a failure."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(previous_level)
