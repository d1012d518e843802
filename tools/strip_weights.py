"""Prepare a checkpoint for publication: `python tools/strip_weights.py best.pth OUT.pth`.

The weights become fp16 where their range allows, and the config loses all paths of the training machine.
With --keep, a model that was trained with distractor classes reports only the given class.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from uav_detr.compat.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from uav_detr.compat.configs import iter_sections, set_class_count
from uav_detr.compat.private_values import remove_private_values
from uav_detr.config.checkpoint_config import sanitize_model_config
from uav_detr.models.loading import build_model


def keep_one_class(checkpoint: Checkpoint, name: str) -> Checkpoint:
    """Return `checkpoint` with only the row of `name` in each class layer, and no validation scores."""
    if name not in checkpoint.classes:
        sys.exit(f"--keep {name}: the classes are {', '.join(checkpoint.classes)}")
    set_class_count(checkpoint.config["model"], 1)
    single_class_weights = build_model(
        sanitize_model_config(checkpoint.config["model"], checkpoint.source)
    ).state_dict()
    weights = dict(checkpoint.state_dict)
    for key in (key for key in weights if weights[key].shape != single_class_weights[key].shape):
        if len(weights[key]) != len(checkpoint.classes):
            sys.exit(f"--keep: {key} has more than one row for each class")
        weights[key] = weights[key][[checkpoint.classes.index(name)]]
    for section in iter_sections(checkpoint.config):
        if "classes" in section:
            section["classes"] = (name,)
    return replace(checkpoint, state_dict=weights, classes=(name,), scores={})


def to_half(x: Tensor) -> Tensor:
    """Return `x` in fp16 unless it overflows, as the variance of a batch norm after raw pixels can."""
    return x.half() if x.is_floating_point() and x.half().isfinite().all() else x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--keep", metavar="CLASS", help="the one class to report")
    parser.add_argument("--threshold", type=float, help="the score to store in place of the validation's")
    args = parser.parse_args()
    if args.out.exists():
        sys.exit(f"{args.out}: exists")
    checkpoint = read_checkpoint(args.checkpoint)
    if args.keep:
        checkpoint = keep_one_class(checkpoint, args.keep)
    if args.threshold is not None:
        checkpoint = replace(checkpoint, scores={"threshold": args.threshold})
    weights = {name: to_half(x) for name, x in checkpoint.state_dict.items()}
    if nonfinite := [name for name, x in weights.items() if not x.isfinite().all()]:
        sys.exit(f"{args.checkpoint}: {nonfinite[0]} has NaN or Inf")
    remove_private_values(checkpoint.config, lambda _held_out: None)
    for section in iter_sections(checkpoint.config):
        if "data_root" in section:  # it may be a relative path
            section["data_root"] = None
    write_checkpoint(replace(checkpoint, state_dict=weights), args.out)


if __name__ == "__main__":
    main()
