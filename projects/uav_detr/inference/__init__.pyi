from .detector import Detector, resolve_threshold
from .explainer import Explainer
from .exporter import Exporter, choose_format, sample_evenly
from .frame_selection import KIND_FRACTIONS, FrameCandidate, FrameSelector
from .prediction_loop import PredictionLoop, PredictOptions, PredictSummary
from .prefetch import tee_lockstep
from .result import Result
from .runtimes.base import Runtime
from .runtimes.loading import find_export, get_export_formats, open_model_file, open_runtime
from .runtimes.model_info import ModelInfo, ModelOverrides
from .timing import measure_call_times
from .tracking.approach import Optics
from .tracking.follower import Follower
from .writers import CocoIds, PredictionWriter, open_output_manifest

__all__ = [
    "KIND_FRACTIONS",
    "CocoIds",
    "Detector",
    "Explainer",
    "Exporter",
    "Follower",
    "FrameCandidate",
    "FrameSelector",
    "ModelInfo",
    "ModelOverrides",
    "Optics",
    "PredictOptions",
    "PredictSummary",
    "PredictionLoop",
    "PredictionWriter",
    "Result",
    "Runtime",
    "choose_format",
    "find_export",
    "get_export_formats",
    "measure_call_times",
    "open_model_file",
    "open_output_manifest",
    "open_runtime",
    "resolve_threshold",
    "sample_evenly",
    "tee_lockstep",
]
