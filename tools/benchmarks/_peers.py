"""The peers of `latency.py`, each as a function from a decoded BGR frame to boxes.

They have the published architectures, with random weights and our model's number of classes, so nothing is downloaded.
No peer's latency depends on its weights, except that YOLO's NMS has almost no input, which favors it.
"""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from uav_detr.geometry.resize import ResizeRule
from uav_detr.inference.processing import select_above_threshold
from uav_detr.inference.runtimes.exported import get_thread_limit
from uav_detr.inference.runtimes.telemetry import disable_telemetry

disable_telemetry()
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0")

Detect = Callable[[np.ndarray], Any]
SQUARE_INPUT = ResizeRule(640, 640)
THRESHOLD = 0.5


def randomize_weights(model: torch.nn.Module) -> None:
    """Perturb all weights. The default initialization gives slow denormals, and zeros that a runtime would prune."""
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.01 * torch.randn_like(parameter) * parameter.requires_grad)
        for layer in model.modules():
            if isinstance(layer, torch.nn.Conv2d) and layer.weight.requires_grad:
                torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")


class TransformersDetr(torch.nn.Module):
    """A `transformers` detector that includes scaling and box decoding, which is faster than its image processor."""

    def __init__(self, name: str, class_count: int, rule: ResizeRule) -> None:
        super().__init__()
        self.model = DETRS[name](class_count)
        self.register_buffer("box_scale", torch.tensor([rule.width, rule.height] * 2))
        randomize_weights(self.model)
        self.eval()

    def forward(self, rgb: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        output = self.model(pixel_values=rgb.permute(0, 3, 1, 2).to(self.model.dtype) / 255)
        center, size = output.pred_boxes.float().chunk(2, 2)
        return self.box_scale * torch.cat([center - size / 2, center + size / 2], 2), output.logits.float().sigmoid()


def stock_rtdetr_r18(class_count: int) -> Any:
    from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

    backbone = RTDetrResNetConfig(
        hidden_sizes=[64, 128, 256, 512], depths=[2, 2, 2, 2], layer_type="basic", out_indices=[2, 3, 4]
    )
    config = RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[128, 256, 512],
        hidden_expansion=0.5,
        decoder_layers=3,
        num_labels=class_count,
    )
    return RTDetrForObjectDetection(config)


def build_dfine_s(class_count: int) -> Any:
    from transformers import DFineConfig, DFineForObjectDetection, HGNetV2Config

    backbone = HGNetV2Config(
        stem_channels=[3, 16, 16],
        hidden_sizes=[64, 256, 512, 1024],
        stage_in_channels=[16, 64, 256, 512],
        stage_mid_channels=[16, 32, 64, 128],
        stage_out_channels=[64, 256, 512, 1024],
        stage_num_blocks=[1, 1, 2, 1],
        stage_numb_of_layers=[3, 3, 3, 3],
        use_learnable_affine_block=True,
        out_indices=[2, 3, 4],
    )
    config = DFineConfig(
        backbone_config=backbone,
        encoder_in_channels=[256, 512, 1024],
        hidden_expansion=0.5,
        depth_mult=0.34,
        decoder_layers=3,
        decoder_n_points=[3, 6, 3],
        num_labels=class_count,
    )
    return DFineForObjectDetection(config)


DETRS = {"RT-DETR-R18": stock_rtdetr_r18, "D-FINE-S": build_dfine_s}


def _resize_frame(frame: np.ndarray, rule: ResizeRule) -> np.ndarray:
    """Return the input in one bilinear step, as the peers' own code does. That is faster than `rule.apply`."""
    height, width = rule.compute_content_size(*frame.shape[:2])
    image = cv2.resize(frame, (width, height))
    if (height, width) == (rule.height, rule.width):
        return image
    return cv2.copyMakeBorder(image, 0, rule.height - height, 0, rule.width - width, cv2.BORDER_CONSTANT)


def _make_rgb_batch(frame: np.ndarray, rule: ResizeRule) -> np.ndarray:
    return cv2.cvtColor(_resize_frame(frame, rule), cv2.COLOR_BGR2RGB)[None]


def _wrap_detr(network: Callable[[np.ndarray], Any], rule: ResizeRule) -> Detect:
    def detect(frame: np.ndarray) -> Any:
        boxes, scores = network(_make_rgb_batch(frame, rule))
        return rule.restore_boxes(select_above_threshold(boxes[0], scores[0], THRESHOLD).boxes, *frame.shape[:2])

    return detect


def _create_onnx_session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = get_thread_limit()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # spinning would slow the next detector
    return onnxruntime.InferenceSession(path, options)


def _create_openvino_request(model: Any, precision: str) -> Any:
    """Return an infer request. Unless `precision` is "fp32", OpenVINO computes floats in bf16 where the CPU has it."""
    import openvino

    settings: dict[str, Any] = {"INFERENCE_NUM_THREADS": get_thread_limit()}
    if precision == "fp32":
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    return openvino.compile_model(model, "CPU", settings).create_infer_request()


def open_pytorch_detr(name: str, class_count: int, device: str, dtype: torch.dtype, compiled: bool = False) -> Detect:
    model: Any = TransformersDetr(name, class_count, SQUARE_INPUT).to(device, dtype, memory_format=torch.channels_last)
    if compiled:
        model = torch.compile(model, mode="reduce-overhead")

    @torch.inference_mode()
    def run(images: np.ndarray) -> list[np.ndarray]:
        return [output.cpu().numpy() for output in model(torch.from_numpy(images).to(device))]

    return _wrap_detr(run, SQUARE_INPUT)


def open_exported_detr(
    name: str,
    class_count: int,
    rule: ResizeRule,
    runtime: str,
    precision: str,
    directory: Path,
    frames: list[np.ndarray],
) -> Detect:
    """Export a DETR to `directory` for the `runtime` "onnx" or "openvino", and open it. `frames` calibrate int8."""
    stem = f"{name}-{class_count}-{rule.height}x{rule.width}"
    example = torch.from_numpy(_make_rgb_batch(frames[0], rule))
    if runtime == "onnx":
        path = directory / f"{stem}.onnx"
        if not path.exists():
            model = TransformersDetr(name, class_count, rule)
            # The dynamo exporter cannot translate the assertions in these models.
            torch.onnx.export(model, (example,), path, input_names=["rgb"], opset_version=17, dynamo=False)
        session = _create_onnx_session(path)
        return _wrap_detr(lambda images: session.run(None, {"rgb": images}), rule)
    import openvino

    path = directory / f"{stem}.xml"
    if not path.exists():
        model = TransformersDetr(name, class_count, rule)
        converted = openvino.convert_model(model, example_input=example, input=list(example.shape))
        openvino.save_model(converted, path, compress_to_fp16=False)
    if precision == "int8":
        float_path = path
        path = directory / f"{stem}-int8.xml"
        if not path.exists():
            import nncf

            samples = nncf.Dataset([_make_rgb_batch(frame, rule) for frame in frames])
            float_model = openvino.Core().read_model(float_path)
            quantized = nncf.quantize(float_model, samples, model_type=nncf.ModelType.TRANSFORMER)
            openvino.save_model(quantized, path, compress_to_fp16=False)
    request = _create_openvino_request(path, precision)
    return _wrap_detr(lambda images: request.infer(images, share_inputs=True).to_tuple(), rule)


def export_yolo(
    name: str,
    class_count: int,
    rule: ResizeRule,
    runtime: str,
    precision: str,
    directory: Path,
    frames: list[np.ndarray],
) -> Path:
    """Return Ultralytics' export of the model `name`, for the `runtime` "onnx" or "openvino"."""
    directory = directory.resolve() / f"{name}-{class_count}-{rule.height}x{rule.width}-{runtime}-{precision}"
    pattern = "*.onnx" if runtime == "onnx" else "*_openvino_model/*.xml"
    if any(directory.glob(pattern)):
        return next(directory.glob(pattern))
    import matplotlib
    import yaml

    (directory / "images").mkdir(parents=True, exist_ok=True)
    os.environ["YOLO_CONFIG_DIR"] = str(directory)
    has_thread_limit = "OMP_NUM_THREADS" in os.environ
    from ultralytics import YOLO, settings
    from ultralytics.nn.tasks import yaml_model_load
    from ultralytics.utils import USER_CONFIG_DIR

    if not has_thread_limit:
        os.environ.pop("OMP_NUM_THREADS", None)  # importing Ultralytics sets it to 1, which the runtimes would obey
    settings.update(sync=False)
    # Without this file, Ultralytics would download a font when it reads a dataset.
    shutil.copyfile(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), USER_CONFIG_DIR / "Arial.ttf")
    for index, frame in enumerate(frames):
        cv2.imwrite(str(directory / "images" / f"{index}.jpg"), frame)
    data = {"path": str(directory), "train": "images", "val": "images", "nc": class_count}
    (directory / "data.yaml").write_text(yaml.safe_dump(data))
    (directory / f"{name}.yaml").write_text(yaml.safe_dump(yaml_model_load(f"{name}.yaml") | {"nc": class_count}))
    model = YOLO(directory / f"{name}.yaml")
    randomize_weights(model.model)
    model.save(directory / "random.pt")
    options = {"quantize": 8, "data": str(directory / "data.yaml")} if precision == "int8" else {}
    YOLO(directory / "random.pt").export(format=runtime, imgsz=(rule.height, rule.width), **options)
    return next(directory.glob(pattern))


def open_exported_yolo(path: Path, rule: ResizeRule, precision: str) -> Detect:
    """Open an export in its runtime alone, which is faster than Ultralytics' predictor."""
    if path.suffix == ".onnx":
        session = _create_onnx_session(path)

        def run(frame: np.ndarray) -> np.ndarray:
            blob = cv2.dnn.blobFromImage(_resize_frame(frame, rule), 1 / 255, swapRB=True)
            return session.run(None, {"images": blob})[0]
    else:
        import openvino

        steps = openvino.preprocess.PrePostProcessor(openvino.Core().read_model(path))
        steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
        steps.input().model().set_layout(openvino.Layout("NCHW"))
        steps.input().preprocess().convert_element_type(openvino.Type.f32).scale(255.0)
        request = _create_openvino_request(steps.build(), precision)

        def run(frame: np.ndarray) -> np.ndarray:
            return request.infer(_make_rgb_batch(frame, rule), share_inputs=True)[0]

    def detect(frame: np.ndarray) -> np.ndarray:
        rows = run(frame)[0]
        rows = rows.T if len(rows) < rows.shape[1] else rows
        return rows[rows[:, 4] > THRESHOLD, :4] / rule.compute_scale(*frame.shape[:2])

    return detect
