"""The same as `uav-detr train`."""

import sys

from uav_detr.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
