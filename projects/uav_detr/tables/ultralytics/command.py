"""The `yolo` command of Ultralytics. It is an AGPL program, so we run it and never import it."""

import json
import re
import shutil
import statistics
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import torch
import yaml

from ...errors import UserError
from ...media import encode_image
from ..complexity import MEBIBYTE
from ..runs import COMMAND_LOG_FILE
from ..subprocesses import run_logged
from .logs import is_training_finished, parse_config_directory, parse_image_times, parse_model_summary

# Its summary gives the GFLOPs at this input size, regardless of `imgsz`.
SUMMARY_INPUT_SIZE = 640
CPU_TIMING_IMAGE_COUNT = 8
GPU_TIMING_IMAGE_COUNT = 100
# Makes glibc keep freed memory for the next step, as in our own training.
MALLOC_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30)}


class YoloCommand:
    """Runs `program` offline, with separate settings in `directory`: no analytics, uploads, downloads or installs."""

    def __init__(self, program: str, directory: Path, device: torch.device) -> None:
        self.directory = directory.absolute()
        self._program = program
        self._device = "cpu" if device.type == "cpu" else str(device.index)
        self._environment = {
            "YOLO_OFFLINE": "true",
            "YOLO_AUTOINSTALL": "false",
            "YOLO_CONFIG_DIR": str(self.directory),
        }
        self._config_directory: Path | None = None

    def run(self, mode: str, log_path: Path, **arguments: Any) -> str:
        """Run `yolo detect MODE` and return its output."""
        self._initialize()
        arguments |= {"device": self._device, "exist_ok": True}
        command = [self._program, "detect", mode, *(f"{key}={value}" for key, value in arguments.items())]
        return run_logged(command, log_path, self._environment | MALLOC_ENVIRONMENT)

    def measure_costs(
        self, model: str, height: int, width: int, class_count: int, measure_fps: bool
    ) -> dict[str, float]:
        """Return the keys of `complexity.measure_costs`, by its own count and clock. `size` is after folding."""
        names = [model, re.sub(r"(\d)[nsmlx]", r"\1", model)]  # one file may describe all sizes of a family
        model_directory = self._initialize() / "models"
        stock_config = next((path for name in names for path in model_directory.rglob(f"{name}.yaml")), None)
        if stock_config is None:
            raise UserError(f"this Ultralytics has no model {model}")
        log_path = self.directory / COMMAND_LOG_FILE
        timing_image_count = CPU_TIMING_IMAGE_COUNT if self._device == "cpu" else GPU_TIMING_IMAGE_COUNT
        with tempfile.TemporaryDirectory() as directory:
            # The command takes the class count only from the model's file.
            config = Path(directory, f"{model}.yaml")
            config.write_text(yaml.safe_dump(yaml.safe_load(stock_config.read_bytes()) | {"nc": class_count}))
            image = encode_image(np.zeros((height, width, 3), np.uint8), ".png")
            for index in range(timing_image_count if measure_fps else 1):
                Path(directory, f"{index}.png").write_bytes(image)
            source = Path(directory, "*.png")
            output = self.run("predict", log_path, model=config, source=source, imgsz=max(height, width), save=False)
        summary = parse_model_summary(output)
        times = parse_image_times(output)
        if summary is None or not times:
            raise UserError(f"Ultralytics did not report the costs of {model} (see {log_path})")
        params, gflops = summary
        costs = {
            "params": params / 1e6,
            "GFLOPs": gflops * height * width / SUMMARY_INPUT_SIZE**2,
            "size": 4 * params / MEBIBYTE,
        }
        return costs | {"FPS": 1000 / statistics.median(times[1:])} if measure_fps else costs

    def train(self, directory: Path, data: Path, arguments: dict[str, Any]) -> Path:
        """Train or resume in `directory`, and return the directory of the checkpoints."""
        log_path = directory / COMMAND_LOG_FILE
        weights_directory = directory / "train" / "weights"
        # A finished run has stripped checkpoints. Resuming from those would restart the training.
        if is_training_finished(directory):
            return weights_directory
        checkpoints = (weights_directory / name for name in ("last.pt", "best.pt"))
        if checkpoint := next(filter(zipfile.is_zipfile, checkpoints), None):  # a kill may have truncated one
            self.run("train", log_path, data=data, model=checkpoint, resume=True)
        else:
            self.run("train", log_path, data=data, **arguments, project=directory, name="train")
        return weights_directory

    def _initialize(self) -> Path:
        """Create its settings with every integration turned off, once. Return the directory of its configs."""
        if self._config_directory is None:
            output = run_logged([self._program, "cfg"], self.directory / COMMAND_LOG_FILE, self._environment)
            for path in self.directory.rglob("settings.json"):
                settings = json.loads(path.read_bytes())
                if enabled_keys := [key for key, value in settings.items() if value is True]:
                    path.write_text(json.dumps(settings | dict.fromkeys(enabled_keys, False)))
                for font in ("Arial.ttf", "Arial.Unicode.ttf"):  # it would download these even when offline
                    shutil.copyfile(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), path.with_name(font))
            self._config_directory = parse_config_directory(output)
        if self._config_directory is None:
            raise UserError(f"{self._program} does not respond as the yolo command of Ultralytics does")
        return self._config_directory
