"""Parsing `--device`. Exported models use it too, so this module does not import torch."""

from ..errors import UserError


def parse_gpu_index(name: str, default: int = 0) -> int | None:
    """Return None for "cpu"; N for "cuda:N"; `default` for "auto" and "cuda"."""
    device_type, _, index = name.partition(":")
    if name not in ("auto", "cpu") and (device_type != "cuda" or not (index or "0").isdecimal()):
        raise UserError(f"--device {name}: expected auto, cpu, cuda or cuda:N")
    return None if name == "cpu" else int(index or default)
