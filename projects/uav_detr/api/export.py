"""`export`: a checkpoint to a file for another runtime."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from ..datasets import DatasetSpec
from ..deploy import OutputDifference
from ..errors import UserError
from ..geometry import to_height_width
from ..inference import (
    Exporter,
    ModelOverrides,
    Runtime,
    choose_format,
    get_export_formats,
    open_model_file,
    open_runtime,
    sample_evenly,
)
from ..utils import OutputManifest, check_output_directory
from .evaluate.options import ScoringOptions
from .evaluate.runtime import SplitEvaluator, restore_held_out

log = logging.getLogger(__name__)
SCORED_IMAGE_COUNT = 100
MAX_AP_LOSS = 0.01


@dataclass(frozen=True)
class APComparison:
    """The AP of the `checkpoint` as trained and of the `exported` file, on this number of validation `images`."""

    images: int
    checkpoint: float
    exported: float


@dataclass(frozen=True)
class ExportResult:
    """An exported model. It is path-like, so `Detector(result)` opens it.

    Attributes:
        input_size: (height, width).
        bytes: The total size of its files.
        difference: From PyTorch's outputs. None if the network is untrained, so that nothing can be compared.
        validation: None without a dataset.
    """

    path: Path
    format: str
    precision: str
    input_size: tuple[int, int]
    bytes: int
    difference: OutputDifference | None
    validation: APComparison | None

    def __fspath__(self) -> str:
        return str(self.path)


def export(
    model: str | Path,
    out: str | Path | None = None,
    *,
    format: str | None = None,
    precision: str | None = None,
    img_size: int | tuple[int, int] | None = None,
    queries: int | None = None,
    decoder_layers: int | None = None,
    prune: float | None = None,
    data: str | Path | None = None,
    data_format: str | None = None,
    device: str = "auto",
    config: str | Path | None = None,
) -> ExportResult:
    """Write the checkpoint `model` for another runtime and verify the file against PyTorch, as `uav-detr export` does.

    Args:
        out: A file or a directory. The default is the checkpoint's directory.
        format: "onnx", "openvino" or "tensorrt". The default follows the suffix of `out`, or else is "onnx".
        precision: "fp32" by default; "fp16" for ONNX and TensorRT; "bf16" or "int8" for OpenVINO.
        img_size: Another input size: a side, or (height, width).
        queries, decoder_layers: Fewer than the checkpoint's run faster.
        prune: The fraction of a DETR's hidden channels to remove, by their cost. It needs `data`.
        data, data_format: A dataset for measuring AP and for calibration, and its format if that is ambiguous.
        config: The config file that imports the model's custom modules.
    """
    out = None if out is None else Path(out)
    runtime, precision = choose_format(format or _infer_format(out), precision, device, data is not None)
    path = _resolve_output_path(Path(model), out, runtime.suffix)
    check_output_directory(path.parent, data=data)
    manifest = OutputManifest(path.parent, "export")
    manifest.check(runtime.files(path)[::-1], inputs=model, data=data)
    if out is None and path.exists():
        raise UserError(f"{path}: exists; give --out {path} to replace it")

    size = None if img_size is None else to_height_width(img_size)
    dataset = None if data is None else restore_held_out(DatasetSpec(data, data_format), model)
    exporter = Exporter(model, ModelOverrides(size, queries, decoder_layers, config), dataset, device, prune)
    split = None if dataset is None else SplitEvaluator.from_options(ScoringOptions(dataset=dataset), exporter.info)
    with manifest.write_files(runtime.files(path)):
        exported = exporter.write(runtime, precision, path)
    validation = None
    if split is not None:
        checkpoint_runtime = open_model_file(model, ModelOverrides(config=config), device)
        validation = _compare_ap(split, checkpoint_runtime, open_runtime(path, device))
    return ExportResult(
        path=path,
        format=runtime.name,
        precision=precision,
        input_size=(exporter.info.resize.height, exporter.info.resize.width),
        bytes=sum(file.stat().st_size for file in exported.files),
        difference=exported.difference,
        validation=validation,
    )


def _infer_format(out: Path | None) -> str:
    formats_by_suffix = {runtime.suffix: name for name, runtime in get_export_formats().items()}
    return formats_by_suffix.get(out.suffix.lower() if out else "", "onnx")


def _resolve_output_path(model: Path, out: Path | None, suffix: str) -> Path:
    name = model.stem + suffix
    if out is None:
        return model.parent / name if model.is_file() else Path(name)
    if out.is_dir() or not out.suffix:
        return out / name
    if out.suffix.lower() != suffix:
        raise UserError(f"--out {out}: expected a directory, or a file name that ends in {suffix}")
    return out


def _compare_ap(split: SplitEvaluator, checkpoint: Runtime, exported: Runtime) -> APComparison | None:
    """Return the AP of both runtimes on a sample of `split`, or None if the sample has no ground truth."""
    split = replace(split, records=sample_evenly(split.records, SCORED_IMAGE_COUNT))
    checkpoint_ap = split.score(checkpoint).scores.summary["AP"]
    exported_ap = split.score(exported).scores.summary["AP"]
    if checkpoint_ap is None or exported_ap is None:
        return None
    if checkpoint_ap - exported_ap > MAX_AP_LOSS:
        log.warning(
            "The exported model scores %.1f AP points below the checkpoint", 100 * (checkpoint_ap - exported_ap)
        )
    return APComparison(len(split.records), checkpoint_ap, exported_ap)
