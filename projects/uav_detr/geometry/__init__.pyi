from .box_fusion import fuse_boxes
from .crops import CROP_CONTEXT, CROP_MARGIN, CropSpec
from .duplicates import remove_duplicates
from .merging import merge_tiles
from .resize import (
    MAX_BATCH_IMAGES,
    MAX_SIDE,
    PAD_VALUE,
    STRIDE,
    ResizeRule,
    choose_batch_size,
    clip_boxes,
    resize_image,
    round_up_to_stride,
    scale_image,
    to_height_width,
)
from .tiling import (
    DEFAULT_OVERLAP,
    PixelSize,
    Tiling,
    View,
    box_area,
    box_iou,
    compute_tile_windows,
    extend_border_sides,
    full_frame_window,
    intersect_boxes,
)

__all__ = [
    "CROP_CONTEXT",
    "CROP_MARGIN",
    "DEFAULT_OVERLAP",
    "MAX_BATCH_IMAGES",
    "MAX_SIDE",
    "PAD_VALUE",
    "STRIDE",
    "CropSpec",
    "PixelSize",
    "ResizeRule",
    "Tiling",
    "View",
    "box_area",
    "box_iou",
    "choose_batch_size",
    "clip_boxes",
    "compute_tile_windows",
    "extend_border_sides",
    "full_frame_window",
    "fuse_boxes",
    "intersect_boxes",
    "merge_tiles",
    "remove_duplicates",
    "resize_image",
    "round_up_to_stride",
    "scale_image",
    "to_height_width",
]
