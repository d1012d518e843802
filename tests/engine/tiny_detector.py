"""A detector of four convolutions, for tests of the engine. It learns the generated scenes in a few dozen steps."""

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import nn

from uav_detr.models.detectors.base import DroneDetector

STRIDE = 8


@MODELS.register_module(force=True)
class TinyBackbone(nn.Sequential):
    def __init__(self):
        super().__init__(
            *(nn.Conv2d(3, 12, 4, 4, bias=False), nn.BatchNorm2d(12), nn.ReLU()),
            *(nn.Conv2d(12, 16, 4, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
            nn.Dropout(0.05),  # so that a resumed run must also restore the random state
        )

    def forward(self, images):
        return (super().forward(images),)


@MODELS.register_module(force=True)
class TinyDetector(DroneDetector):
    """Each cell of the backbone's last map predicts the object whose center it contains."""

    def __init__(self, backbone, num_classes, num_queries, **options):
        super().__init__(**options)
        self.num_queries = num_queries
        self.backbone = MODELS.build(backbone)
        self.class_head = nn.Conv2d(16, num_classes, 3, padding=1)
        self.box_head = nn.Conv2d(16, 4, 3, padding=1)
        nn.init.constant_(self.class_head.bias, -3)
        nn.init.zeros_(self.box_head.weight)

    def predict_cells(self, images):
        """Return logits (B, H, W, classes) and cxcywh boxes (B, H, W, 4) in cells."""
        features = self.extract_feat(self.normalize(images))[-1]
        logits, deltas = (head(features).float().movedim(1, 3) for head in (self.class_head, self.box_head))
        y, x = torch.meshgrid(*(torch.arange(n, device=images.device) + 0.5 for n in logits.shape[1:3]), indexing="ij")
        return logits, deltas + torch.stack([x, y, torch.full_like(x, 2.3), torch.full_like(x, 1.6)], 2)

    def loss(self, images, targets):
        logits, boxes = self.predict_cells(images)
        is_object = torch.arange(targets.boxes.shape[1], device=images.device) < targets.counts[:, None]
        objects = targets.boxes[is_object] * boxes.new_tensor([boxes.shape[2], boxes.shape[1]] * 2)
        cells = is_object.nonzero()[:, 0], objects[:, 1].long(), objects[:, 0].long()
        one_hot = torch.zeros_like(logits).index_put((*cells, targets.labels[is_object]), logits.new_ones(()))
        return {
            "loss_cls": F.binary_cross_entropy_with_logits(logits, one_hot, reduction="sum") / len(images),
            "loss_bbox": (boxes[cells] - objects).abs().sum() / len(images),
        }

    def detect(self, images):
        logits, boxes = (x.flatten(1, 2) for x in self.predict_cells(images))
        top = logits.amax(2).topk(min(self.num_queries, logits.shape[1])).indices[..., None]
        boxes = torch.cat([boxes[..., :2], boxes[..., 2:].clamp(min=0.1)], 2)
        return bbox_cxcywh_to_xyxy(STRIDE * boxes.take_along_dim(top, 1)), logits.take_along_dim(top, 1).sigmoid()
