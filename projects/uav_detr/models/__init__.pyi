from .detectors.base import DroneDetector
from .detectors.preprocessor import Uint8Preprocessor
from .detectors.rtdetr import RTDETR
from .heads.query_selection import Proposals, QuerySelection, gather_rows, select_top_cells
from .layers.attention import SelfAttention
from .layers.conv import Conv
from .layers.conv_bn_fusion import fuse_traced_conv_bn
from .layers.deformable_attention import DeformableAttention, Memory
from .layers.folding import fold_norms, rewrite_blocks
from .loading import attach_config, build_model, load_model, load_partial, load_strict, read_weights
from .necks.amfpn import MSFEUnit
from .second_look.crops import compute_crop_sides
from .second_look.detector import SecondLook
from .second_look.roi_head import RoIOutputs, make_crop_grid

__all__ = [
    "RTDETR",
    "Conv",
    "DeformableAttention",
    "DroneDetector",
    "MSFEUnit",
    "Memory",
    "Proposals",
    "QuerySelection",
    "RoIOutputs",
    "SecondLook",
    "SelfAttention",
    "Uint8Preprocessor",
    "attach_config",
    "build_model",
    "compute_crop_sides",
    "fold_norms",
    "fuse_traced_conv_bn",
    "gather_rows",
    "load_model",
    "load_partial",
    "load_strict",
    "make_crop_grid",
    "read_weights",
    "rewrite_blocks",
    "select_top_cells",
]
