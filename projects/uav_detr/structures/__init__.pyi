from .detections import FALLBACK_THRESHOLD, Detections
from .record import Record
from .targets import Targets

__all__ = ["FALLBACK_THRESHOLD", "Detections", "Record", "Targets"]
