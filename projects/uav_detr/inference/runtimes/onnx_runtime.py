"""ONNX files, run by ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...deploy import BATCH, CROPS, INPUT, OUTPUTS, PRIOR_LENGTH, PRIORS, BoxesAndScores
from ...errors import UserError
from ...utils import parse_gpu_index
from .exported import METADATA_KEY, ExportedRuntime, concatenate_outputs, get_thread_limit
from .model_info import ModelInfo

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
LOG_LEVEL_ERROR = 3


class OnnxRuntime(ExportedRuntime):
    """Runs on the CPU unless the device is "cuda", which needs `onnxruntime-gpu`."""

    name = "onnx"
    suffix = ".onnx"
    precisions = ("fp32", "fp16")
    libraries = ("onnxscript", "onnxruntime")
    supports_two_stage = True

    def __init__(self, path: Path, device: str = "auto", precision: str | None = None) -> None:
        gpu_index = None if device == "auto" else parse_gpu_index(device)
        self.device = "cpu" if gpu_index is None else f"cuda:{gpu_index}"
        self.session = self._create_session(path, gpu_index)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.info = ModelInfo.from_json(metadata.get(METADATA_KEY), path)
        self.precision = metadata.get("precision", "fp32")
        self.check_precision(path, precision)
        # A two-stage graph needs all its inputs in every call. Those of the stage that does not run are empty.
        self._empty_inputs = {}
        if self.info.two_stage:
            crop_size = self.info.two_stage.crop_spec.size
            self._empty_inputs = {
                INPUT: np.zeros((1, 0, 0, 3), np.uint8),
                CROPS: np.zeros((0, crop_size, crop_size, 3), np.uint8),
                PRIORS: np.zeros((0, PRIOR_LENGTH), np.float32),
            }

    def _create_session(self, path: Path, gpu_index: int | None) -> Any:
        ort = self.require("onnxruntime")
        options = ort.SessionOptions()
        options.intra_op_num_threads = get_thread_limit()
        options.log_severity_level = LOG_LEVEL_ERROR
        # Idle threads would otherwise spin on the cores that decode and write the frames.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers: list[Any] = [CPU_PROVIDER]
        no_gpu_error = UserError(f"--device {self.device}: ONNX Runtime finds no GPU; install onnxruntime-gpu and CUDA")
        if gpu_index is None:
            # A CPU gains nothing from batching, and static shapes allow more constant folding.
            options.add_free_dimension_override_by_name(BATCH, 1)
        elif CUDA_PROVIDER in ort.get_available_providers():
            ort.preload_dlls()  # the CUDA and cuDNN that pip installs are on no search path
            # By default, the provider computes fp32 convolutions and matrix products in TF32.
            providers.insert(0, (CUDA_PROVIDER, {"device_id": gpu_index, "use_tf32": 0}))
        else:
            raise no_gpu_error
        try:
            session = ort.InferenceSession(str(path), options, providers)
        except Exception as error:  # its errors have no common base class
            raise UserError(f"{path}: ONNX Runtime cannot read it: {error}") from error
        if gpu_index is not None and CUDA_PROVIDER not in session.get_providers():
            raise no_gpu_error
        return session

    def run(self, images: np.ndarray) -> BoxesAndScores:
        batches = images[:, None] if self.device == "cpu" else images[None]
        return concatenate_outputs([self.session.run(OUTPUTS, self._empty_inputs | {INPUT: x}) for x in batches])

    def run_refinement(self, crops: np.ndarray, priors: np.ndarray) -> BoxesAndScores:
        boxes, scores = self.session.run(OUTPUTS, self._empty_inputs | {CROPS: crops, PRIORS: priors})
        return boxes, scores

    @classmethod
    def write(cls, graph: Any, info: ModelInfo, path: Path, precision: str, images: Sequence[Any]) -> None:
        model = type(graph)()
        model.CopyFrom(graph)
        cls.require("onnx").helper.set_model_props(model, {METADATA_KEY: info.to_json(), "precision": precision})
        path.write_bytes(model.SerializeToString())


RUNTIME = OnnxRuntime
