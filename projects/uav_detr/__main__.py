"""`python -m uav_detr` is `uav-detr`."""

import sys

from .cli import main

sys.exit(main())
