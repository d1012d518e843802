"""Measure the gain of each inference rewrite: `python tools/benchmarks/rewrites.py [CONFIG ...]`.

Each row is the latency of one image with one rewrite left out, and that as a multiple of the latency with all of them.
Variants are timed in alternation, so that changes in load affect all equally. The weights are random.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from uav_detr.compat.configs import get_resize_rule
from uav_detr.config.resolve import load_config
from uav_detr.deploy.onnx_export import export_onnx_graph
from uav_detr.deploy.optimize import REWRITES, optimize_for_inference
from uav_detr.inference.runtimes.base import Runtime
from uav_detr.inference.runtimes.loading import get_export_formats
from uav_detr.inference.runtimes.model_info import ModelInfo
from uav_detr.inference.runtimes.pytorch import TorchRuntime
from uav_detr.inference.timing import measure_call_times
from uav_detr.models.loading import build_model

ROUNDS = 10
# The rewrites that the OpenVINO runtime applies when it compiles a model, and the function of each.
OPENVINO_REWRITES = {
    "winograd": "uav_detr.deploy.winograd.rewrite",
    "row_sums": "uav_detr.deploy.openvino_graph.fuse_row_sums",
}


class AblatedModel:
    """A model in the runtime `name`, with any one rewrite left out."""

    def __init__(self, config: str, name: str, precision: str, directory: Path) -> None:
        cfg = load_config(config)
        self.name = name
        self.precision = precision
        self.directory = directory
        self.model = build_model(cfg.model).eval()
        self.info = ModelInfo((), get_resize_rule(cfg))
        shape = 1, self.info.resize.height, self.info.resize.width, 3
        self.image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        self.graphs: dict[str, object] = {}

    def open_without(self, rewrite: str) -> Runtime:
        optimize = partial(optimize_for_inference, rewrites=set(REWRITES) - {rewrite})
        with ExitStack() as patches:
            for caller in ("inference.runtimes.pytorch", "deploy.onnx_export"):
                patches.enter_context(patch(f"uav_detr.{caller}.optimize_for_inference", optimize))
            if rewrite in OPENVINO_REWRITES:
                patches.enter_context(patch(OPENVINO_REWRITES[rewrite]))
            runtime = (
                TorchRuntime(self.model, self.info, "cpu") if self.name == "pytorch" else self._open_export(rewrite)
            )
            runtime(self.image)  # OpenVINO compiles the model on first use
        return runtime

    def _open_export(self, rewrite: str) -> Runtime:
        runtime = get_export_formats()[self.name]
        graph_key = "none" if rewrite in OPENVINO_REWRITES else rewrite
        if graph_key not in self.graphs:
            self.graphs[graph_key] = export_onnx_graph(self.model, self.info.resize, runtime.sampling)
        path = self.directory / f"{rewrite}{runtime.suffix}"
        runtime.write(self.graphs[graph_key], self.info, path, self.precision, [self.image])
        return runtime(path, "cpu")


def compare_rewrites(config: str, name: str, args: argparse.Namespace) -> None:
    known = [*REWRITES, *(OPENVINO_REWRITES if name == "openvino" else ())]
    omitted = ["none", *(rewrite for rewrite in known if rewrite in (args.only or known))]
    with tempfile.TemporaryDirectory() as directory:
        model = AblatedModel(config, name, args.precision, Path(directory))
        runtimes = {rewrite: model.open_without(rewrite) for rewrite in omitted}
        runtimes["none"].take_over_process()
        times = defaultdict(list)
        for _ in range(ROUNDS):
            for rewrite, runtime in runtimes.items():
                times[rewrite] += measure_call_times(partial(runtime, model.image), args.seconds / ROUNDS, min_runs=1)
    medians = {rewrite: statistics.median(values) for rewrite, values in times.items()}
    for rewrite, median in medians.items():
        print(f"| {config} | {name} | {rewrite} | {median:.1f} | {median / medians['none']:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", nargs="*", default=["fur-detr-s_dut", "fur-detr_dut", "zy-detr_dut"])
    parser.add_argument("--runtimes", nargs="+", default=["pytorch", "onnx", "openvino"])
    parser.add_argument("--precision", default="fp32", help="of the exported files")
    parser.add_argument("--only", nargs="+", choices=[*REWRITES, *OPENVINO_REWRITES], help="leave out only these")
    parser.add_argument("--seconds", type=float, default=3, help="of timing for each row")
    args = parser.parse_args()
    print("| Config | Runtime | Left out | ms | Multiple |\n|---|---|---|---|---|")
    for config in args.configs:
        for name in args.runtimes:
            compare_rewrites(config, name, args)


if __name__ == "__main__":
    main()
