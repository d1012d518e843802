"""The same as `uav-detr flops`."""

import sys

from uav_detr.cli import main

if __name__ == "__main__":
    sys.exit(main(["flops", *sys.argv[1:]]))
