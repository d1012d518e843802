import json
from unittest import mock

import pytest
from mmdet.registry import HOOKS
from mmengine.hooks import Hook

import uav_detr.register  # noqa: F401
from uav_detr.api.train import train
from uav_detr.datasets.catalog import read_dataset


@pytest.fixture(scope="session")
def run(small_scenes, tiny_config):
    def run(work_dir, hooks=None, config=tiny_config, options=None, **keywords):
        """Train three epochs of three steps, without a report. `hooks` maps hook methods to functions of the runner."""
        methods = {name: lambda _, runner, call=call, **__: call(runner) for name, call in (hooks or {}).items()}
        HOOKS.register_module("CallbackHook", force=True, module=type("CallbackHook", (Hook,), methods))
        options = {"visualizer.vis_backends": [], **(options or {})}
        options["custom_hooks"] = [*options.get("custom_hooks", ()), {"type": "CallbackHook"}]
        defaults = {"data": small_scenes, "epochs": 3, "batch_size": 4, "img_size": 64, "device": "cpu"}
        with mock.patch("uav_detr.api.train.write_outputs"), mock.patch("uav_detr.api.train.write_report"):
            return train(config, work_dir=work_dir, cfg_options=options, **defaults | keywords)

    return run


@pytest.fixture(scope="session")
def trained(run, tmp_path_factory):
    """The result of a run that is long enough for its metrics to be above 0."""
    return run(tmp_path_factory.mktemp("trained"), epochs=40, options={"train_cfg.val_interval": 100})


@pytest.fixture(scope="session")
def coco_scenes(small_scenes, tmp_path_factory):
    """`small_scenes` as the settings of a CocoDataset for each split."""
    directory = tmp_path_factory.mktemp("coco")
    settings = {}
    for split, records in read_dataset(small_scenes).splits.items():
        images = [
            {"id": image_id, "file_name": record.path.name, "height": record.height, "width": record.width}
            for image_id, record in enumerate(records, 1)
        ]
        boxes = [(image_id, box) for image_id, record in enumerate(records, 1) for box in record.boxes.tolist()]
        annotations = [
            {"id": n, "image_id": image, "category_id": 1, "iscrowd": 0, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            | {"area": (x1 - x0) * (y1 - y0)}
            for n, (image, (x0, y0, x1, y1)) in enumerate(boxes, 1)
        ]
        content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "drone"}]}
        (directory / f"{split}.json").write_text(json.dumps(content))
        (directory / split).symlink_to(records[0].path.parent)
        settings[split] = {
            "data_root": str(directory),
            "ann_file": str(directory / f"{split}.json"),
            "data_prefix": {"img": split},
            "metainfo": {"classes": ("drone",)},
        }
    return settings
