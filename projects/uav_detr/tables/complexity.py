"""The costs of a row: parameters, FLOPs, the size of its weights, and frames per second."""

import io
import os
import statistics
from collections.abc import Callable

import torch
from mmengine.config import Config

from ..compat import get_resize_rule
from ..deploy import optimize_for_inference
from ..evaluation import count_paper_complexity, make_forward_pass
from ..inference import measure_call_times
from ..models import DroneDetector, build_model, fuse_traced_conv_bn

MEBIBYTE = 2**20
TIMING_SECONDS = 2.0
# Ultralytics always uses this many threads on a CPU. All rows are timed alike.
CPU_THREAD_COUNT = min(8, max(1, (os.cpu_count() or 1) - 1))


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{CPU_THREAD_COUNT} CPU thread{'s' * (CPU_THREAD_COUNT > 1)}"


def measure_costs(cfg: Config, device: torch.device, measure_fps: bool) -> dict[str, float]:
    """Return `params` in millions, `GFLOPs` as the papers count, `size` in MiB and, optionally, `FPS`."""
    rule = get_resize_rule(cfg)
    torch.manual_seed(0)  # a two-stage detector's cost depends on how many of its proposals overlap
    model = build_model(cfg.model).eval()
    buffer = io.BytesIO()
    torch.save(model.state_dict(), buffer)
    params, gflops = count_paper_complexity(model.to(device), rule.height, rule.width)
    costs = {"params": params / 1e6, "GFLOPs": gflops, "size": buffer.tell() / MEBIBYTE}
    if measure_fps:
        model = optimize_for_inference(model)
        if not isinstance(model, DroneDetector):  # give a stock detector the same optimizations as ours
            fuse_traced_conv_bn(model, make_forward_pass(model, min(rule.height, 320), min(rule.width, 320)))
            model.to(memory_format=torch.channels_last)
        costs["FPS"] = 1 / _measure_median_seconds(make_forward_pass(model, rule.height, rule.width), device)
    return costs


def _measure_median_seconds(function: Callable[[], object], device: torch.device) -> float:
    def run_synchronously() -> None:
        function()
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    thread_count = torch.get_num_threads()
    torch.set_num_threads(CPU_THREAD_COUNT)
    try:
        return statistics.median(measure_call_times(run_synchronously, TIMING_SECONDS, min_runs=2)) / 1000
    finally:
        torch.set_num_threads(thread_count)
