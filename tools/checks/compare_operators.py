"""Compare the portable operators with a compiled mmcv: values and gradients. Exits with 1 if any differ.

Run it in an environment that has a compiled mmcv and torchvision; it needs neither mmdet nor this package installed.
mmcv compiles focal loss and deformable attention for CUDA only, so without a GPU those two are reported as not run.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest import mock

import mmcv
import mmcv.ops
import torch
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "projects"))
from uav_detr.compat import portable

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOLERANCE = 1e-4
Case = Callable[[], list[Tensor]]


def sample_uniform(*shape: int) -> Tensor:
    return torch.sample_uniform(*shape).to(DEVICE)


def sample_boxes(count: int, extent: float) -> Tensor:
    corners = (sample_uniform(count, 2) - 0.1) * extent
    return torch.cat([corners, corners + sample_uniform(count, 2) * extent / 3], 1)


def compute_with_gradients(function: Callable[..., Tensor], *inputs: Tensor) -> list[Tensor]:
    result = function(*(x.requires_grad_() for x in inputs))
    return [result, *torch.autograd.grad(result, inputs, sample_uniform(*result.shape))]


def iter_nms_cases() -> Iterator[Case]:
    def run_case(threshold: float, offset: int, whole: bool) -> list[Tensor]:
        boxes = sample_boxes(2000, 60)
        return [mmcv.ops.nms(boxes.round() if whole else boxes, sample_uniform(2000), threshold, offset)[1].float()]

    return (
        partial(run_case, t, offset, whole) for t in (0.3, 0.5, 0.7) for offset in (0, 1) for whole in (False, True)
    )


def iter_roi_align_cases() -> Iterator[Case]:
    def run_case(size: int | tuple[int, int], ratio: int, aligned: bool) -> list[Tensor]:
        rois = torch.cat([(sample_uniform(200, 1) * 2).floor(), sample_boxes(200, 160)], 1)
        layer = mmcv.ops.RoIAlign(size, 0.25, ratio, aligned=aligned)
        return compute_with_gradients(lambda maps: layer(maps, rois), sample_uniform(2, 8, 30, 40))

    return (partial(run_case, size, ratio, a) for size in (7, 14, (3, 5)) for ratio in (0, 2) for a in (True, False))


def iter_focal_loss_cases() -> Iterator[Case]:
    def run_case() -> list[Tensor]:
        target = (sample_uniform(500) * 11).long()
        loss = mmcv.ops.sigmoid_focal_loss
        return compute_with_gradients(
            lambda x: loss(x, target, 2.0, 0.25, None, "none"), 10 * sample_uniform(500, 10) - 5
        )

    yield run_case


def iter_deform_conv_cases() -> Iterator[Case]:
    def run_case(stride: int, groups: int) -> list[Tensor]:
        inputs = (
            sample_uniform(2, 8, 12, 12),
            4 * sample_uniform(2, 18 * groups, 12 // stride, 12 // stride) - 2,
            sample_uniform(4, 8 // groups, 3, 3),
        )
        return compute_with_gradients(
            lambda *tensors: mmcv.ops.deform_conv2d(*tensors, stride, 1, 1, groups, groups), *inputs
        )

    return (partial(run_case, stride, groups) for stride in (1, 2) for groups in (1, 2))


def iter_modulated_conv_cases() -> Iterator[Case]:
    def run_case(offset_side: int) -> list[Tensor]:
        offset = 4 * sample_uniform(2, 18, offset_side, offset_side) - 2
        inputs = (
            sample_uniform(2, 8, 12, 12),
            offset,
            sample_uniform(2, 9, offset_side, offset_side),
            sample_uniform(4, 8, 3, 3),
            sample_uniform(4),
        )
        return compute_with_gradients(
            lambda *tensors: mmcv.ops.modulated_deform_conv2d(*tensors, 1, 1, 1, 1, 1), *inputs
        )

    return (partial(run_case, side) for side in (12, 24))  # DyHead passes oversized offsets


def iter_attention_cases() -> Iterator[Case]:
    def run_case() -> list[Tensor]:
        levels = torch.tensor([[8, 12], [4, 6]], device=DEVICE), torch.tensor([0, 96], device=DEVICE)
        attend = mmcv.ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply
        inputs = (
            sample_uniform(2, 120, 8, 32),
            1.2 * sample_uniform(2, 50, 8, 2, 4, 2) - 0.1,
            sample_uniform(2, 50, 8, 2, 4),
        )
        return compute_with_gradients(lambda value, where, weights: attend(value, *levels, where, weights, 64), *inputs)

    yield run_case


def measure_differences(module: str, case: Case) -> list[float]:
    """Return, for each result of `case`, the largest difference relative to the largest value."""
    torch.manual_seed(0)
    compiled = case()
    torch.manual_seed(0)
    with mock.patch.object(import_module(f"mmcv.ops.{module}"), "ext_module", portable):
        pairs = list(zip(case(), compiled, strict=True))
    return [((a - b).abs().max() / b.abs().max()).item() if a.shape == b.shape else torch.inf for a, b in pairs]


def main() -> int:
    print(f"mmcv {mmcv.__version__}, torch {torch.__version__}, {DEVICE}")
    operators = {"nms": iter_nms_cases, "roi_align": iter_roi_align_cases}
    operators |= {"deform_conv": iter_deform_conv_cases, "modulated_deform_conv": iter_modulated_conv_cases}
    on_gpu = {"focal_loss": iter_focal_loss_cases, "multi_scale_deform_attn": iter_attention_cases}
    agree = True
    for module, cases in (operators | on_gpu).items():
        if module in on_gpu and DEVICE == "cpu":
            print(f"{module}: not run, as it needs a GPU")
            continue
        differences = torch.tensor([measure_differences(module, case) for case in cases()])
        gradients = f", gradients {differences[:, 1:].max():.1e}" if differences.shape[1] > 1 else ""
        print(f"{module}: {len(differences)} cases; relative error of values {differences[:, 0].max():.1e}{gradients}")
        agree &= bool(differences.max() <= TOLERANCE)
    return int(not agree)


if __name__ == "__main__":
    sys.exit(main())
