"""The scoring protocols, and the matching and precision-recall curves that they share."""

from .base import ScoringProtocol
from .coco import AITOD, COCO
from .dota import DOTA
from .visdrone import VISDRONE

PROTOCOLS: dict[str, ScoringProtocol] = {"coco": COCO, "aitod": AITOD, "visdrone": VISDRONE, "dota": DOTA}
