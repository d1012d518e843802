"""Score a checkpoint as trained, with the inference rewrites, and in every format that this machine can export.

Each fp32 result must be within 0.1 AP points of the model as trained, which must itself reach an AP50 of 0.5.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from uav_detr.api.evaluate.options import ScoringOptions
from uav_detr.api.evaluate.runtime import SplitEvaluator
from uav_detr.datasets.spec import DatasetSpec
from uav_detr.errors import UserError
from uav_detr.inference.exporter import Exporter, choose_format
from uav_detr.inference.runtimes.loading import get_export_formats
from uav_detr.inference.runtimes.pytorch import TorchRuntime

MAX_FP32_CHANGE = 0.1
MIN_AP50 = 0.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precisions", nargs="+", default=["fp32"], help="to report; only fp32 has a target")
    args = parser.parse_args()
    exporter = Exporter(args.model, dataset=DatasetSpec(args.data), device=args.device)
    split = SplitEvaluator.from_options(ScoringOptions(dataset=exporter.dataset), exporter.info)
    reference = split.score(TorchRuntime(exporter.network, exporter.info, args.device, optimize=False)).scores.summary
    print(f"as trained: AP {100 * reference['AP']:.3f}, AP50 {100 * reference['AP50']:.3f}")
    if reference["AP50"] < MIN_AP50:
        sys.exit(f"AP50 must be >= {MIN_AP50} to show what an export loses")
    exporter.network.cpu()
    has_failed = False
    with tempfile.TemporaryDirectory() as directory:
        for precision in args.precisions:
            for name in ("pytorch", *get_export_formats()):
                try:
                    if name == "pytorch":
                        runtime = TorchRuntime(exporter.network, exporter.info, args.device, precision)
                    else:
                        runtime_class, _ = choose_format(name, precision, args.device, has_data=True)
                except UserError as error:
                    print(f"{name} {precision}: not run ({error})")
                    continue
                if name != "pytorch":
                    exported = exporter.write(runtime_class, precision, Path(directory, f"model{runtime_class.suffix}"))
                    runtime = runtime_class(exported.path, args.device)
                change = 100 * (split.score(runtime).scores.summary["AP"] - reference["AP"])
                has_failed |= precision == "fp32" and abs(change) > MAX_FP32_CHANGE
                print(f"{name} {runtime.precision}: AP {change:+.3f}")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
