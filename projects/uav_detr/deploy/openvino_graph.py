"""Rewrites of an OpenVINO graph. Import this module only after `disable_telemetry()`."""

from collections.abc import Mapping, Sequence
from typing import Any

import openvino.opset15 as ops
from openvino import Model, Node, Type

from ..utils import suppress_log_warnings
from . import winograd

# Between two quantized layers, these operators run on integers.
PASS_THROUGH_TYPES = {"Concat", "Pad", "Interpolate", "Transpose", "Reshape"}


def rewrite_for_saving(model: Model, precision: str, samples: Sequence[Any]) -> Model:
    """Return `model` with the rewrites that a file can store. `samples` are the int8 calibration inputs."""
    if precision == "int8":
        model = quantize(model, samples)
    keep_coordinates_in_fp32(model)
    return model


def rewrite_for_running(model: Model, input_shapes: Mapping[str, Sequence[int]], precision: str) -> None:
    """Make the input shapes static, and apply the rewrites that need that, in place."""
    model.reshape({name: list(shape) for name, shape in input_shapes.items()})
    if precision != "int8":
        # With a uint8 input, OpenVINO would transpose it, convert it, and transpose it back.
        model.get_parameters()[0].set_element_type(Type.f32)
    if precision == "fp32":
        winograd.rewrite(model)
    fuse_row_sums(model)


def join_networks(networks: Sequence[Model]) -> Model:
    """Return one model whose disconnected parts are `networks`, so that one file can store them."""
    results = [result for network in networks for result in network.get_results()]
    return Model(results, [parameter for network in networks for parameter in network.get_parameters()])


def extract_network(model: Model, input_names: Sequence[str], output_names: Sequence[str]) -> Model:
    """Return a copy of the part of `model` between these inputs and outputs."""
    results = [model.get_results()[model.get_result_index(model.output(name))] for name in output_names]
    return Model(results, [model.input(name).get_node() for name in input_names]).clone()


def _find_nodes(model: Model, *type_names: str) -> list[Node]:
    return [node for node in model.get_ordered_ops() if node.get_type_name() in type_names]


def _find_row_sums(model: Model) -> list[tuple[Node, Node]]:
    """Return the sampling of each decoder layer: a `Gather` of rows, and the `MatMul` that sums them."""
    pairs = [(matmul.input_value(1).get_node(), matmul) for matmul in _find_nodes(model, "MatMul")]
    return [(gather, matmul) for gather, matmul in pairs if gather.get_type_name() == "Gather"]


def fuse_row_sums(model: Model) -> None:
    """Replace each row sum by an embedding bag, which does not materialize the rows. It needs static shapes."""
    for gather, matmul in _find_row_sums(model):
        weights = ops.squeeze(matmul.input_value(0), 1)
        sums = ops.embedding_bag_packed(gather.input_value(0), gather.input_value(1), weights, "sum")
        matmul.output(0).replace(ops.unsqueeze(sums, 1).output(0))
    model.validate_nodes_and_infer_types()


def keep_coordinates_in_fp32(model: Model) -> None:
    """Exempt the sampling points from bf16, whose 8-bit significand would locate them only to within 2 pixels.

    OpenVINO keeps all nodes between an output and the last weighted layers in fp32, as it does for the boxes. So one
    index and one weight of each layer, or one point of each grid, become a third output. A precision mark on single
    operators would be lost when OpenVINO fuses them.
    """
    tensors = []
    for gather, matmul in _find_row_sums(model):
        tensors += [gather.input_value(1), matmul.input_value(0)]
    tensors += [node.input_value(1) for node in _find_nodes(model, "GridSample")]
    if tensors:
        elements = [ops.convert(ops.slice(ops.reshape(x, [-1], False), [0], [1], [1]), "f32") for x in tensors]
        unused = ops.concat(elements, 0)
        unused.output(0).get_tensor().set_names({"unused"})
        model.add_results([ops.result(unused)])


def quantize(model: Model, samples: Sequence[Any]) -> Model:
    """Return `model` with int8 dense convolutions and linear layers. Other layers gain no speed from int8."""
    import nncf

    linear_layers = [node for node in _find_nodes(model, "MatMul") if len(node.get_input_partial_shape(1)) == 2]
    included = linear_layers + _find_nodes(model, "Convolution", *PASS_THROUGH_TYPES, "Constant", "Parameter", "Result")
    ignored_names = {node.get_friendly_name() for node in model.get_ordered_ops()}
    ignored_names -= {node.get_friendly_name() for node in included}
    with suppress_log_warnings("nncf"):  # nncf.set_log_level would permanently change its handlers' levels too
        return nncf.quantize(
            model,
            nncf.Dataset(samples),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(samples),
            ignored_scope=nncf.IgnoredScope(names=sorted(ignored_names), validate=False),
        )
