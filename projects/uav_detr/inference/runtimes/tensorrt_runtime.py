"""TensorRT engines. Written to the documented API of TensorRT 10 and later, and not yet run on a GPU."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...deploy import INPUT, OUTPUTS, BoxesAndScores
from ...errors import UserError
from ...utils import parse_gpu_index
from .exported import ExportedRuntime, concatenate_outputs
from .model_info import ModelInfo

# An engine is built for a range of batch sizes. Larger batches are split.
MAX_BATCH = 8
# Earlier versions have no strongly typed networks.
MIN_VERSION = 10


class TensorRTRuntime(ExportedRuntime):
    """The file is a plain engine, whose name stores its precision and `ModelInfo`. PyTorch allocates the buffers."""

    name = "tensorrt"
    suffix = ".engine"
    precisions = ("fp32", "fp16")
    libraries = ("onnxscript", "tensorrt")

    def __init__(self, path: Path, device: str = "auto", precision: str | None = None) -> None:
        trt = self._import_tensorrt()
        self.device = self._resolve_device(device)
        self.torch = self.require("torch")
        with self.torch.cuda.device(self.device):
            self.logger = trt.Logger(trt.Logger.WARNING)
            self.loader = trt.Runtime(self.logger)
            self.engine = self.loader.deserialize_cuda_engine(path.read_bytes())
            if self.engine is None:
                raise UserError(f"{path}: damaged, or built for another GPU or TensorRT; export it on this machine")
            self.context = self.engine.create_execution_context()
            self.stream = self.torch.cuda.Stream()
        self.precision, _, metadata = self.engine.name.partition(" ")
        self.info = ModelInfo.from_json(metadata if self.precision in self.precisions else None, path)
        self.check_precision(path, precision)

    def run(self, images: np.ndarray) -> BoxesAndScores:
        starts = range(0, len(images), MAX_BATCH)
        return concatenate_outputs([self._run_batch(images[start : start + MAX_BATCH]) for start in starts])

    def _run_batch(self, images: np.ndarray) -> list[np.ndarray]:
        torch = self.torch
        context = self.context
        with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
            context.set_input_shape(INPUT, images.shape)
            tensors = {INPUT: torch.tensor(images, device=self.device)}
            for name in OUTPUTS:
                shape = tuple(context.get_tensor_shape(name))
                tensors[name] = torch.empty(shape, dtype=torch.float32, device=self.device)
            for name, tensor in tensors.items():
                context.set_tensor_address(name, tensor.data_ptr())
            if not context.execute_async_v3(self.stream.cuda_stream):
                raise RuntimeError("TensorRT could not run the engine; its log has the reason")
            return [tensors[name].cpu().numpy() for name in OUTPUTS]

    @classmethod
    def write(cls, graph: Any, info: ModelInfo, path: Path, precision: str, images: Sequence[Any]) -> None:
        trt = cls._import_tensorrt()
        logger = trt.Logger(trt.Logger.WARNING)
        builder = trt.Builder(logger)
        # Strong typing keeps the graph's types: boxes stay in fp32 when the layers are in fp16.
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, logger)
        if not parser.parse(graph.SerializeToString()):
            reasons = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
            raise UserError(f"TensorRT {trt.__version__} cannot read the network: {reasons}")
        network.name = f"{precision} {info.to_json()}"
        image_shape = info.resize.height, info.resize.width, 3
        profile = builder.create_optimization_profile()
        config = builder.create_builder_config()
        profile.set_shape(INPUT, (1, *image_shape), (1, *image_shape), (MAX_BATCH, *image_shape))
        config.add_optimization_profile(profile)
        if precision == "fp32":
            config.clear_flag(trt.BuilderFlag.TF32)
        engine = builder.build_serialized_network(network, config)
        if engine is None:
            raise UserError(f"TensorRT {trt.__version__} could not build the engine; its log has the reason")
        path.write_bytes(engine)

    @classmethod
    def check_machine(cls, device: str) -> None:
        super().check_machine(device)
        cls._import_tensorrt()
        cls.require("torch").cuda.set_device(cls._resolve_device(device))  # the builder tunes for the current GPU

    @classmethod
    def _import_tensorrt(cls) -> Any:
        trt = cls.require("tensorrt")
        if int(trt.__version__.partition(".")[0]) < MIN_VERSION:
            raise UserError(f"TensorRT {trt.__version__} is too old: version {MIN_VERSION} or later is needed")
        return trt

    @classmethod
    def _resolve_device(cls, device: str) -> str:
        index = parse_gpu_index(device)
        count = cls.require("torch").cuda.device_count()
        if index is None or index >= count:
            raise UserError(f"--device {device}: TensorRT needs an NVIDIA GPU, and PyTorch sees {count}")
        return f"cuda:{index}"


RUNTIME = TensorRTRuntime
