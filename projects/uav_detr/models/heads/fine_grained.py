"""The detection branches of ZY-DETR's FineGrained-Detect. The neck builds its stride-4 map."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..layers.basic import MLP, to_map, to_tokens
from ..layers.box_coding import INVALID_LOGIT, get_coding
from ..layers.conv import build_depthwise_conv
from ..layers.deformable_attention import Memory
from .query_selection import PriorGrid, Proposals, build_class_head, gather_rows, select_top_cells


class DetectionBranch(nn.Module):
    """One level's decoupled class and box branches. With several `anchors`, each cell blends them into its prior."""

    anchors: Tensor

    def __init__(self, channels: int, num_classes: int, anchors: Tensor, box_depth: int, has_classifier: bool) -> None:
        super().__init__()
        self.class_conv = build_depthwise_conv(channels, 3)
        self.box_conv = build_depthwise_conv(channels, 3)
        if has_classifier:
            self.embed = nn.Sequential(nn.Linear(channels, channels), nn.LayerNorm(channels))
            self.class_head = build_class_head(channels, num_classes)
        anchor_logit_count = len(anchors) if len(anchors) > 1 else 0
        self.box_head = MLP(*[channels] * (box_depth + 1), 4 + anchor_logit_count, zero=True)
        self.register_buffer("anchors", anchors, persistent=False)

    def classify(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the query content (B, Q, channels) and the class logits (B, Q, classes)."""
        content = self.embed(features)
        return content, self.class_head(content)

    def predict_deltas(self, features: Tensor) -> Tensor:
        """Return (B, Q, 4) deltas from a prior box of the first anchor's size."""
        output = self.box_head(features).float()
        if len(self.anchors) == 1:
            return output
        size_delta = (output[..., 4:].softmax(2) * (self.anchors - self.anchors[0])).sum(2, keepdim=True)
        return torch.cat([output[..., :2], output[..., 2:4] + size_delta], 2)


@MODELS.register_module()
class FineGrainedDetect(nn.Module):
    """Query selection with one `DetectionBranch` per level.

    Args:
        anchor_sizes: The anchor sides of each level, in the units of `coding`. By default, one that follows `strides`.
        margin, strides: As for `QuerySelection`.
        box_depth: The number of hidden layers in each box head.
        shared_classifier: Classify all levels with the first level's linear layers.
    """

    def __init__(
        self,
        channels: int,
        num_classes: int,
        anchor_sizes: Sequence[Sequence[float]] | None = None,
        margin: float = 1e-3,
        coding: str = "logit",
        strides: Sequence[int] = (4, 8, 16, 32),
        box_depth: int = 3,
        shared_classifier: bool = False,
    ) -> None:
        super().__init__()
        coder = get_coding(coding)
        anchor_sizes = anchor_sizes or [[coder.get_default_prior_size(stride)] for stride in strides]
        self.grid = PriorGrid([sizes[0] for sizes in anchor_sizes], margin, coder)
        self.shared_classifier = shared_classifier
        self.branches = nn.ModuleList()
        for level, sizes in enumerate(anchor_sizes):
            anchors = coder.encode_sizes(torch.tensor(sizes).float())
            has_classifier = level == 0 or not shared_classifier
            self.branches.append(DetectionBranch(channels, num_classes, anchors, box_depth, has_classifier))

    def _extract_features(self, memory: Memory) -> list[tuple[DetectionBranch, DetectionBranch, Tensor, Tensor]]:
        """Return, per level, its branch, the branch that classifies it, and its class and box features as tokens."""
        branches: list[DetectionBranch] = list(self.branches)  # type: ignore[arg-type]
        levels = []
        for branch, tokens, shape in zip(branches, memory.split_levels(), memory.shapes, strict=True):
            x = to_map(tokens, *shape)
            classifier = branches[0] if self.shared_classifier else branch
            levels.append((branch, classifier, to_tokens(branch.class_conv(x)), to_tokens(branch.box_conv(x))))
        return levels

    def predict_dense(self, memory: Memory) -> Proposals:
        """Return the proposal of every cell, with gradients."""
        outputs = [
            (*classifier.classify(class_features), branch.predict_deltas(box_features))
            for branch, classifier, class_features, box_features in self._extract_features(memory)
        ]
        content, logits, deltas = (torch.cat(field, 1) for field in zip(*outputs, strict=True))
        priors = self.grid.generate_priors(memory)
        return Proposals(content, logits, self.grid.decode_proposals(priors, slice(None), deltas))

    def forward(self, memory: Memory, count: int, forced_mask: Tensor | None = None) -> Proposals:
        """Return the `count` best proposals by descending score."""
        priors = self.grid.generate_priors(memory)
        levels = self._extract_features(memory)
        with torch.no_grad():
            logits = torch.cat([classifier.classify(features)[1] for _, classifier, features, _ in levels], 1)
        cells = select_top_cells(torch.where(priors.valid_mask, logits, -INVALID_LOGIT), count, forced_mask)

        # For fixed shapes, every branch runs on all selected cells and keeps those of its level.
        selected: list[Tensor] = []
        start = 0
        for branch, classifier, class_features, box_features in levels:
            cell_count = class_features.shape[1]
            indices = (cells - start).clamp(0, cell_count - 1)
            outputs = [
                *classifier.classify(gather_rows(class_features, indices)),
                branch.predict_deltas(gather_rows(box_features, indices)),
            ]
            if selected:
                in_level = (cells >= start).unsqueeze(2)
                outputs = [torch.where(in_level, new, old) for new, old in zip(outputs, selected, strict=True)]
            selected = outputs
            start += cell_count
        content, logits, deltas = selected
        return Proposals(content, logits, self.grid.decode_proposals(priors, cells, deltas))
