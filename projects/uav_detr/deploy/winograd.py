"""Winograd 3x3 convolutions, with a quarter of the multiplications, for OpenVINO in fp32, which has no such kernel.

This is F(4x4, 3x3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016). Input tiles of 6x6
cells and the filters are transformed and multiplied elementwise, and the product is transformed to 4x4 output cells.
It is exact up to rounding, but it amplifies rounding errors too much for bf16.
"""

import math

import numpy as np
import openvino.opset15 as ops
from openvino import Model, Node, Output

OUTPUT_TILE = 4
INPUT_TILE = 6
TILE_CELLS = INPUT_TILE**2
# With fewer channels or tiles, the transforms and the larger weights cost more than the multiplications saved.
MIN_CHANNELS = 128
MIN_TILES = 24
REQUIRED_ATTRIBUTES = {"strides": [1, 1], "dilations": [1, 1], "pads_begin": [1, 1], "pads_end": [1, 1]}


def _make_evaluation_matrix(term_count: int) -> np.ndarray:
    """Return the (6, term_count) map from a polynomial's coefficients to its values at five points and infinity."""
    return np.vstack([np.vander([0, 1, -1, 2, -0.5], term_count, increasing=True), np.eye(term_count)[-1]])


def _to_2d_transform(transform: np.ndarray) -> np.ndarray:
    return np.kron(transform, transform).astype(np.float32)


FILTER_TRANSFORM = _to_2d_transform(_make_evaluation_matrix(3))
INPUT_TRANSFORM = _to_2d_transform(np.linalg.inv(_make_evaluation_matrix(INPUT_TILE)).T)
OUTPUT_TRANSFORM = _to_2d_transform(_make_evaluation_matrix(OUTPUT_TILE).T)


def _compute_indices(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (36, tiles) input cells of each tile, and the (cells,) index of each output among the (16, tiles).

    The input index `height * width` denotes padding.
    """
    rows = math.ceil(height / OUTPUT_TILE)
    columns = math.ceil(width / OUTPUT_TILE)
    cells = np.arange(height * width).reshape(height, width)
    padding = [(1, OUTPUT_TILE * rows + 1 - height), (1, OUTPUT_TILE * columns + 1 - width)]
    padded = np.pad(cells, padding, constant_values=cells.size)
    tiles = np.lib.stride_tricks.sliding_window_view(padded, (INPUT_TILE, INPUT_TILE))[::OUTPUT_TILE, ::OUTPUT_TILE]
    input_indices = np.ascontiguousarray(tiles.reshape(-1, TILE_CELLS).T, np.int32)
    outputs = np.arange(OUTPUT_TILE**2 * rows * columns).reshape(OUTPUT_TILE, OUTPUT_TILE, rows, columns)
    output_indices = outputs.transpose(2, 0, 3, 1).reshape(OUTPUT_TILE * rows, OUTPUT_TILE * columns)[:height, :width]
    return input_indices, output_indices.ravel().astype(np.int32)


def convolve(x: Output, weight: np.ndarray) -> Node:
    """Return the graph of a padded convolution of `x` (1, C, H, W) with `weight` (K, C, 3, 3)."""
    _, channels, height, width = x.get_shape()
    filters = (FILTER_TRANSFORM @ weight.transpose(2, 3, 1, 0).reshape(9, -1)).reshape(TILE_CELLS, channels, -1)
    input_indices, output_indices = _compute_indices(height, width)
    cells = ops.reshape(ops.transpose(x, [0, 2, 3, 1]), [-1, channels], False)
    tiles = ops.gather(ops.concat([cells, np.zeros((1, channels), np.float32)], 0), input_indices, 0)
    transformed = ops.matmul(INPUT_TRANSFORM, ops.reshape(tiles, [TILE_CELLS, -1], False), False, False)
    products = ops.matmul(ops.reshape(transformed, [TILE_CELLS, -1, channels], False), filters, False, False)
    outputs = ops.matmul(OUTPUT_TRANSFORM, ops.reshape(products, [TILE_CELLS, -1], False), False, False)
    cells = ops.gather(ops.reshape(outputs, [-1, len(weight)], False), output_indices, 0)
    return ops.transpose(ops.reshape(cells, [1, height, width, -1], False), [0, 3, 1, 2])


def rewrite(model: Model) -> None:
    """Replace the convolutions that gain from it, in place. `model` must have static shapes."""
    for node in model.get_ordered_ops():
        if node.get_type_name() != "Convolution" or node.input_value(1).get_node().get_type_name() != "Constant":
            continue
        weight = node.input_value(1).get_node().data
        batch_size, _, height, width = node.get_input_shape(0)
        is_supported = weight.shape[2:] == (3, 3) and REQUIRED_ATTRIBUTES.items() <= node.get_attributes().items()
        is_large = min(weight.shape[:2]) >= MIN_CHANNELS and height * width >= MIN_TILES * OUTPUT_TILE**2
        if is_supported and is_large and batch_size == 1:
            node.output(0).replace(convolve(node.input_value(0), weight).output(0))
    model.validate_nodes_and_infer_types()
