"""Store the weights of a run of config.py under the config `fur-detr-nano_dut`, which builds without this directory."""

import argparse
from pathlib import Path

from set_index import CLASSES

from uav_detr.compat.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from uav_detr.compat.configs import set_class_count, to_plain_data
from uav_detr.config.resolve import load_config, resolve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()

    checkpoint = read_checkpoint(args.checkpoint)
    config = to_plain_data(resolve(load_config("fur-detr-nano_dut")).to_dict())
    set_class_count(config["model"], len(CLASSES))
    config["model"]["crop_size"] = checkpoint.config["model"]["crop_size"]
    write_checkpoint(Checkpoint(checkpoint.state_dict, CLASSES, config), args.out)


if __name__ == "__main__":
    main()
