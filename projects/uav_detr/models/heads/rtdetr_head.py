"""Class scores from the decoder's queries, and the losses of a whole forward pass."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmengine.dist import all_reduce, get_world_size
from torch import Tensor, nn

from ...ops import Shapes
from ...structures import Targets
from ..losses.criterion import Criterion
from ..losses.denoising import Denoising, NoisedQueries
from ..losses.matching import HungarianMatcher, build_matcher
from ..losses.one_to_many import OneToManyLoss
from ..options import check_known_keys
from .dense import CELLS_PER_OBJECT, DenseHead
from .query_selection import PRIOR_LOGIT, build_class_head


class LayerPredictions(NamedTuple):
    """`logits` (L, B, Q, classes) and normalized cxcywh `boxes` (L, B, Q, 4), in fp32."""

    logits: Tensor
    boxes: Tensor


class TrainingOutputs(NamedTuple):
    """The outputs of a training pass.

    Attributes:
        matching: The matching queries of every decoder layer. The proposals come last, unless `first_stage` is set.
        denoised: The denoising queries of every decoder layer.
        dense: The auxiliary dense head's predictions, and each cell's object index.
        first_stage: The logits and boxes of query selection in every cell, and the shapes of the levels.
    """

    matching: LayerPredictions
    denoised: LayerPredictions
    dense: tuple[LayerPredictions, Tensor] | None = None
    first_stage: tuple[Tensor, Tensor, Shapes] | None = None


@MODELS.register_module()
class RTDETRHead(nn.Module):
    """One classifier per decoder layer, and all losses.

    Args:
        criterion: Arguments of `Criterion`.
        loss_cls, loss_bbox, loss_iou: As in MMDetection's DETR heads. Each replaces that term of `criterion`.
        residual_scores: Add each query's class logits to those of its proposal, so that the decoder starts from the
            first stage's scores.
        train_cfg: Has the arguments of `matcher` or an MMDetection `assigner`, and those of `denoising`, `dense` and
            `one_to_many`. None disables each of the last three. Only denoising is on by default.
    """

    def __init__(
        self,
        num_classes: int,
        channels: int = 256,
        num_layers: int = 3,
        criterion: dict[str, Any] | None = None,
        loss_cls: dict[str, Any] | None = None,
        loss_bbox: dict[str, Any] | None = None,
        loss_iou: dict[str, Any] | None = None,
        residual_scores: bool = False,
        train_cfg: dict[str, Any] | None = None,
        test_cfg: None = None,
    ) -> None:
        super().__init__()
        train_cfg = train_cfg or {}
        check_known_keys("model.train_cfg", train_cfg, ("matcher", "assigner", "denoising", "dense", "one_to_many"))
        self.num_classes = num_classes
        self.residual_scores = residual_scores
        self.class_heads = nn.ModuleList(build_class_head(channels, num_classes) for _ in range(num_layers))
        if residual_scores:
            for parameter in self.class_heads.parameters():
                nn.init.zeros_(parameter)
        self.matcher = build_matcher(train_cfg.get("matcher") or {}, train_cfg.get("assigner"))
        self.criterion = Criterion(**criterion or {}, loss_cls=loss_cls, loss_bbox=loss_bbox, loss_iou=loss_iou)
        denoising = train_cfg.get("denoising", {})
        self.denoising = None if denoising is None else Denoising(channels, num_classes, **denoising)
        dense = train_cfg.get("dense")
        self.dense = None if dense is None else DenseHead(channels, num_classes, **dense)
        one_to_many = train_cfg.get("one_to_many")
        self.one_to_many = None if one_to_many is None else OneToManyLoss(**one_to_many)

    def fold(self) -> nn.Module:
        """Drop the auxiliary dense head, which inference does not use."""
        self.dense = None
        return self

    def compile_losses(self, **options: Any) -> None:
        """Compile, in place, everything but the Hungarian assignment. `options` are those of `torch.compile`."""
        if isinstance(self.matcher, HungarianMatcher):
            self.matcher.compute_costs = torch.compile(self.matcher.compute_costs, **options)  # type: ignore[method-assign]
        if self.denoising is not None:
            self.denoising.compile(**options)
        if any(self.criterion.children()):  # a configured loss may read tensor values, as most of MMDetection's do
            options = options | {"fullgraph": False}
        self.criterion.compile(**options)
        if self.one_to_many is not None:
            self.one_to_many.compile(**options)

    def classify(self, layer: int, states: Tensor, proposal_logits: Tensor) -> Tensor:
        """Return the fp32 class logits of a decoder layer's `states`, in which any denoising queries come first."""
        logits = self.class_heads[layer](states).float()
        if not self.residual_scores:
            return logits
        base_logits = proposal_logits.detach().float()
        if denoising_count := logits.shape[1] - base_logits.shape[1]:
            base_logits = F.pad(base_logits, (0, 0, denoising_count, 0), value=PRIOR_LOGIT)
        return logits + base_logits

    def loss(
        self, outputs: TrainingOutputs, noised: NoisedQueries | None, targets: Targets, size: Tensor
    ) -> dict[str, Tensor]:
        """Return the losses by name, summed over the layers and averaged over the objects of all ranks."""
        counts = {"objects": targets.counts.sum()}
        if noised is not None:
            counts["denoising"] = (noised.gt_indices >= 0).sum()
        if outputs.first_stage is not None and self.one_to_many is not None:
            first_stage_loss, counts["one_to_many"] = self.one_to_many(
                *outputs.first_stage, targets, size, self.criterion.compute_iou_loss
            )
        totals = torch.stack([count.float() for count in counts.values()])
        all_reduce(totals)
        # DDP averages the gradients of the ranks.
        scales = dict(zip(counts, (get_world_size() / totals.clamp(min=1)).unbind(), strict=True))

        gt_indices = self.matcher(*outputs.matching, targets, size)
        terms = self.criterion(*outputs.matching, gt_indices, scales["objects"], targets, size)
        losses = dict(zip(("loss_cls", "loss_bbox", "loss_iou"), terms.unbind(), strict=True))
        if noised is not None:
            gt_indices = noised.gt_indices.expand(len(outputs.denoised.logits), -1, -1)
            weights = scales["denoising"] * (noised.groups >= 0)
            losses["loss_denoising"] = self.criterion(*outputs.denoised, gt_indices, weights, targets, size).sum()
        if outputs.dense is not None and self.dense is not None:
            predictions, gt_indices = outputs.dense
            weights = scales["objects"] * (self.dense.weight / CELLS_PER_OBJECT)
            losses["loss_dense"] = self.criterion(*predictions, gt_indices, weights, targets, size).sum()
        if "one_to_many" in scales:
            losses["loss_one_to_many"] = first_stage_loss * scales["one_to_many"]
        return losses
