"""The base class that turns a network with `loss` and `detect` into an MMDetection detector."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from mmdet.models.detectors import BaseDetector
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from ...datasets import pad_targets, stack_images
from ...errors import UserError
from ...structures import Targets
from ..initialization import InitCfg, Initializable
from ..options import check_known_keys
from .preprocessor import UNIT_RGB, Uint8Preprocessor, get_normalization


class DroneDetector(Initializable, BaseDetector):
    """A subclass defines `loss` and `detect`, and then trains and tests in our configs and in stock ones.

    Both take `images` (B, H, W, 3), BGR from 0 to 255, in uint8 or floating point, with sides that are multiples of
    32, for any preprocessor and any sizes in the batch. `normalize` converts them to the backbone's input, as the
    config's preprocessor defines it, so an exported `detect` needs no preprocessor.

    Args:
        test_cfg: May hold `max_per_img`, the number of detections that `predict` returns. By default, one per query.
        options: Arguments of another base class.
    """

    # The minimum and maximum `num_queries` that `queries_from_data` may choose.
    query_limits: ClassVar[tuple[int, int]] = (50, 900)
    num_queries: int
    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self,
        data_preprocessor: dict[str, Any] | None = None,
        test_cfg: dict[str, Any] | None = None,
        init_cfg: InitCfg = None,
        **options: Any,
    ) -> None:
        check_known_keys("model.test_cfg", test_cfg, ("max_per_img",))
        data_preprocessor = data_preprocessor or {"type": "Uint8Preprocessor"}
        super().__init__(data_preprocessor=data_preprocessor, init_cfg=init_cfg, **options)
        self.test_cfg = test_cfg or {}
        self.normalization = get_normalization(self.data_preprocessor)
        self.register_buffer("pixel_mean", torch.tensor(self.normalization.mean).float(), persistent=False)
        self.register_buffer("pixel_std", torch.tensor(self.normalization.std).float(), persistent=False)

    @abstractmethod
    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Return the losses by name. Those whose name contains "loss" are summed."""

    @abstractmethod
    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return boxes (B, Q, 4) as xyxy pixels of the input, and scores (B, Q, classes). Exports trace this."""

    def normalize(self, images: Tensor) -> Tensor:
        """Convert (B, H, W, 3) pixels to the backbone's (B, 3, H, W) input, in the model's precision."""
        pixels = (images.flip(3) if self.normalization.rgb else images).to(self.pixel_mean.dtype)
        if self.normalization == UNIT_RGB:  # a single vectorized pass
            return pixels.permute(0, 3, 1, 2) * (1 / 255)
        return ((pixels - self.pixel_mean) / self.pixel_std).permute(0, 3, 1, 2)

    def denormalize(self, inputs: Tensor) -> Tensor:
        """Convert the backbone's (B, 3, H, W) input to BGR from 0 to 255, in the same shape."""
        pixels = inputs * self.pixel_std.view(3, 1, 1) + self.pixel_mean.view(3, 1, 1)
        return pixels.flip(1) if self.normalization.rgb else pixels

    def extract_feat(self, inputs: Tensor) -> Sequence[Tensor]:
        """Return the maps of the neck, or of the backbone if there is none, for normalized `inputs`."""
        maps = self.backbone(inputs)
        return self.neck(maps) if self.with_neck else maps

    def init_weights(self) -> None:
        backbone_normalizes = any(getattr(child, "normalize", None) is True for child in self.children())
        if self.normalization != UNIT_RGB and backbone_normalizes:
            raise UserError(
                "the images would be normalized twice: by model.data_preprocessor and by the backbone. "
                "Set model.backbone.normalize=False"
            )
        super().init_weights()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, local_metadata: Any, *args: Any) -> None:
        """Take `num_queries` from the metadata of a checkpoint whose run fitted it to the dataset."""
        if "num_queries" in local_metadata:
            self.num_queries = local_metadata["num_queries"]
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args)

    def forward(
        self, inputs: Tensor, data_samples: Targets | list[DetDataSample] | None = None, mode: str = "tensor"
    ) -> dict[str, Tensor] | list[DetDataSample] | tuple[Tensor, ...]:
        """Dispatch on `mode` as MMDetection does. `inputs` is the preprocessor's output."""
        images = inputs
        if not isinstance(self.data_preprocessor, Uint8Preprocessor):  # `loss` and `detect` have one form of input
            images = stack_images(self.denormalize(inputs))
        if mode == "loss" and not isinstance(data_samples, Targets):
            assert data_samples is not None
            data_samples = pad_targets(data_samples, images.shape[1], images.shape[2])
        return super().forward(images, data_samples, mode)

    def _forward(self, images: Tensor, samples: None = None) -> tuple[Tensor, ...]:
        return self.detect(images)

    def predict(self, images: Tensor, samples: list[DetDataSample], rescale: bool = True) -> list[DetDataSample]:
        """Return the best (query, class) pairs, in pixels of the original image if `rescale`."""
        boxes, scores = self.detect(images)
        _, query_count, class_count = scores.shape
        count = min(self.test_cfg.get("max_per_img", query_count), query_count * class_count)
        scores, indices = scores.flatten(1).topk(count, 1)
        labels = indices % class_count
        boxes = boxes.take_along_dim((indices // class_count).unsqueeze(2), 1)
        if rescale:
            factors = boxes.new_tensor([[*sample.get("scale_factor", (1, 1))] * 2 for sample in samples])
            limits = boxes.new_tensor([[sample.ori_shape[1], sample.ori_shape[0]] * 2 for sample in samples])
            boxes = (boxes / factors[:, None]).clamp(min=0).minimum(limits[:, None])
        for index, sample in enumerate(samples):
            sample.pred_instances = InstanceData(bboxes=boxes[index], scores=scores[index], labels=labels[index])
        return samples
