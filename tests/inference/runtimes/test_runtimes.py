"""Each runtime against PyTorch, and its errors for unusable files."""

import ctypes
import gc
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch

from uav_detr import Detector
from uav_detr.deploy.verify import OutputDifference, compare_outputs
from uav_detr.errors import UserError
from uav_detr.geometry.resize import ResizeRule
from uav_detr.inference.exporter import Exporter
from uav_detr.inference.runtimes import telemetry
from uav_detr.inference.runtimes.exported import ExportedRuntime
from uav_detr.inference.runtimes.loading import get_export_formats, open_model_file, open_runtime
from uav_detr.inference.runtimes.model_info import ModelInfo, ModelOverrides
from uav_detr.inference.runtimes.pytorch import disable_tf32, load_network

ON_CPU = ["onnx", "openvino"]
SAME = OutputDifference(box=1e-4, score=1e-5)


@pytest.mark.parametrize("name", ON_CPU)
def test_a_file_gives_what_pytorch_gives_for_any_batch(name, exported, images, reference, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)  # with one thread, no images would run side by side
    runtime = open_runtime(exported(name))
    assert runtime.info == ModelInfo(("drone", "bird", "kite"), ResizeRule(64, 96, True), 0.02)
    assert (runtime.name, runtime.device, runtime.precision) == (name, "cpu", "fp32")
    together = runtime(images)
    alone = runtime(images[1:2])
    assert [(x.shape, x.dtype) for x in together] == [((5, 20, 4), np.float32), ((5, 20, 3), np.float32)]
    for index in range(5):
        assert compare_outputs(*([x[index : index + 1] for x in out] for out in (reference, together))).is_within(SAME)
    assert compare_outputs([x[1:2] for x in reference], alone).is_within(SAME)
    with pytest.raises(ValueError, match=r"shape \(64, 96, 3\)"):
        runtime(images[:, :32])


def test_the_files_take_batches_in_the_libraries_themselves(exported, images, reference):
    session = ExportedRuntime.require("onnxruntime").InferenceSession(exported("onnx"))
    assert compare_outputs(reference, session.run(["boxes", "scores"], {"images": images})).is_within(SAME)
    settings = {"INFERENCE_PRECISION_HINT": "f32"}
    outputs = ExportedRuntime.require("openvino").compile_model(exported("openvino"), "CPU", settings)(images)
    assert compare_outputs(reference, (outputs["boxes"], outputs["scores"])).is_within(SAME)


def test_bf16_leaves_coordinates_in_fp32(exported, images):
    runtime = open_runtime(exported("openvino"), precision="bf16")
    if runtime.precision != "bf16":
        pytest.skip("this CPU has no bf16")
    (request,) = runtime.get_requests(1, ("images", (1, 64, 96, 3)))
    nodes = [node.get_rt_info() for node in request.get_compiled_model().get_runtime_model().get_ops()]

    def get_precisions(step):
        return {n["runtimePrecision"].astype(str) for n in nodes if step in n["originalLayersNames"].astype(str)}

    assert get_precisions("node_conv2d") == {"bf16"}
    assert get_precisions("node_floor") == get_precisions("node_log") == {"f32"}


def test_int8_is_smaller_and_close(exported, images):
    paths = exported("openvino", "int8"), exported("openvino")
    small, full = (path.with_suffix(".bin").stat().st_size for path in paths)
    runtime = open_runtime(paths[0])
    assert runtime.precision == "int8" and small < 0.5 * full
    scores = [np.sort(each(images)[1].max(2)) for each in (runtime, open_runtime(paths[1]))]
    assert np.abs(scores[0] / scores[1] - 1).mean() < 0.2
    with pytest.raises(UserError, match="written in int8, so it cannot run in fp32"):
        open_runtime(paths[0], precision="fp32")


def test_exported_files_run_without_torch_and_without_telemetry(exported):
    script = """
import os, sys, numpy
switches = {"openvino": "OPENVINO_TELEMETRY_OPTOUT", "onnxruntime": "ORT_DISABLE_TELEMETRY"}
class Guard:
    def find_spec(self, name, *_):
        if name in ("torch", "mmdet") or name in switches and os.environ.get(switches[name]) != "1":
            os._exit(3)
sys.meta_path.insert(0, Guard())
from uav_detr import Detector
print([len(Detector(path, threshold=0)(numpy.zeros((64, 96, 3), "uint8"))) for path in sys.argv[1:]])
"""
    environment = {key: value for key, value in os.environ.items() if key not in telemetry.OPT_OUT_VARIABLES}
    command = [sys.executable, "-c", script, *map(exported, ON_CPU)]
    assert subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout == "[20, 20]\n"


@pytest.mark.parametrize("name", ON_CPU)
def test_a_file_holds_no_path_of_the_machine_that_wrote_it(name, exported):
    content = exported(name).read_bytes()
    assert not any(text in content for text in (b"site-packages", b".py", b"best.pth"))


@pytest.mark.parametrize("name", ON_CPU)
def test_damaged_and_foreign_files_are_refused(name, exported, tmp_path):
    good = exported(name)
    path = tmp_path / f"copy{get_export_formats()[name].suffix}"
    with pytest.raises(UserError, match="no such file"):
        open_runtime(path)
    for source, copy in zip(*map(get_export_formats()[name].files, (good, path)), strict=True):
        shutil.copyfile(source, copy)
    assert open_runtime(tmp_path).info == open_runtime(good).info
    content = good.read_bytes()
    for changed, message in [
        (content[: len(content) // 2], "cannot read it"),
        (b"", "cannot read it"),
        (content.replace(b"uav_detr", b"whatever"), "not written by uav-detr export"),
        (content.replace(b"keep_ratio", b"keep_rat10"), "damaged"),
    ]:
        path.write_bytes(changed)
        with pytest.raises(UserError, match=message):
            open_runtime(path)


@pytest.mark.skipif(sys.platform != "linux", reason="OpenVINO sets a stack for signals on Linux only")
def test_openvino_models_that_come_and_go_leave_the_stack_for_signals_alone(exported):
    def get_signal_stack():
        gc.collect()
        stack = (ctypes.c_size_t * 3)()
        assert ctypes.CDLL(None).sigaltstack(None, stack) == 0
        return stack[0]

    first = open_runtime(exported("openvino"))
    stack = get_signal_stack()
    second = open_runtime(exported("openvino"))
    assert get_signal_stack() == stack
    del first, second
    assert get_signal_stack() == stack


def test_openvino_names_missing_or_short_weights(exported, tmp_path):
    path = shutil.copyfile(exported("openvino"), tmp_path / "a.xml")
    with pytest.raises(UserError, match=r"a\.bin: no such file; it belongs beside a\.xml"):
        open_runtime(path)
    path.with_suffix(".bin").write_bytes(exported("openvino").with_suffix(".bin").read_bytes()[:1000])
    with pytest.raises(UserError, match="cannot read it"):
        open_runtime(path)


def test_options_that_a_file_cannot_follow_are_refused(exported, checkpoint):
    for path, options, message in [
        (exported("onnx"), {"size": (96, 96)}, "fixed at 64x96"),
        (exported("onnx"), {"precision": "bf16"}, "written in fp32"),
        (exported("onnx"), {"device": "tpu"}, "expected auto, cpu"),
        (exported("openvino"), {"device": "cuda"}, "run on the CPU"),
        (checkpoint, {"precision": "int8"}, "see `uav-detr export`"),
    ]:
        with pytest.raises(UserError, match=message):
            open_runtime(path, **options)
    with pytest.raises(UserError, match="has 2 decoder layers"):
        open_model_file(checkpoint, ModelOverrides(layers=3))


def test_a_missing_library_is_named(exported, monkeypatch):
    path = exported("onnx")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UserError, match="pip install onnxruntime"):
        open_runtime(path)


def test_fewer_layers_give_what_that_layer_was_trained_to_give(checkpoint, images):
    with torch.no_grad():
        model = load_network(checkpoint, ModelOverrides(queries=7))[0]
        logits = model.forward_train(torch.from_numpy(images), None)[0].logits[0]
    scores = open_model_file(checkpoint, ModelOverrides(queries=7, layers=1), "cpu")(images)[1]
    assert scores.shape == (5, 7, 3)
    np.testing.assert_allclose(np.sort(scores, 1), logits.sigmoid().sort(1).values, rtol=1e-3)


def test_the_half_precision_form_never_reads_a_value_on_the_host(checkpoint):
    """That is what a CUDA graph needs. Tensors on the meta device have no values to read."""
    model = open_runtime(checkpoint, "cpu").model.to("meta", torch.float16)
    outputs = model.detect(torch.zeros(2, 64, 96, 3, dtype=torch.uint8, device="meta"))
    assert [(x.shape, x.dtype) for x in outputs] == [((2, 20, 4), torch.float32), ((2, 20, 3), torch.float32)]


@pytest.mark.cuda
def test_the_cuda_graph_follows_its_input(checkpoint, images):
    runtime = open_runtime(checkpoint, "cuda", "fp16")
    for batch in (images[:1], images[1:3], images[3:4]):
        with torch.inference_mode():
            eager = [x.cpu().numpy() for x in runtime.model.detect(torch.from_numpy(batch).cuda())]
        assert compare_outputs(eager, runtime(batch)).is_within(OutputDifference(box=0.02, score=0.002))


@pytest.mark.cuda
def test_tensorrt_gives_what_pytorch_gives(checkpoint, images, reference, tmp_path):
    pytest.importorskip("tensorrt")
    runtime = open_runtime(
        Exporter(checkpoint).write(get_export_formats()["tensorrt"], "fp32", tmp_path / "a.engine").path
    )
    outputs = runtime(np.concatenate([images, images]))
    assert compare_outputs(reference, [x[5:] for x in outputs]).is_within(OutputDifference(box=1e-3, score=1e-4))


@pytest.mark.parametrize("name", ["pytorch", *ON_CPU])
def test_threads_can_share_a_detector(name, checkpoint, exported, images):
    detector = Detector(checkpoint if name == "pytorch" else exported(name), threshold=0, device="cpu")
    expected = [detector(image).boxes for image in images]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(detector, list(images) * 8))
    for result, boxes in zip(results, expected * 8, strict=True):
        np.testing.assert_array_equal(result.boxes, boxes)


def test_the_graph_does_nothing_with_bytes_but_convert_them(exported):
    """TensorRT allows no other operator on uint8."""
    model = onnx.load(exported("onnx"))
    onnx.checker.check_model(model)
    assert [node.op_type for node in model.graph.node if "images" in node.input] == ["Cast"]


def test_a_tensorrt_without_strong_types_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__="8.6.2"))
    with pytest.raises(UserError, match=r"TensorRT 8\.6\.2 is too old"):
        get_export_formats()["tensorrt"].check_machine("auto")


def test_onnx_runtime_preloads_cuda_and_disables_tf32(exported, monkeypatch):
    path = exported("onnx")
    ort = ExportedRuntime.require("onnxruntime")
    calls = []
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(ort, "preload_dlls", lambda: calls.append("preload"))
    monkeypatch.setattr(
        ort,
        "InferenceSession",
        lambda _path, _options, providers: calls.append(providers[0]) or SimpleNamespace(get_providers=list),
    )
    with pytest.raises(UserError, match="finds no GPU"):
        open_runtime(path, "cuda")
    assert calls == ["preload", ("CUDAExecutionProvider", {"device_id": 0, "use_tf32": 0})]


def test_pytorch_disables_tf32_only_while_it_runs():
    with disable_tf32("cuda:0"):
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32


def test_format_1_metadata_opens_and_a_later_format_is_refused(tmp_path):
    stored = {"classes": ["UAV"], "resize": {"height": 64, "width": 96, "keep_ratio": True}, "threshold": 0.7}
    info = ModelInfo.from_json(json.dumps({"format_version": 1, **stored}), tmp_path)
    assert info == ModelInfo(("UAV",), ResizeRule(64, 96, True), 0.7)
    with pytest.raises(UserError, match="format 3 by a later uav-detr"):
        ModelInfo.from_json(json.dumps({"format_version": 3, **stored}), tmp_path)
