"""Write model-index.yml, and a metafile.yml in each config directory: `python tools/write_metafiles.py`.

They describe the configs in MMDetection's format. They list no results, because published scores are not ours.
"""

from collections import defaultdict
from pathlib import Path

import yaml

from uav_detr.config.loader import CONFIG_DIRECTORY, list_shipped_configs
from uav_detr.config.resolve import load_config

ROOT = CONFIG_DIRECTORY.parent
HEADER = "# Written by tools/write_metafiles.py.\n"
# By the directory of the configs.
COLLECTIONS = {
    "baselines": {"Name": "Baselines", "README": "docs/baselines.md"},
    "fur_detr": {
        "Name": "FUR-DETR",
        "Paper": {
            "Title": "FUR-DETR: A Lightweight Detection Model for Fixed-Wing UAV Recovery",
            "URL": "https://doi.org/10.3390/drones9050365",
        },
    },
    "rtdetr": {
        "Name": "RT-DETR",
        "Paper": {
            "Title": "DETRs Beat YOLOs on Real-time Object Detection",
            "URL": "https://arxiv.org/abs/2304.08069",
        },
    },
    "zy_detr": {"Name": "ZY-DETR"},
}


def get_collection(directory: str) -> dict[str, object]:
    return {"Name": directory, "README": "docs/models.md"} | COLLECTIONS.get(directory, {})


def build_model_entry(path: Path) -> dict[str, object]:
    cfg = load_config(path)
    parts = [cfg.model, cfg.model.get("backbone"), cfg.model.get("neck")]
    metadata = {
        "Architecture": [part.get("name", part["type"]) for part in parts if isinstance(part, dict)],
        "Training Techniques": [cfg.optim_wrapper.optimizer.type],
        "Epochs": cfg.train_cfg.max_epochs,
        "Batch Size": cfg.train_dataloader.batch_size,
    }
    if isinstance(data_root := cfg.train_dataloader.dataset.get("data_root"), str):
        metadata["Training Data"] = Path(data_root).name
    return {
        "Name": path.stem,
        "In Collection": get_collection(path.parent.name)["Name"],
        "Config": path.relative_to(ROOT).as_posix(),
        "Metadata": metadata,
    }


def render_metafiles() -> dict[Path, str]:
    """Return the text of each file by its path."""
    models = defaultdict(list)
    for path in list_shipped_configs().values():
        models[path.parent].append(build_model_entry(path))
    contents: dict[Path, object] = {
        directory / "metafile.yml": {"Collections": [get_collection(directory.name)], "Models": entries}
        for directory, entries in models.items()
    }
    contents[ROOT / "model-index.yml"] = {"Import": [path.relative_to(ROOT).as_posix() for path in contents]}
    return {path: HEADER + yaml.safe_dump(content, sort_keys=False) for path, content in contents.items()}


if __name__ == "__main__":
    for file, text in render_metafiles().items():
        file.write_text(text, encoding="utf-8")
