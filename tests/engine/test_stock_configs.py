"""MMDetection's own configs through our scripts, with only the data, classes, sizes and pretrained weights changed."""

import functools
import http.server
import json
import pickle
import re
import sys
from unittest import mock

import pytest
import torch
from mmengine.runner import Runner

from uav_detr.cli import main
from uav_detr.compat.checkpoint import read_checkpoint
from uav_detr.compat.config_files import list_registries
from uav_detr.compat.configs import DATALOADER_KEYS, find_leaf_datasets, find_sections, iter_sections, set_class_count
from uav_detr.config.resolve import load_config
from uav_detr.errors import UserError

pytestmark = pytest.mark.usefixtures("skip_html_report")

RTMDET = "rtmdet/rtmdet_tiny_8xb32-300e_coco.py"
CONFIGS = [
    RTMDET,
    "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py",
    "dino/dino-4scale_r50_8xb2-12e_coco.py",
    "tood/tood_r50_fpn_1x_coco.py",
    "dyhead/atss_r50_fpn_dyhead_1x_coco.py",
    "yolox/yolox_tiny_8xb8-300e_coco.py",
]
SIDE = (64, 64)
SIZES = {"scale": SIDE, "img_scale": SIDE, "crop_size": SIDE, "size": SIDE, "border": (-32, -32), "scales": [SIDE]}
SIZES |= {"random_size_range": (64, 96), "num_queries": 20, "num_dn_queries": 10, "max_per_img": 10, "num": 8}
SIZES |= {"num_blocks": 1, "pad_size_divisor": 64}
SIZES |= {"fc_out_channels": 16, "feedforward_channels": 16, "stacked_convs": 1, "num_layers": 2}
SIZES |= {"min_bbox_size": -1}  # an untrained RTMDet's boxes are points


def reduce_pyramid_width(model):
    """Reduce a pyramid, and the heads that read it, to 32 channels."""
    for section in iter_sections(model):
        for key in ("in_channels", "out_channels", "feat_channels"):
            if section.get(key) in (96, 256):
                section[key] = 32


def write_small_config(name, coco_scenes, path):
    cfg = load_config(f"mmdet::{name}")
    for loader in DATALOADER_KEYS:
        cfg[loader].update(batch_size=2, num_workers=0, persistent_workers=False)
        for dataset in find_leaf_datasets(cfg[loader]):
            dataset.update(coco_scenes["train" if loader == "train_dataloader" else "val"], indices=4)
    for stage in ("val", "test"):
        outputs = {"ann_file": coco_scenes["val"]["ann_file"], "outfile_prefix": str(path.with_name(stage))}
        cfg[f"{stage}_evaluator"] = {**cfg[f"{stage}_evaluator"], **outputs}
    set_class_count(cfg.model, 1)
    for section in iter_sections(
        [cfg.model, cfg.custom_hooks if "custom_hooks" in cfg else [], *map(cfg.get, DATALOADER_KEYS)]
    ):
        section.update(
            {
                key: SIZES[key]
                for key in SIZES.keys() & section.keys()
                if "anchor" not in str(section.get("type")).lower()
            }
        )
        if find_sections(section.get("init_cfg"), "Pretrained"):
            section["init_cfg"] = None
        if "score_thr" in section:
            section["score_thr"] = 0  # or an untrained detector finds nothing
    if "ResNet" in cfg.model.backbone.type:
        cfg.model.backbone.update(depth=18, base_channels=8, stem_channels=8)
        neck = cfg.model.neck[0] if isinstance(cfg.model.neck, list) else cfg.model.neck
        neck.in_channels = [width // 32 for width in neck.in_channels]
    else:
        cfg.model.backbone.widen_factor = 0.125
        cfg.model.neck.in_channels = [32, 64, 128]
    if cfg.model.type != "DINO":  # which fixes its width in code
        reduce_pyramid_width(cfg.model)
    cfg.dump(path)
    return path


def run_cli(capsys, *arguments):
    capsys.readouterr()
    assert main([*map(str, arguments), "--json"]) == 0
    out, err = capsys.readouterr()
    return json.loads(out), err


def convert_to_pure_python(path):
    """Rewrite a dumped config in MMEngine's pure-Python style: imported classes, a base file and no default scope."""
    imports = {"from mmcv.ops import nms"}

    def replace_name(match):
        if match[2] == "nms":
            return "type=nms"
        classes = (registry.get(match[2]) for registry in list_registries() if registry.parent)
        if (cls := next(filter(None, classes), None)) is None:
            return match[0]
        imports.add(f"from {cls.__module__} import {cls.__name__}")
        return f"{match[1]}={cls.__name__}"

    text = path.read_text().replace("type='RandomResize'", "type='RandomResize', resize_type='Resize'")
    text = re.sub(r"\b(type|ema_type|resize_type)='(\w+)'", replace_name, text)
    assert all(part in text for part in ("type=RTMDet", "type=SyncBatchNorm", "resize_type=Resize"))
    path.with_name("base.py").write_text("\n".join([*sorted(imports), text, "default_scope = None"]))
    path.write_text("from mmengine.config import read_base\n\nwith read_base():\n    from .base import *\n")


@pytest.mark.parametrize(("name", "is_pure_python"), [*((name, False) for name in CONFIGS[1:]), (RTMDET, True)])
def test_a_stock_config_trains_and_tests_with_mmengines_files(name, is_pure_python, coco_scenes, tmp_path, capsys):
    config = write_small_config(name, coco_scenes, tmp_path / "mine.py")
    if is_pure_python:
        convert_to_pure_python(config)
    work_dir = tmp_path / "run"
    trained, log = run_cli(capsys, "train", config, f"--work-dir={work_dir}", "--epochs=1")
    assert "Epoch(train) [1][2/2]" in log and "Training on the CPU" in log and trained["steps"] == 2
    assert {"epoch_1.pth", "last_checkpoint", "mine.py"} <= {path.name for path in work_dir.iterdir()}
    assert (
        next(work_dir.glob("2*/2*.log")).stat().st_size
        and next(work_dir.glob("2*/vis_data/scalars.json")).stat().st_size
    )
    results = tmp_path / "results.pkl"
    tested, _ = run_cli(
        capsys, "test", config, trained["weights"], f"--work-dir={tmp_path / 'test'}", f"--out={results}"
    )
    assert tested["metrics"]["coco/bbox_mAP_50"] == trained["coco/bbox_mAP_50"]
    # AP is 0 after two steps, so compare the detections too.
    validated, detected = (json.loads((tmp_path / f"{stage}.bbox.json").read_text()) for stage in ("val", "test"))
    assert validated == detected != []
    if is_pure_python:  # its stored config has registered names, so it needs no file
        assert run_cli(capsys, "train", f"--work-dir={work_dir}", "--epochs=2", "--resume")[0]["steps"] == 4
    assert [len(sample["pred_instances"]["scores"]) > 0 for sample in pickle.loads(results.read_bytes())] == [True] * 4


def test_a_seeded_run_gives_the_weights_of_mmengines_runner_and_resumes_from_its_file(coco_scenes, tmp_path, capsys):
    config, seed = write_small_config(RTMDET, coco_scenes, tmp_path / "mine.py"), "randomness.seed=3"
    run_cli(capsys, "train", config, f"--work-dir={tmp_path / 'ours'}", "--epochs=1", "--cfg-options", seed)
    cfg = load_config(config)
    cfg.merge_from_dict({"work_dir": str(tmp_path / "stock"), "train_cfg.max_epochs": 1, "randomness.seed": 3})
    Runner.from_cfg(cfg).train()
    ours, stock = (read_checkpoint(tmp_path / name / "epoch_1.pth") for name in ("ours", "stock"))
    torch.testing.assert_close(ours.state_dict, stock.state_dict, atol=0, rtol=0)
    torch.testing.assert_close(ours.content["ema_state_dict"], stock.content["ema_state_dict"], atol=0, rtol=0)
    assert ours.content.keys() >= stock.content.keys()
    resumed, _ = run_cli(capsys, "train", config, f"--work-dir={tmp_path / 'stock'}", "--epochs=2", "--resume")
    assert resumed["steps"] == 4


def test_data_puts_a_stock_config_on_any_set(coco_scenes, small_scenes, tmp_path, capsys):
    config = write_small_config(CONFIGS[-1], coco_scenes, tmp_path / "mine.py")
    options = "--epochs=1", "--batch-size=5", "--cfg-options", "model.bbox_head.num_classes=80"
    trained, _ = run_cli(capsys, "train", config, f"--data={small_scenes}", f"--work-dir={tmp_path / 'run'}", *options)
    assert (trained["images"], list(trained["classes"])) == (7, ["drone"])
    tested, _ = run_cli(capsys, "test", trained["weights"], f"--work-dir={tmp_path / 'test'}")
    assert tested["AP50"] == pytest.approx(trained["AP50"]) and tested["detections"] == trained["detections"] > 0


class Marker:
    """Creates a file if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_weights_load_by_path_or_url_without_executing_code(run, start_server, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    server = start_server(functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path))
    url = f"http://127.0.0.1:{server.port}"
    stem = torch.rand(8, 3, 7, 7)
    torch.save({"state_dict": {"conv1.weight": stem}, "meta": Marker(tmp_path / "ran")}, tmp_path / "stem.pth")
    loaded_stems = []
    hooks = {"before_train": lambda runner: loaded_stems.append(runner.network.backbone.conv1.weight.clone())}

    def train(name, checkpoint, **keywords):
        backbone = {"type": "ResNet", "depth": 18, "base_channels": 8, "stem_channels": 8, "out_indices": (1,)}
        backbone |= {"num_stages": 2, "strides": (1, 2), "dilations": (1, 1)}
        backbone["init_cfg"] = {"type": "Pretrained", "checkpoint": checkpoint}
        return run(tmp_path / name, hooks, options={"model.backbone": backbone}, epochs=1, **keywords)

    first = train("path", str(tmp_path / "stem.pth"))
    train("url", f"{url}/stem.pth")
    train("fine-tuned", f"{url}/missing.pth", load_from=f"{url}/path/best.pth")
    with pytest.raises(UserError, match=r"missing\.pth: cannot be downloaded") as error:
        train("missing", f"{url}/missing.pth?token=secret")
    expected = [stem, stem, read_checkpoint(first["weights"]).state_dict["backbone.conv1.weight"]]
    torch.testing.assert_close(loaded_stems, expected, atol=0, rtol=0)
    assert not (tmp_path / "ran").exists() and "secret" not in str(error.value)


def test_an_mmdetection_2_config_is_rejected(small_scenes, tmp_path, cli):
    (tmp_path / "old.py").write_text("model = dict(type='RetinaNet')\ndata = dict(samples_per_gpu=2)\nrunner = dict()")
    status, _, err = cli("train", "old.py", "--data", small_scenes)
    assert status == 1 and "is an MMDetection 2 config (it has data, runner" in err


def test_mmdetections_scripts_work_on_our_run(run, tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "0")  # its test.py would leave this behind
    options = {"default_hooks.logger": {"type": "LoggerHook", "interval": 1}, "val_evaluator.prefix": "uav"}
    options["visualizer.vis_backends"] = [{"type": "LocalVisBackend"}]
    trained = run(work_dir := tmp_path / "run", options=options | {"train_dataloader.dataset.indices": 4}, epochs=2)
    config, results, log = work_dir / "config.py", tmp_path / "results.pkl", next(work_dir.rglob("scalars.json"))

    def run_script(*arguments):
        status, output = main(["mmdet", *map(str, arguments)]), "".join(capfd.readouterr())
        assert status == 0, output
        return output

    assert f"AP50: {trained['AP50']:.4f}" in run_script("test", config, trained["weights"], "--out", results)
    run_script("browse_dataset", config, "--not-show", "--output-dir", tmp_path / "images")
    assert len(list((tmp_path / "images").iterdir())) == 4
    run_script("confusion_matrix", config, results, tmp_path, "--score-thr", "0")
    assert (tmp_path / "confusion_matrix.png").stat().st_size
    run_script("analyze_results", config, results, tmp_path / "ranked", "--topk", "1")
    assert [len(list((tmp_path / "ranked" / name).glob("*.jpg"))) for name in ("good", "bad")] == [1, 1]
    monkeypatch.setitem(sys.modules, "seaborn", mock.Mock())  # analyze_logs takes only its plot style from there
    run_script("analyze_logs", "plot_curve", log, "--keys", "loss", "--out", tmp_path / "loss.png")
    assert (tmp_path / "loss.png").stat().st_size
    assert f"{trained['AP50']}"[:6] in run_script("eval_metric", config, results)
