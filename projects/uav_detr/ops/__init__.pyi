from .assignment import solve_assignment
from .assignment_triton import solve_assignment_on_device
from .attention import compute_attention
from .boxes import compute_ciou, compute_giou, compute_iou, compute_nwd, find_duplicates
from .concat import concatenate
from .deformable import Shapes, sample_deformable, sample_grids
from .depthwise import depthwise_conv2d
from .dispatch import is_eager_on_cpu
from .linear import pointwise_conv2d
from .wavelets import dwt, idwt, make_wavelet_filters

__all__ = [
    "Shapes",
    "compute_attention",
    "compute_ciou",
    "compute_giou",
    "compute_iou",
    "compute_nwd",
    "concatenate",
    "depthwise_conv2d",
    "dwt",
    "find_duplicates",
    "idwt",
    "is_eager_on_cpu",
    "make_wavelet_filters",
    "pointwise_conv2d",
    "sample_deformable",
    "sample_grids",
    "solve_assignment",
    "solve_assignment_on_device",
]
