"""Both networks of a two-stage model in one ONNX graph, as the two branches of an `If` node.

The graph has the inputs of both networks. If `crops` is empty the proposal network runs, and otherwise the refinement
network. ONNX Runtime cannot run only a part of a graph in any other way.
"""

import copy

import onnx
from onnx import TensorProto, helper

from .interface import CROPS, INPUT, OUTPUTS

# The attribute of the `If` node that holds each network, in the order of the stages.
BRANCHES = ("else_branch", "then_branch")


def join_stages(proposal_model: onnx.ModelProto, refinement_model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the joint model. The outputs of the two models must not have the names in `OUTPUTS`."""
    inputs = [*proposal_model.graph.input, *refinement_model.graph.input]
    branches = {}
    for name, model in zip(BRANCHES, (proposal_model, refinement_model), strict=True):
        branches[name] = copy.deepcopy(model.graph)
        branches[name].ClearField("input")  # a branch reads the outer graph's inputs by name
    nodes = [
        helper.make_node("Size", [CROPS], ["crop_element_count"]),
        helper.make_node("Cast", ["crop_element_count"], ["has_crops"], to=TensorProto.BOOL),
        helper.make_node("If", ["has_crops"], OUTPUTS, **branches),
    ]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 3) for name in OUTPUTS]
    return _make_model_like(proposal_model, helper.make_graph(nodes, "two_stage", inputs, outputs))


def split_stages(model: onnx.ModelProto) -> list[onnx.ModelProto]:
    """Return the proposal model and the refinement model that `join_stages` joined."""
    branches = {attribute.name: attribute.g for attribute in model.graph.node[-1].attribute}
    proposal_model, refinement_model = (_make_model_like(model, branches[name]) for name in BRANCHES)
    for value in model.graph.input:
        (proposal_model if value.name == INPUT else refinement_model).graph.input.append(value)
    return [proposal_model, refinement_model]


def _make_model_like(template: onnx.ModelProto, graph: onnx.GraphProto) -> onnx.ModelProto:
    return helper.make_model(graph, opset_imports=template.opset_import, ir_version=template.ir_version)
