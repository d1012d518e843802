from .interface import BATCH, CROPS, INPUT, OUTPUTS, PRIOR_LENGTH, PRIORS, STAGE_OUTPUTS, BoxesAndScores, Sampling
from .networks import DetectionNetwork, ProposalStage, RefinementStage
from .onnx_export import export_onnx_graph, export_two_stage_graph
from .openvino_graph import extract_network, join_networks, rewrite_for_running, rewrite_for_saving
from .optimize import optimize_for_inference
from .pruning import prune_channels
from .two_stage_graph import split_stages
from .verify import COMPARED_QUERY_COUNT, OutputDifference, compare_outputs, is_input_dependent

__all__ = [
    "BATCH",
    "COMPARED_QUERY_COUNT",
    "CROPS",
    "INPUT",
    "OUTPUTS",
    "PRIORS",
    "PRIOR_LENGTH",
    "STAGE_OUTPUTS",
    "BoxesAndScores",
    "DetectionNetwork",
    "OutputDifference",
    "ProposalStage",
    "RefinementStage",
    "Sampling",
    "compare_outputs",
    "export_onnx_graph",
    "export_two_stage_graph",
    "extract_network",
    "is_input_dependent",
    "join_networks",
    "optimize_for_inference",
    "prune_channels",
    "rewrite_for_running",
    "rewrite_for_saving",
    "split_stages",
]
