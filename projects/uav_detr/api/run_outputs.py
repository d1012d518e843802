"""The files that `train`, `test` and `score` write to a work directory: their names, ownership and parsing."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ..compat import find_leaf_datasets
from ..engine import HISTORY_FILE, read_history
from ..errors import UserError
from ..utils import OutputManifest, Paths, to_path_list

log = logging.getLogger(__name__)
RUN_INFO_FILE = "run.json"
SCORES_FILE = "scores.json"
RESULTS_FILE = "results.json"
GROUND_TRUTH_FILE = "ground_truth.json"
ERROR_ANALYSIS_FILE = "mistakes.json"
CORRUPTIONS_FILE = "corruptions.json"
REPORT_FILE = "report.html"
REPORT_FILES = (RUN_INFO_FILE, SCORES_FILE, ERROR_ANALYSIS_FILE, CORRUPTIONS_FILE, REPORT_FILE)


class RunInfo(msgspec.Struct, frozen=True):
    """The provenance that a report shows. `seed` is the training seed."""

    command: str
    model: str | None = None
    config: str | None = None
    data: list[str] = []
    seed: int | None = None

    @staticmethod
    def from_config(command: str, config: Mapping[str, Any], name: str | None, seed: int | None = None) -> "RunInfo":
        """Build from a resolved config, as plain data, that was given as `name`. `seed` applies if it sets none."""
        model = config.get("model") or {}
        modules = [model[key] for key in ("backbone", "neck") if isinstance(model.get(key), Mapping)]
        module_names = ", ".join(str(module.get("model_name", module.get("type"))) for module in modules)
        description = f"{model.get('type')} ({module_names})" if modules else model.get("type")
        datasets = find_leaf_datasets(config.get("train_dataloader") or {})
        roots = [dataset.get("data_root") or dataset.get("ann_file") or None for dataset in datasets]
        data = [str(path) for root in roots for path in to_path_list(root) if path != Path()]
        config_seed = (config.get("randomness") or {}).get("seed")
        return RunInfo(command, description, name, data, seed if config_seed is None else config_seed)


class _StoredScores(msgspec.Struct):
    """The keys by which a scores file of any version is recognized."""

    AP: float | None
    protocol: str
    detections: int
    input_size: list[int] | str | None


def open_run_manifest(directory: Path, option: str = "--work-dir") -> OutputManifest:
    """Return the manifest of a work directory. If there is none, the files of an earlier release are adopted."""
    manifest = OutputManifest(directory, "run", option=option)
    if manifest.is_empty and (command := _find_command(directory)):
        paths = [directory / name for name in REPORT_FILES]
        if command == "test":
            paths += [directory / RESULTS_FILE, directory / GROUND_TRUTH_FILE]
        manifest.adopt([*paths, *directory.glob("submission-*/*.txt")])
    return manifest


def write_run_info(directory: Path, info: RunInfo) -> None:
    open_run_manifest(directory).write(directory / RUN_INFO_FILE, json.dumps(msgspec.to_builtins(info), indent=1))


def read_run_info(directory: Path) -> RunInfo | None:
    """Return the directory's run info, or None if the file is missing, as in format 1, or is another program's."""
    with suppress(UserError, msgspec.ValidationError):
        info = msgspec.convert(read_json(directory / RUN_INFO_FILE), RunInfo)
        if info.command in ("train", "test", "score"):
            return info
    return None


def _find_command(directory: Path) -> str | None:
    """Return the command whose outputs are in `directory`, if there is evidence of one."""
    if info := read_run_info(directory):
        return info.command
    if read_history(directory / HISTORY_FILE):
        return "train"
    with suppress(UserError, msgspec.ValidationError):
        scores = msgspec.convert(read_json(directory / SCORES_FILE), _StoredScores)
        return "test" if isinstance(scores.input_size, list) else "score"
    return None


def choose_output_directory(command: str, directory: Path) -> Path:
    """Return `directory`, or its subdirectory named `command` if it holds the outputs of another command."""
    is_training = read_run_info(directory) is None and (directory / HISTORY_FILE).exists()
    owner = "train" if is_training else _find_command(directory)
    if owner in (None, command):
        return directory
    log.info("%s holds the results of `%s`, so these go to %s", directory, owner, directory / command)
    return choose_output_directory(command, directory / command)


def check_run_outputs(directory: Path, command: str, data: Paths = None, images: Paths = None) -> None:
    """Raise `UserError` if `directory` is in a dataset, or if the outputs would replace files that we did not write."""
    names = [*REPORT_FILES, RESULTS_FILE, GROUND_TRUTH_FILE] if command == "test" else REPORT_FILES
    manifest = open_run_manifest(directory, "--out" if command == "score" else "--work-dir")
    manifest.check([directory / name for name in names], data=data, images=images)


def read_json(path: Path) -> Any:
    """Return the file's content, or None if it does not exist."""
    try:
        return json.loads(path.read_bytes()) if path.is_file() else None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not a JSON file: {error}") from None
