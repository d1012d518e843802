"""RT-DETR. FUR-DETR, ZY-DETR and every ablation row are configs of it."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.detectors import DetectionTransformer
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor

from ...errors import UserError
from ...structures import Targets
from ..heads.dense import CellAssignment, assign_cells
from ..heads.query_filter import QueryFilter
from ..heads.query_selection import Proposals, select_top_cells
from ..heads.rtdetr_head import LayerPredictions, TrainingOutputs
from ..initialization import InitCfg
from ..layers.box_coding import make_size_tensor
from ..layers.decoder import Decoder
from ..layers.deformable_attention import Memory
from ..layers.fast_kernels import use_fast_kernels
from ..losses.denoising import NoisedQueries
from ..options import add_defaults, format_list
from .base import DroneDetector
from .pyramid import build_pyramid


def _get_shape(images: Tensor) -> tuple[int, int]:
    return images.shape[1], images.shape[2]


@MODELS.register_module()
class RTDETR(DroneDetector, DetectionTransformer):
    """A backbone, a neck, query selection and a decoder. `DroneDetector` describes the images.

    Args:
        neck: Config of the neck, or None. Its `in_channels` default to those of the backbone's outputs.
        decoder: Arguments of `Decoder`. Its `in_channels` default to those of the neck's outputs.
        bbox_head: Config of the head. Its width and number of layers follow the decoder's.
        query_selection: Config of the module that turns cells into queries. Its box coding is the decoder's.
        query_filter: Arguments of `QueryFilter`, which removes duplicate proposals. None keeps them.
        num_queries: The number of queries per image.
        pixels_per_query: A training image gets at most one query per so many pixels, so a crop has fewer than a frame.
    """

    def __init__(
        self,
        backbone: dict[str, Any],
        neck: dict[str, Any] | None,
        decoder: dict[str, Any],
        bbox_head: dict[str, Any],
        query_selection: dict[str, Any] | None = None,
        query_filter: dict[str, Any] | None = None,
        num_queries: int = 300,
        pixels_per_query: int = 1,
        train_cfg: dict[str, Any] | None = None,
        test_cfg: dict[str, Any] | None = None,
        data_preprocessor: dict[str, Any] | None = None,
        init_cfg: InitCfg = None,
    ) -> None:
        pyramid = build_pyramid(backbone, neck, decoder.get("in_channels"))
        query_selection = {"type": "QuerySelection", **(query_selection or {})}
        anchor_sizes = query_selection.get("anchor_sizes")
        if anchor_sizes is not None and len(anchor_sizes) != len(pyramid.strides):
            raise UserError(
                f"model.query_selection.anchor_sizes has {len(anchor_sizes)} entries, but model.neck has outputs at "
                f"strides {format_list(pyramid.strides)}. Give one entry per level, or None to infer them"
            )
        head_sizes: dict[str, Any] = {key: decoder[key] for key in ("channels", "num_layers") if key in decoder}
        super().__init__(
            # DetectionTransformer takes configs only, in which `type` may be a factory.
            backbone={"type": lambda: pyramid.backbone},
            neck=None if pyramid.neck is None else {"type": lambda: pyramid.neck},
            encoder=add_defaults(query_selection, {"strides": pyramid.strides}),
            decoder={**decoder, "in_channels": pyramid.channels},
            bbox_head={**bbox_head, **head_sizes},
            num_queries=num_queries,
            train_cfg=train_cfg,
            test_cfg=test_cfg,
            data_preprocessor=data_preprocessor,
            init_cfg=init_cfg,
        )
        self.strides = pyramid.strides
        self.pixels_per_query = pixels_per_query
        self.query_filter = QueryFilter(candidates_per_query=1) if query_filter is None else QueryFilter(**query_filter)
        use_fast_kernels(self.to(memory_format=torch.channels_last))

    def _init_layers(self) -> None:
        coding = self.decoder.get("coding", "logit")
        self.decoder: Any = Decoder(**self.decoder)
        inherited = {"channels": self.decoder.channels, "num_classes": self.bbox_head.num_classes, "coding": coding}
        self.query_selection = MODELS.build(self.encoder | inherited)

    def keep_decoder_layers(self, count: int) -> None:
        """Drop all but the first `count` layers. Each layer was trained to predict boxes and scores."""
        for modules in (self.decoder.layers, self.decoder.box_heads, self.bbox_head.class_heads):
            del modules[count:]

    def pre_transformer(self, images: Tensor) -> Sequence[Tensor]:
        return self.extract_feat(self.normalize(images))

    def forward_encoder(self, images: Tensor) -> Memory:
        return self.decoder.build_memory(self.pre_transformer(images), _get_shape(images))

    def pre_decoder(self, memory: Memory) -> Proposals:
        candidates = self.query_selection(memory, self.num_queries * self.query_filter.candidates_per_query)
        return self.query_filter(candidates, self.num_queries)

    def forward_decoder(
        self, proposals: Proposals, memory: Memory, noised: NoisedQueries | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        query = proposals.content.detach()
        boxes = proposals.boxes.detach()
        mask = None
        if noised is not None:
            mask = noised.build_attention_mask(query.shape[1])
            query = torch.cat([self.bbox_head.denoising.embedding(noised.labels).to(query.dtype), query], 1)
            boxes = torch.cat([noised.boxes, boxes], 1)
        return self.decoder(query, boxes, memory, mask)

    def forward_train(
        self, images: Tensor, noised: NoisedQueries | None, cells: CellAssignment | None = None
    ) -> TrainingOutputs:
        """Return the outputs that the losses read. No shape depends on the number of objects, so this compiles once."""
        memory = self.forward_encoder(images)
        query_count = min(self.num_queries, max(1, images.shape[1] * images.shape[2] // self.pixels_per_query))
        candidate_count = query_count * self.query_filter.candidates_per_query
        # With the dense head, a query starts at each object, so the decoder trains before query selection finds it.
        forced_mask = None if cells is None else cells.center_mask
        first_stage = None
        if self.bbox_head.one_to_many is None:
            candidates = self.query_selection(memory, candidate_count, forced_mask)
        else:
            all_cells = self.query_selection.predict_dense(memory)
            first_stage = all_cells.logits.float(), all_cells.boxes, memory.shapes
            candidates = all_cells.select(select_top_cells(all_cells.logits.detach(), candidate_count, forced_mask))
        proposals = self.query_filter(candidates, query_count)

        states, layer_boxes = self.forward_decoder(proposals, memory, noised)
        logits = torch.stack([self.bbox_head.classify(layer, x, proposals.logits) for layer, x in enumerate(states)])
        boxes = torch.stack(layer_boxes)
        denoising_count = 0 if noised is None else noised.labels.shape[1]
        denoised = LayerPredictions(logits[:, :, :denoising_count], boxes[:, :, :denoising_count])
        matching = LayerPredictions(logits[:, :, denoising_count:], boxes[:, :, denoising_count:])
        if first_stage is None:
            matching = LayerPredictions(
                torch.cat([matching.logits, proposals.logits[None].float()]),
                torch.cat([matching.boxes, proposals.boxes[None]]),
            )
        dense = None
        if cells is not None:
            dense_logits, dense_boxes = self.bbox_head.dense(memory, self.query_selection.grid)
            dense = LayerPredictions(dense_logits[None], dense_boxes[None]), cells.gt_indices[None]
        return TrainingOutputs(matching, denoised, dense, first_stage)

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        denoising = self.bbox_head.denoising
        noised = None if denoising is None else denoising(targets)
        cells = None
        if self.bbox_head.dense is not None:
            cells = assign_cells(targets, self.query_selection.grid, self.strides, _get_shape(images))
        outputs = self.forward_train(images, noised, cells)
        with torch.autocast(images.device.type, enabled=False):
            return self.bbox_head.loss(outputs, noised, targets, make_size_tensor(*_get_shape(images), images.device))

    def _forward(self, images: Tensor, samples: None = None) -> tuple[Tensor, Tensor]:
        """Return the last layer's logits (B, Q, classes) and normalized cxcywh boxes (B, Q, 4)."""
        memory = self.forward_encoder(images)
        proposals = self.pre_decoder(memory)
        states, boxes = self.forward_decoder(proposals, memory)
        return self.bbox_head.classify(-1, states[-1], proposals.logits), boxes[-1]

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, boxes = self._forward(images)
        return bbox_cxcywh_to_xyxy(boxes) * make_size_tensor(*_get_shape(images), images.device), logits.sigmoid()
