"""OpenVINO models, run on the CPU."""

import io
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ...deploy import CROPS, INPUT, OUTPUTS, PRIORS, STAGE_OUTPUTS, BoxesAndScores
from ...errors import UserError
from ...utils import suppress_log_warnings
from .exported import METADATA_KEY, ExportedRuntime, concatenate_outputs, get_thread_limit
from .model_info import ModelInfo

# The images of a batch run in parallel streams, which is faster than running each in turn on all cores.
MAX_STREAMS = 4
# Static shapes are faster, so a network is compiled for each input shape, and crops run in batches of these sizes.
CROP_BATCH_SIZES = (8, 4, 2, 1)
MAX_COMPILED_SHAPES = 32


@cache
def _get_core(openvino: ModuleType) -> Any:
    """Return the process's only `Core`, which is never freed.

    Each core's CPU plugin installs a signal stack, and restores the previous one when it is freed. If two are freed in
    the order of their creation, the second restores freed memory, and the next signal crashes the process.
    """
    return openvino.Core()


class OpenVinoRuntime(ExportedRuntime):
    """A model is an `.xml` file and the `.bin` file beside it.

    fp32 and bf16 files have the same weights, and either runs in both precisions. The floating-point layers of an int8
    file run in bf16. A CPU without bf16 uses fp32 instead.
    """

    name = "openvino"
    suffix = ".xml"
    precisions = ("fp32", "bf16", "int8")
    libraries = ("onnxscript", "openvino")
    sampling = "sample_first"
    supports_two_stage = True

    def __init__(self, path: Path, device: str = "auto", precision: str | None = None) -> None:
        self._check_device(device)
        self.device = "cpu"
        self.core = _get_core(self.require("openvino"))
        try:
            self.model = self.core.read_model(path, self.files(path)[0])
        except RuntimeError as error:
            raise UserError(f"{path}: OpenVINO cannot read it or its .bin: damaged, or not a model") from error
        self.info = ModelInfo.from_json(self._get_metadata(METADATA_KEY), path)
        self.precision = self._get_metadata("precision") or "fp32"
        if {self.precision, precision} == {"fp32", "bf16"}:
            self.precision = str(precision)
        self.check_precision(path, precision)
        has_bf16 = "BF16" in self.core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        # Without a hint, OpenVINO computes in bf16 on every CPU that supports it.
        self.float_type = "bf16" if has_bf16 and self.precision != "fp32" else "f32"
        if self.precision == "bf16" and not has_bf16:
            self.precision = "fp32"
        self.get_requests = lru_cache(MAX_COMPILED_SHAPES)(self._create_requests)

    def _get_metadata(self, key: str) -> str | None:
        return self.model.get_rt_info([key]).astype(str) if self.model.has_rt_info([key]) else None

    def _create_requests(self, stream_count: int, *input_shapes: tuple[str, tuple[int, ...]]) -> list[Any]:
        """Compile the network that has these (name, shape) inputs, and return its infer requests."""
        from ...deploy import extract_network, rewrite_for_running

        shapes = dict(input_shapes)
        if self.info.two_stage:
            network = extract_network(self.model, list(shapes), STAGE_OUTPUTS[input_shapes[0][0]])
        else:
            network = self.model.clone()
        rewrite_for_running(network, shapes, self.precision)
        settings = {
            "INFERENCE_PRECISION_HINT": self.float_type,
            "INFERENCE_NUM_THREADS": get_thread_limit(),
            "NUM_STREAMS": str(stream_count),
        }
        compiled = self.core.compile_model(network, "CPU", settings)
        request_count = compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        return [compiled.create_infer_request() for _ in range(request_count)]

    def run(self, images: np.ndarray) -> BoxesAndScores:
        outputs: list[list[np.ndarray]] = []
        while remaining_count := len(images) - len(outputs):
            stream_count = MAX_STREAMS if remaining_count >= MAX_STREAMS and get_thread_limit() != 1 else 1
            requests = self.get_requests(stream_count, (INPUT, (1, *images.shape[1:])))[:remaining_count]
            for request, image in zip(requests, images[len(outputs) :], strict=False):
                request.input_tensors[0].data[0] = image
                request.start_async()
            for request in requests:
                request.wait()
                outputs.append(_copy_outputs(request))
        return concatenate_outputs(outputs)

    def run_refinement(self, crops: np.ndarray, priors: np.ndarray) -> BoxesAndScores:
        outputs = []
        while len(crops):
            size = next(size for size in CROP_BATCH_SIZES if size <= len(crops))
            request = self.get_requests(1, (CROPS, crops[:size].shape), (PRIORS, priors[:size].shape))[0]
            for tensor, values in zip(request.input_tensors, (crops, priors), strict=True):
                tensor.data[:] = values[:size]
            request.infer(share_outputs=True)
            outputs.append(_copy_outputs(request))
            crops = crops[size:]
            priors = priors[size:]
        return concatenate_outputs(outputs)

    @classmethod
    def write(cls, graph: Any, info: ModelInfo, path: Path, precision: str, images: Sequence[Any]) -> None:
        ov = cls.require("openvino")
        if precision == "int8":
            # NNCF imports this PyTorch module, which then warns that CUDA is missing.
            with suppress_log_warnings("torch.utils.cpp_extension"):
                cls.require("nncf")
        from ...deploy import join_networks, rewrite_for_saving, split_stages

        def convert(onnx_model: Any, samples: Sequence[Any]) -> Any:
            return rewrite_for_saving(ov.convert_model(io.BytesIO(onnx_model.SerializeToString())), precision, samples)

        if info.two_stage:
            stages = split_stages(graph)
            stage_samples = [[{x.name: feed[x.name] for x in stage.graph.input} for feed in images] for stage in stages]
            model = join_networks(list(map(convert, stages, stage_samples)))
        else:
            model = convert(graph, images)
        model.set_rt_info(info.to_json(), METADATA_KEY)
        model.set_rt_info(precision, "precision")
        ov.save_model(model, path, compress_to_fp16=False)

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        return [path.with_suffix(".bin"), path]

    @classmethod
    def check_machine(cls, device: str) -> None:
        cls._check_device(device)
        super().check_machine(device)

    @staticmethod
    def _check_device(device: str) -> None:
        if device not in ("auto", "cpu"):
            raise UserError(f"--device {device}: OpenVINO models run on the CPU only")


def _copy_outputs(request: Any) -> list[np.ndarray]:
    """Return copies of the boxes and scores, which the request's next run overwrites."""
    return [request.get_output_tensor(index).data.copy() for index in range(len(OUTPUTS))]


RUNTIME = OpenVinoRuntime
