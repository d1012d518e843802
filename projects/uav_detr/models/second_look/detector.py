"""The two stages as one detector."""

import random
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.dist import all_reduce, get_world_size
from torch import Tensor

from ...errors import UserError
from ...geometry import STRIDE, CropSpec
from ...ops import compute_giou
from ...structures import Targets
from ..detectors.base import DroneDetector
from ..initialization import InitCfg
from ..layers.box_coding import make_size_tensor
from ..layers.fast_kernels import use_fast_kernels
from .crops import extract_antialiased_crops, extract_crops, standardize_crops
from .losses import PixelTargets, compute_proposal_losses, compute_roi_losses, sample_rois
from .proposal_network import PeakProposals, ProposalMaps, ProposalNetwork, select_peaks
from .roi_head import CropRoIHead, RoIOutputs

# A score is the weighted geometric mean of the second stage's class score, the proposal's score and the predicted IoU.
CLASS_SCORE_WEIGHT = 0.6
PROPOSAL_SCORE_WEIGHT = 0.25
IOU_WEIGHT = 0.15
NMS_IOU = 0.3
# As a fraction of the crop's side.
MIN_REFINED_SIDE = 0.02
# Training samples its RoIs from this many peaks for each, as most of the highest peaks are positives.
PEAKS_PER_ROI = 3


@MODELS.register_module()
class SecondLook(DroneDetector):
    """A two-stage detector for small objects in large frames.

    Locating a small object takes few layers. Telling a drone from a bird takes many, but only at a few locations. So a
    shallow `ProposalNetwork` reads the whole image, and a pretrained backbone reads a crop around each proposal.

    Args:
        backbone: Config of the network that reads the crops. It returns four maps, with `in_channels` channels.
        finder: Arguments of `ProposalNetwork`.
        num_queries: The maximum number of proposals, and so of detections in an image.
        crop_size: The side of a crop as the backbone reads it, a multiple of 32.
        training_crops: The number of crops of each training image.
        source_crops: Deploy as two networks, `propose` and `refine`, with crops from the source frame between them.
            Otherwise `detect` is deployed, and every image costs `num_queries` crops.
        min_proposal_score: With `source_crops`, proposals with a lower score are dropped before the second stage.
        training_reductions: Each training step draws one of these factors. The proposal network reads the images
            reduced by it, and the crops are cut from the full images, as they are from a source frame.
    """

    query_limits: ClassVar[tuple[int, int]] = (6, 100)

    def __init__(
        self,
        backbone: dict[str, Any],
        in_channels: Sequence[int],
        num_classes: int,
        finder: dict[str, Any] | None = None,
        num_queries: int = 6,
        crop_size: int = 64,
        training_crops: int = 16,
        source_crops: bool = False,
        min_proposal_score: float = 0.0,
        training_reductions: Sequence[int] = (1,),
        data_preprocessor: dict[str, Any] | None = None,
        test_cfg: dict[str, Any] | None = None,
        init_cfg: InitCfg = None,
    ) -> None:
        super().__init__(data_preprocessor, test_cfg, init_cfg)
        if crop_size % STRIDE or crop_size < STRIDE:
            raise UserError(f"model.crop_size must be a multiple of {STRIDE}, got {crop_size}")
        if min_proposal_score and not source_crops:
            raise UserError(f"model.min_proposal_score={min_proposal_score} needs model.source_crops=True")
        self.num_queries = num_queries
        self.crop_size = crop_size
        self.training_crops = training_crops
        self.training_reductions = training_reductions
        self.crop_spec = CropSpec(crop_size, min_proposal_score, NMS_IOU) if source_crops else None
        self.finder = ProposalNetwork(num_classes, **finder or {})
        self.backbone = MODELS.build(backbone)
        self.head = CropRoIHead(in_channels, num_classes)
        use_fast_kernels(self.to(memory_format=torch.channels_last))

    def _to_nchw(self, images: Tensor) -> Tensor:
        return images.to(self.pixel_mean.dtype).permute(0, 3, 1, 2)

    def _extract_crop_features(self, crops: Tensor) -> Sequence[Tensor]:
        """Return the backbone's maps of (N, 3, S, S) fp32 BGR `crops` from 0 to 255."""
        crops = standardize_crops(crops).to(self.pixel_mean.dtype)
        return self.backbone(crops.contiguous(memory_format=torch.channels_last))

    def verify(self, pixels: Tensor, proposals: Tensor, scale: float = 1.0) -> RoIOutputs:
        """Return the outputs for (B, K, 4) cxcywh `proposals` as B * K rows. `scale` is as for `extract_crops`."""
        extract = extract_crops if self.crop_spec is None else extract_antialiased_crops
        with torch.autocast(pixels.device.type, enabled=False):
            crops = extract(pixels.float(), proposals, self.crop_size, scale)
        return self.head(self._extract_crop_features(crops), proposals.flatten(0, 1))

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Return the proposal losses per object of the batch on all ranks, and the RoI losses per crop."""
        reduction = random.choice(self.training_reductions)
        source_pixels = self._to_nchw(images)
        pixels = F.avg_pool2d(source_pixels, reduction) if reduction > 1 else source_pixels
        is_valid = torch.arange(targets.boxes.shape[1], device=images.device) < targets.counts[:, None]
        size = make_size_tensor(pixels.shape[2], pixels.shape[3], images.device)
        pixel_targets = PixelTargets(targets.boxes * size, targets.labels, is_valid)
        maps = self.finder(pixels)
        peaks = _select_available_peaks(maps, PEAKS_PER_ROI * self.training_crops)
        samples = sample_rois(peaks, pixel_targets, self.training_crops)
        outputs = self.verify(source_pixels, samples.proposals, reduction)

        object_count = targets.counts.sum().float()
        all_reduce(object_count)
        object_weight = get_world_size() / object_count.clamp(min=1)  # DDP averages the ranks' gradients
        crop_weight = 1 / len(outputs.logits)
        heat_loss, proposal_box_loss = compute_proposal_losses(maps, pixel_targets)
        class_loss, box_loss = compute_roi_losses(outputs, samples)
        return {
            "loss_heat": heat_loss * object_weight,
            "loss_rough_bbox": proposal_box_loss * object_weight,
            "loss_cls": 1.5 * class_loss * crop_weight,
            "loss_bbox": 2 * box_loss * crop_weight,
        }

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return boxes (B, Q, 4) as xyxy pixels of the input, and scores (B, Q, classes), with crops of the input.

        With `source_crops`, Q is the largest number of proposals that reach `min_proposal_score` in one image.
        """
        pixels = self._to_nchw(images)
        proposals, proposal_scores = _select_available_peaks(self.finder(pixels), self.num_queries)
        if self.crop_spec is not None:
            is_kept = proposal_scores >= self.crop_spec.min_score
            count = max(1, int(is_kept.sum(1).max()))
            proposals = proposals[:, :count]
            proposal_scores = proposal_scores[:, :count]
        outputs = self.verify(pixels, proposals)
        scores = _combine_scores(outputs, proposal_scores.flatten()).unflatten(0, (-1, proposals.shape[1]))
        boxes = outputs.boxes.unflatten(0, (-1, proposals.shape[1]))
        if self.crop_spec is not None:
            scores = scores * is_kept[:, :count, None]
        return bbox_cxcywh_to_xyxy(boxes), scores * _compute_nms_mask(boxes, scores.amax(2))[..., None]

    def propose(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return `num_queries` boxes (B, K, 4) as xyxy pixels of the input, and their descending scores (B, K).

        `images` are as for `detect`, and have at least `num_queries` cells of 8x8 pixels.
        """
        boxes, scores = select_peaks(self.finder(self._to_nchw(images)), self.num_queries)
        return bbox_cxcywh_to_xyxy(boxes), scores

    def refine(self, crops: Tensor, priors: Tensor) -> tuple[Tensor, Tensor]:
        """Return xyxy boxes (N, 4), from 0 to 1 across each crop, and scores (N, classes), before NMS.

        Args:
            crops: (N, crop_size, crop_size, 3), BGR from 0 to 255, as `crop_spec` extracts them.
            priors: (N, 5): each crop's proposal as xyxy from 0 to 1 across the crop, and its score.
        """
        maps = self._extract_crop_features(crops.float().permute(0, 3, 1, 2))
        outputs = self.head.predict_edges(maps, priors[:, 2:4] - priors[:, :2])
        low, high = (outputs.boxes + 0.5).chunk(2, 1)
        boxes = torch.cat([low, torch.maximum(high, low + MIN_REFINED_SIDE)], 1)
        return boxes, _combine_scores(outputs, priors[:, 4])


def _select_available_peaks(maps: ProposalMaps, count: int) -> PeakProposals:
    """Return `count` peaks, or one for each cell of a smaller map."""
    return select_peaks(maps, min(count, maps.box_outputs.shape[1]))


def _combine_scores(outputs: RoIOutputs, proposal_scores: Tensor) -> Tensor:
    """Return the (N, classes) final scores, given the (N,) `proposal_scores`."""
    quality = proposal_scores.clamp(min=1e-9) ** PROPOSAL_SCORE_WEIGHT * outputs.iou.sigmoid() ** IOU_WEIGHT
    return outputs.logits.sigmoid() ** CLASS_SCORE_WEIGHT * quality[:, None]


def _compute_nms_mask(boxes: Tensor, scores: Tensor) -> Tensor:
    """Return (B, Q): whether no higher-scoring cxcywh box overlaps by more than `NMS_IOU`. Ties go to the earlier."""
    indices = torch.arange(scores.shape[1], device=scores.device)
    row_scores = scores[:, :, None]
    column_scores = scores[:, None, :]
    is_earlier = indices[None, :] < indices[:, None]
    has_precedence = (column_scores > row_scores) | ((column_scores == row_scores) & is_earlier)
    overlaps = compute_giou(boxes[:, :, None], boxes[:, None, :])[0] * has_precedence
    return overlaps.amax(2) <= NMS_IOU
