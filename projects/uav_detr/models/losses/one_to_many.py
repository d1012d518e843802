"""One-to-many supervision of query selection, which makes it a one-stage detector."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import UserError
from ...ops import Shapes, compute_iou
from ...structures import Targets
from .criterion import gather_targets

# An object's candidates are the WINDOW x WINDOW cells around its center on every level.
WINDOW = 4


def find_candidate_cells(gt_boxes: Tensor, shapes: Shapes) -> tuple[Tensor, Tensor]:
    """Return the candidate cells (B, T, K) of normalized cxcywh `gt_boxes` (B, T, 4), and a mask of the eligible ones.

    A cell is eligible if its center is inside the box. Each side of the box counts as at least two cells, so an object
    that is smaller than a cell has eligible cells too.
    """
    cells = []
    masks = []
    start = 0
    for height, width in shapes:
        indices = []
        is_inside = []
        for axis, count in enumerate((width, height)):
            window = min(WINDOW, count)
            center = gt_boxes[..., axis, None] * count
            first = (center - window / 2).round().clamp(0, count - window)
            index = first + torch.arange(window, device=gt_boxes.device)
            radius = (gt_boxes[..., axis + 2, None] * (count / 2)).clamp(min=1)
            indices.append(index.long())
            is_inside.append((index + 0.5 - center).abs() <= radius)
        cells.append((start + indices[1][..., None] * width + indices[0][..., None, :]).flatten(2))
        masks.append((is_inside[1][..., None] & is_inside[0][..., None, :]).flatten(2))
        start += height * width
    return torch.cat(cells, 2), torch.cat(masks, 2)


class OneToManyLoss(nn.Module):
    """Quality focal loss on every cell and an IoU loss on the positive cells, with TOOD's task-aligned assignment.

    See Feng et al., "TOOD: Task-aligned One-stage Object Detection", 2021. Only a window of cells around each object is
    compared with it, so the cost of the assignment does not grow with the image.

    Args:
        weight: The weight of both losses.
        topk: The maximum number of positive cells per object.
        alpha, beta: Cells are ranked by the alignment metric score ** alpha * IoU ** beta.
        gamma: The exponent of the quality focal loss.
    """

    def __init__(
        self, weight: float = 4, topk: int = 10, alpha: float = 0.5, beta: float = 6, gamma: float = 2
    ) -> None:
        super().__init__()
        if topk < 1:
            raise UserError(f"model.train_cfg.one_to_many.topk must be >= 1, got {topk}")
        self.weight = weight
        self.topk = topk
        self.alpha = alpha
        self.beta = beta
        self.gamma = gamma

    @torch.no_grad()
    def assign(
        self, logits: Tensor, boxes: Tensor, shapes: Shapes, targets: Targets, size: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each cell's object index (B, cells) or -1, and its soft label (B, cells), which is 0 for background.

        A cell that several objects select goes to the one with the highest IoU. An object's soft labels are its cells'
        alignment metrics, scaled so that the largest equals its best IoU.
        """
        batch_size, cell_count, class_count = logits.shape
        cells, is_eligible = find_candidate_cells(targets.boxes, shapes)
        gt_indices = torch.arange(cells.shape[1], device=cells.device)[:, None]
        is_eligible = is_eligible & (gt_indices < targets.counts[:, None, None])
        image_indices = torch.arange(batch_size, device=cells.device)[:, None, None]
        ious = compute_iou(boxes[image_indices, cells] * size, (targets.boxes * size)[:, :, None]).nan_to_num()
        class_logits = logits.flatten(1)[image_indices, cells * class_count + targets.labels[..., None]]
        # In log space, because IoU ** beta underflows for tiny objects early in training.
        log_metrics = self.alpha * F.logsigmoid(class_logits) + self.beta * ious.clamp(min=1e-9).log()
        log_metrics, order = log_metrics.masked_fill(~is_eligible, -torch.inf).topk(min(self.topk, cells.shape[2]), 2)
        ious, cells, is_positive = (x.gather(2, order) for x in (ious, cells, is_eligible))

        def reduce_per_cell(values: Tensor, mask: Tensor) -> Tensor:
            maxima = values.new_full((batch_size, cell_count), -1)
            return maxima.scatter_reduce(1, cells.flatten(1), torch.where(mask, values, -1).flatten(1), "amax")

        is_positive = is_positive & (ious == reduce_per_cell(ious, is_positive)[image_indices, cells])
        assigned = reduce_per_cell(gt_indices, is_positive)
        is_positive = is_positive & (assigned[image_indices, cells] == gt_indices)
        log_metrics = log_metrics.masked_fill(~is_positive, -1e4)
        soft_labels = (log_metrics - log_metrics.amax(2, keepdim=True)).exp() * (ious * is_positive).amax(2, True)
        return assigned, reduce_per_cell(soft_labels, is_positive).clamp(min=0)

    def forward(
        self,
        logits: Tensor,
        boxes: Tensor,
        shapes: Shapes,
        targets: Targets,
        size: Tensor,
        compute_iou_loss: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]],
    ) -> tuple[Tensor, Tensor]:
        """Return the summed loss, and the sum of the soft labels, which normalizes it.

        Args:
            logits: (B, cells, classes) in fp32.
            boxes: (B, cells, 4) normalized cxcywh in fp32.
            shapes: The (height, width) of each level.
            size: The input's (w, h, w, h).
            compute_iou_loss: `Criterion.compute_iou_loss`.
        """
        gt_indices, soft_labels = self.assign(logits, boxes, shapes, targets, size)
        gt_labels, gt_boxes = gather_targets(targets, gt_indices)
        class_targets = torch.zeros_like(logits).scatter_(2, gt_labels[..., None], soft_labels[..., None])
        cross_entropy = F.binary_cross_entropy_with_logits(logits, class_targets, reduction="none")
        class_loss = (cross_entropy * (logits.sigmoid() - class_targets).abs() ** self.gamma).sum()
        _, iou_loss = compute_iou_loss(boxes * size, gt_boxes * size, soft_labels)
        return self.weight * (class_loss + iou_loss), soft_labels.sum()
