"""Selection of the runtime for a model file."""

import importlib
import pkgutil
from functools import cache
from pathlib import Path

from ...config import register_parts
from ...errors import UserError
from ...weights import DEFAULT_CHECKPOINT, DEFAULT_ONNX, resolve_weights_path
from .base import Runtime
from .exported import ExportedRuntime
from .model_info import ModelOverrides


@cache
def get_export_formats() -> dict[str, type[ExportedRuntime]]:
    """Return the runtime of every export format by name, whether or not its library is installed."""
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    modules = [importlib.import_module(f".{name}", __package__) for name in names if name.endswith("_runtime")]
    return {module.RUNTIME.name: module.RUNTIME for module in modules}


def find_export(path: Path | str) -> tuple[Path, type[ExportedRuntime]] | None:
    """Return the exported file at `path` or in that directory, and its runtime. Return None for other weights."""
    path = Path(path)
    runtimes_by_suffix = {runtime.suffix: runtime for runtime in get_export_formats().values()}
    if path.is_dir() and not (path / "config.json").exists():  # config.json marks a `transformers` model
        exports = sorted(file for file in path.iterdir() if file.suffix.lower() in runtimes_by_suffix)
        if len(exports) != 1:
            raise UserError(f"{path}: the directory contains {len(exports)} exported models; name the model's file")
        path = exports[0]
    runtime = runtimes_by_suffix.get(path.suffix.lower())
    if runtime is None:
        return None
    for file in reversed(runtime.files(path)):
        if not file.is_file():
            raise UserError(f"{file}: no such file" + ("" if file == path else f"; it belongs beside {path.name}"))
    return path, runtime


def open_runtime(
    path: Path | str,
    device: str = "auto",
    precision: str | None = None,
    size: tuple[int, int] | None = None,
    config: Path | str | None = None,
) -> Runtime:
    """Open a checkpoint or an exported file. `size` and `config` apply to checkpoints, as in `ModelOverrides`.

    The default detector runs from its ONNX file, unless the arguments need PyTorch.
    """
    is_cpu_fp32 = device in ("auto", "cpu") and precision in (None, "auto", "fp32")
    if resolve_weights_path(path) == DEFAULT_CHECKPOINT and is_cpu_fp32 and config is None:
        runtime = open_model_file(DEFAULT_ONNX, ModelOverrides())
        if _has_input_size(runtime, size):
            return runtime
    return open_model_file(path, ModelOverrides(size, config=config), device, precision)


def open_model_file(
    path: Path | str, overrides: ModelOverrides, device: str = "auto", precision: str | None = None
) -> Runtime:
    """Open exactly the file at `path`, and apply `overrides` if it is a checkpoint."""
    export = find_export(path)
    if export is None:
        register_parts()
        from .pytorch import open_checkpoint

        return open_checkpoint(path, overrides, device, precision)
    if overrides.queries or overrides.layers:
        raise UserError(f"{path}: its queries and decoder layers are fixed; export it again to change them")
    export_path, runtime_class = export
    runtime = runtime_class(export_path, device, precision)
    if not _has_input_size(runtime, overrides.size):
        rule = runtime.info.resize
        raise UserError(f"{path}: its input is fixed at {rule.height}x{rule.width}; export it again for another size")
    return runtime


def _has_input_size(runtime: Runtime, size: tuple[int, int] | None) -> bool:
    return size is None or tuple(size) == (runtime.info.resize.height, runtime.info.resize.width)
