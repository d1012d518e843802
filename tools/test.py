"""The same as `uav-detr test`."""

import sys

from uav_detr.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
