"""Measure the recall of a DETR's selected queries: `python tools/benchmarks/query_recall.py CHECKPOINT... --data PATH`.

An object is recalled if the box of some query, before the decoder refines it, has an IoU of at least `--iou` with it.
Classes are ignored. An object's size is the square root of its area, in pixels of the original image.
"""

import argparse
import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import torch
from torchvision.ops import box_area, box_convert, box_iou

from uav_detr.compat.configs import get_resize_rule
from uav_detr.config.registry import register_parts
from uav_detr.datasets.catalog import read_dataset
from uav_detr.media.images import read_image
from uav_detr.structures.record import Record

SIZE_BINS = list(pairwise((0, 16, 32, 96, math.inf)))


@torch.no_grad()
def compute_best_ious(checkpoint_path: Path, records: Sequence[Record], device: str) -> tuple[torch.Tensor, int]:
    """Return each object's highest IoU with a proposal, and the model's number of queries."""
    from uav_detr.models.loading import load_model, read_weights

    checkpoint = read_weights(checkpoint_path)
    model = load_model(checkpoint).to(device)
    rule = get_resize_rule(checkpoint.config)
    input_size = torch.tensor([rule.width, rule.height] * 2)
    best_ious = []
    for record in records:
        image = torch.from_numpy(rule.apply(read_image(record.path))).to(device)
        proposals = model.pre_decoder(model.forward_encoder(image[None]))
        boxes = box_convert(proposals.boxes[0].cpu(), "cxcywh", "xyxy") * input_size
        boxes = rule.restore_boxes(boxes.numpy(), record.height, record.width)
        best_ious.append(box_iou(torch.tensor(record.boxes), torch.from_numpy(boxes)).amax(1))
    return torch.cat(best_ious), model.num_queries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoints", nargs="+", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", default="val")
    parser.add_argument("--iou", type=float, default=0.5)
    parser.add_argument("--max-images", type=int)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    register_parts()
    records = read_dataset(args.data).split(args.split)[: args.max_images]
    sizes = torch.cat([box_area(torch.tensor(record.boxes)).sqrt() for record in records])
    bin_masks = [(low <= sizes) & (sizes < high) for low, high in SIZE_BINS]
    headers = [f"{low} to {high} px ({mask.sum()})" for (low, high), mask in zip(SIZE_BINS, bin_masks, strict=True)]
    print(f"| Checkpoint | Queries | {' | '.join(headers)} |\n|---|{'--:|' * (len(headers) + 1)}")
    for path in args.checkpoints:
        best_ious, query_count = compute_best_ious(path, records, args.device)
        recalls = [f"{(best_ious[mask] >= args.iou).float().mean():.1%}" if mask.any() else "" for mask in bin_masks]
        print(f"| {path} | {query_count} | {' | '.join(recalls)} |", flush=True)


if __name__ == "__main__":
    main()
