"""Training batches of fixed shape."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh, get_box_tensor
from torch import Tensor

from ..geometry import PAD_VALUE, round_up_to_stride
from ..structures import Targets

MIN_BUCKET_SIZE = 8


def pad_targets(samples: Sequence[DetDataSample], height: int, width: int) -> Targets:
    """Return the samples' objects as padded `Targets` on their device. Their boxes are xyxy pixels of this size."""
    counts = [len(sample.gt_instances.labels) for sample in samples]
    device = samples[0].gt_instances.labels.device
    bucket = max(MIN_BUCKET_SIZE, 1 << max(0, max(counts) - 1).bit_length())
    boxes = torch.full((len(samples), bucket, 4), 0.5, device=device)
    labels = torch.zeros(len(samples), bucket, dtype=torch.int64, device=device)
    size = torch.tensor([width, height, width, height], device=device)
    for row, (sample, count) in enumerate(zip(samples, counts, strict=True)):
        boxes[row, :count] = bbox_xyxy_to_cxcywh(get_box_tensor(sample.gt_instances.bboxes)) / size
        labels[row, :count] = sample.gt_instances.labels
    return Targets(boxes, labels, torch.tensor(counts, device=device))


def stack_images(images: Sequence[Tensor] | Tensor) -> Tensor:
    """Return mmdet's (3, h, w) images, of any sizes, as one (B, H, W, 3) tensor whose sides are multiples of 32.

    They are padded at the bottom and the right with gray, so no box moves.
    """
    height = round_up_to_stride(max(image.shape[1] for image in images))
    width = round_up_to_stride(max(image.shape[2] for image in images))
    if all(image.shape[1:] == (height, width) for image in images):
        return torch.stack([image.permute(1, 2, 0) for image in images])
    dtype = reduce(torch.promote_types, (image.dtype for image in images))
    batch = images[0].new_full((len(images), height, width, 3), PAD_VALUE, dtype=dtype)
    for row, image in zip(batch, images, strict=True):
        row[: image.shape[1], : image.shape[2]] = image.permute(1, 2, 0)
    return batch


def collate_padded(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Stack and pad in the loader's worker, so that four tensors cross to the training process, whatever the batch.

    Only `Uint8Preprocessor` reads this form.
    """
    images = stack_images([item["inputs"] for item in items])
    samples = [item["data_samples"] for item in items]
    targets = pad_targets(samples, images.shape[1], images.shape[2])
    return {"inputs": images, "data_samples": targets, "paths": _get_sample_paths(samples)}


def get_image_paths(batch: dict[str, Any]) -> list[str]:
    """Return the image paths of a batch, which is padded or in mmdet's form."""
    return batch["paths"] if "paths" in batch else _get_sample_paths(batch["data_samples"])


def _get_sample_paths(samples: Sequence[DetDataSample]) -> list[str]:
    return [sample.get("img_path") or "an image without a path" for sample in samples]
