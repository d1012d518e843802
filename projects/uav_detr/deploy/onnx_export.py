"""Export of a detector to the ONNX graph from which every format is converted."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from ..geometry import STRIDE, ResizeRule
from ..models import DroneDetector
from ..utils import pause_garbage_collection, suppress_log_warnings
from .interface import BATCH, CROPS, INPUT, OUTPUTS, PRIOR_LENGTH, PRIORS, STAGE_OUTPUTS, Sampling
from .networks import DetectionNetwork, ProposalStage, RefinementStage
from .optimize import optimize_for_inference

if TYPE_CHECKING:
    import onnx

OPSET = 18
# Without a bound, PyTorch 2.6 cannot prove that a slice covers the whole batch. The file itself has no bound.
MAX_BATCH = 4096
# An axis of length 1 would be traced as static.
EXAMPLE_BATCH_SIZE = 2
EXPORTER_LOGGERS = ("torch.onnx", "torch.fx.experimental", "onnxscript", "onnx_ir")


class _CastInput(nn.Module):
    """Casts a network's uint8 input before any other operator, because TensorRT supports nothing else on uint8."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network = network.to(dtype)
        self.dtype = dtype

    def forward(self, pixels: Tensor, priors: Tensor | None = None) -> tuple[Tensor, Tensor]:
        pixels = pixels.to(self.dtype)
        return self.network(pixels) if priors is None else self.network(pixels, priors)


def export_onnx_graph(
    model: DroneDetector, rule: ResizeRule, sampling: Sampling, half: bool = False
) -> "onnx.ModelProto":
    """Return the optimized graph of `model.detect`, with a dynamic batch size.

    `sampling` is the deformable attention method. With `half`, the layers are in fp16 and the boxes stay in fp32.
    """
    network = DetectionNetwork(optimize_for_inference(model, sampling))
    images = torch.zeros(EXAMPLE_BATCH_SIZE, rule.height, rule.width, 3, dtype=torch.uint8)
    proto = _trace(network, {INPUT: images}, OUTPUTS, [BATCH], half)
    _move_shape_after_cast(proto.graph)
    return proto


def export_two_stage_graph(
    model: DroneDetector, rule: ResizeRule, proposal_count: int, crop_size: int, half: bool = False
) -> "onnx.ModelProto":
    """Return the optimized graph of `model.propose` and `model.refine`, with a dynamic input size and crop count."""
    from .two_stage_graph import join_stages

    model = optimize_for_inference(model)
    # Not the size of `rule`, so that verifying the file at that size also verifies that the size is dynamic.
    images = torch.zeros(EXAMPLE_BATCH_SIZE, rule.height + 2 * STRIDE, rule.width + 3 * STRIDE, 3, dtype=torch.uint8)
    crop_inputs = {
        CROPS: torch.zeros(EXAMPLE_BATCH_SIZE, crop_size, crop_size, 3, dtype=torch.uint8),
        PRIORS: torch.zeros(EXAMPLE_BATCH_SIZE, PRIOR_LENGTH),
    }
    image_axes = [BATCH, "height", "width"]
    return join_stages(
        _trace(ProposalStage(model, proposal_count), {INPUT: images}, STAGE_OUTPUTS[INPUT], image_axes, half),
        _trace(RefinementStage(model), crop_inputs, STAGE_OUTPUTS[CROPS], ["crop_count"], half),
    )


def _trace(
    network: nn.Module, inputs: Mapping[str, Tensor], output_names: Sequence[str], axis_names: Sequence[str], half: bool
) -> "onnx.ModelProto":
    """Return the graph of `network`. The leading axes of all `inputs` are dynamic, and get the `axis_names`."""
    # The height and width must be multiples of the stride, which only `Dim.AUTO` tolerates. It cannot mix with `Dim`.
    axes: list[Any] = [Dim.AUTO] * len(axis_names) if len(axis_names) > 1 else [Dim(axis_names[0], max=MAX_BATCH)]
    with suppress_log_warnings(*EXPORTER_LOGGERS), warnings.catch_warnings(), pause_garbage_collection():
        warnings.simplefilter("ignore")  # about the exporter's internals, and operators that our models do not use
        program: Any = torch.onnx.export(
            _CastInput(network, torch.float16 if half else torch.float32).eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=tuple(dict(enumerate(axes)) for _ in inputs),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    proto = program.model_proto
    graph = proto.graph
    if torch.__version__ < "2.8":  # its shape annotations are valid only for the example's batch size
        graph.ClearField("value_info")
    # The metadata holds stack traces, and so the paths of the exporting machine.
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    for values, names in ((graph.input, axis_names), (graph.output, axis_names[:1])):
        for value in values:
            for axis, name in zip(value.type.tensor_type.shape.dim, names, strict=False):
                axis.dim_param = name
    return proto


def _move_shape_after_cast(graph: "onnx.GraphProto") -> None:
    """Make `Shape` nodes read the cast input instead of the uint8 input, which TensorRT does not support."""
    cast = next(node for node in graph.node if node.op_type == "Cast" and node.input[0] == INPUT)
    for node in graph.node:
        if node.op_type == "Shape" and node.input[0] == INPUT:
            node.input[0] = cast.output[0]
    graph.node.sort(key=lambda node: node.output[0] != cast.output[0])  # restores the topological order
