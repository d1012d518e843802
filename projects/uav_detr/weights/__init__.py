"""The weights that ship with the package. README.md in this directory is their model card."""

from pathlib import Path

WEIGHTS_DIRECTORY = Path(__file__).parent
SHIPPED_NAMES = ("fur-detr-nano",)
DEFAULT_CHECKPOINT = WEIGHTS_DIRECTORY / "fur-detr-nano.pth"
# The ONNX export of the default checkpoint, which starts and runs several times faster on a CPU.
DEFAULT_ONNX = DEFAULT_CHECKPOINT.with_suffix(".onnx")


def resolve_weights_path(name: str | Path) -> Path:
    """Return the shipped checkpoint if `name` is one of `SHIPPED_NAMES` and no local path, or else `name`."""
    if str(name) in SHIPPED_NAMES and not Path(name).exists():
        return WEIGHTS_DIRECTORY / f"{name}.pth"
    return Path(name)
