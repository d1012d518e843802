"""MMDetection's parts in our configs: each has its effect."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest
import torch
from mmengine.optim import OptimWrapper
from mmengine.runner import Runner

from uav_detr.cli import main
from uav_detr.compat.checkpoint import read_checkpoint
from uav_detr.config.resolve import DEFAULT_HOOKS, Overrides, load_config, resolve
from uav_detr.engine.interrupts import Interrupted
from uav_detr.errors import UserError

LOAD, PACK = {"type": "LoadImageFromFile"}, {"type": "PackSample"}
FIT = {"type": "FitImage", "height": 64, "width": 64}
STOCK_HOOKS = {
    "timer": {"type": "IterTimerHook"},
    "logger": {"type": "LoggerHook", "interval": 1},
    "param_scheduler": {"type": "ParamSchedulerHook"},
    "checkpoint": {"type": "CheckpointHook", "interval": 1, "save_best": "auto", "max_keep_ckpts": 1},
    "sampler_seed": {"type": "DistSamplerSeedHook"},
    "visualization": {"type": "DetVisualizationHook"},
}


@pytest.fixture
def collect_batches(run, tmp_path):
    """A function that trains with `options`, and returns the batches that reached the network."""

    def collect_batches(options, epochs=1, **keywords):
        seen = []

        def watch(runner):
            step = runner.model.train_step
            runner.model.train_step = lambda batch, **rest: (seen.append(batch), step(batch, **rest))[1]

        run(tmp_path, {"before_train": watch}, options=options, epochs=epochs, **keywords)
        return seen

    return collect_batches


def get_image_indices(batches):
    return [int(Path(path).stem) for batch in batches for path in batch["paths"]]


def copy_weights(runner):
    return {name: x.clone() for name, x in runner.network.state_dict().items() if x.is_floating_point()}


def test_a_sampler_and_a_batch_sampler_decide_the_batches(collect_batches):
    sampler = {"type": "DefaultSampler", "shuffle": False}
    seen = collect_batches(
        {"train_dataloader.sampler": sampler, "train_dataloader.batch_sampler.type": "AspectRatioBatchSampler"}
    )
    assert get_image_indices(seen) == list(range(10)) and [len(batch["paths"]) for batch in seen] == [4, 4, 2]


def test_a_wrapper_repeats_the_set_with_new_augmentation(collect_batches, small_scenes):
    inner = {"type": "DroneDataset", "split": "train", "data_root": str(small_scenes)}
    inner["pipeline"] = [LOAD, FIT, {"type": "JitterHSV"}, PACK]
    seen = collect_batches(
        {"train_dataloader.dataset": {"_delete_": True, "type": "RepeatDataset", "times": 2, "dataset": inner}}
    )
    images = torch.cat([batch["inputs"] for batch in seen])
    assert sorted(get_image_indices(seen)) == sorted(2 * list(range(10))) and len(images.unique(dim=0)) == 20


def test_a_pipeline_switch_changes_the_images(collect_batches):
    hook = {"type": "PipelineSwitchHook", "switch_epoch": 1, "switch_pipeline": [LOAD, FIT | {"width": 96}, PACK]}
    seen = collect_batches({"custom_hooks": [hook], "train_dataloader.num_workers": 1}, epochs=2)
    assert [batch["inputs"].shape[2] for batch in seen] == [64] * 3 + [96] * 3


def test_multi_scale_training_and_a_crop_that_may_be_empty(collect_batches):
    crop = {"type": "RandomCrop", "crop_size": (24, 24)}
    resize = {"type": "RandomChoiceResize", "scales": [(64, 64), (96, 96)], "keep_ratio": False}
    steps = [LOAD, {"type": "LoadAnnotations"}, crop, resize, {"type": "PackDetInputs"}]
    seen = collect_batches({"train_dataloader.dataset.pipeline": steps}, batch_size=1)
    assert {batch["inputs"].shape[1] for batch in seen} == {64, 96}
    assert all(batch["data_samples"].counts.min() > 0 for batch in seen)  # an empty crop was drawn again


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_stock_mosaic_joins_four_images(wrapped, collect_batches, small_scenes):
    steps = [{"type": "Mosaic", "img_scale": (96, 72), "center_ratio_range": (1, 1)}, FIT, PACK]
    dataset = {"type": "DroneDataset", "split": "train", "data_root": str(small_scenes), "pipeline": [LOAD, *steps]}
    if wrapped:
        dataset = {"type": "MultiImageMixDataset", "dataset": dataset | {"pipeline": [LOAD]}, "pipeline": steps}
    targets = [
        batch["data_samples"] for batch in collect_batches({"train_dataloader.dataset": dataset | {"_delete_": True}})
    ]
    centers = torch.cat(
        [boxes[:count, :2] for each in targets for boxes, count in zip(each.boxes, each.counts, strict=True)]
    )
    assert len(centers) > 2 * 12 and len((centers > 0.5).unique(dim=0)) == 4 and centers.max() < 1


def test_the_stock_hooks_log_and_save_instead_of_ours(run, tmp_path, capsys):
    result = run(
        tmp_path, options={"default_hooks": STOCK_HOOKS, "visualizer.vis_backends": [{"type": "LocalVisBackend"}]}
    )
    assert len(re.findall(r"Epoch\(train\) .* lr: .* loss: \d", "".join(capsys.readouterr()))) == 9
    rows = [json.loads(line) for line in next(tmp_path.rglob("scalars.json")).read_text().splitlines()]
    scores = [row["AP"] for row in rows if "AP" in row]
    (best,) = tmp_path.glob("best_AP_epoch_*.pth")
    assert {path.name for path in tmp_path.glob("*.pth")} == {best.name, "epoch_3.pth"}
    assert read_checkpoint(best).scores["AP"] == max(scores) and not (tmp_path / "history.jsonl").exists()
    assert torch.load(result["weights"], weights_only=True)["meta"]["epoch"] == 3
    assert run(tmp_path, resume=True, epochs=4)["steps"] == 12


def test_with_ema_hook_the_weights_that_were_validated_are_saved_and_resumed(run, tmp_path):
    seen, raw = {}, {}
    hooks = {
        "after_val_iter": lambda runner: seen.update({runner.iter: copy_weights(runner)}),
        "after_train_epoch": lambda runner: raw.update(copy_weights(runner)),
    }
    options = {"custom_hooks": [{"type": "EMAHook", "momentum": 0.3}]}
    result = run(tmp_path / "whole", hooks, options=options, epochs=2)
    best = read_checkpoint(result["weights"])
    validated = seen[result["best_step"]]
    torch.testing.assert_close({name: best.state_dict[name] for name in validated}, validated, atol=0, rtol=0)
    assert any(not torch.equal(raw[name], seen[6][name]) for name in raw)
    stop = {"before_val_iter": lambda runner: signal.raise_signal(signal.SIGTERM)}
    with pytest.raises(Interrupted):
        run(tmp_path / "broken", stop, options=options, epochs=2)
    with pytest.raises(UserError, match="change to EMAHook"):
        run(tmp_path / "broken", resume=True, epochs=2)  # with other custom_hooks
    run(tmp_path / "broken", resume=True, epochs=2, options=options)
    ends = [read_checkpoint(tmp_path / name / "last.pth") for name in ("whole", "broken")]
    assert "ema" not in ends[0].content["hooks"]
    torch.testing.assert_close(ends[0].state_dict, ends[1].state_dict, atol=0, rtol=0)


def test_early_stopping_hook_stops(run, tmp_path):
    hook = {"type": "EarlyStoppingHook", "monitor": "AP", "patience": 1, "min_delta": 1.0}
    assert run(tmp_path, options={"custom_hooks": [hook]}, epochs=9)["steps"] == 6


@pytest.mark.parametrize(
    ("wrapper", "dtype"),
    [({"type": "OptimWrapper"}, torch.float32), ({"type": "AmpOptimWrapper", "dtype": "bfloat16"}, torch.bfloat16)],
)
def test_an_optimizer_wrapper_sets_the_precision_and_gates_stay_in_range(wrapper, dtype, run, tmp_path, caplog):
    seen = {}

    def watch(runner):
        conv = runner.network.backbone.stem.enter.conv
        conv.register_forward_hook(lambda module, _, y: seen.update({module.training: y.dtype}))
        seen["balance"] = next(x for name, x in runner.network.named_parameters() if name.endswith("balance"))
        seen["balance"].data.fill_(5)
        seen["wrapper"] = type(runner.optim_wrapper)

    run(
        tmp_path,
        {"before_train": watch},
        options={"optim_wrapper": wrapper},
        epochs=1,
        batch_size=10,
        config="fur-detr-demo_scenes",
    )
    assert seen[True] == dtype and seen["balance"].max() <= 1
    assert (seen["wrapper"] is OptimWrapper) == (dtype == torch.float32)
    assert re.search(rf"Training on the CPU .* in {'fp32' if dtype == torch.float32 else 'bf16'}", caplog.text)


@pytest.mark.parametrize("loop", ["TrainLoop", "EpochBasedTrainLoop"])
def test_val_begin_and_the_schedule_hold_under_either_loop(loop, run, tmp_path):
    rates = []
    hooks = {"before_train_iter": lambda runner: rates.append(runner.optim_wrapper.get_lr()["lr"][0])}
    run(tmp_path, hooks, options={"train_cfg": {"type": loop, "val_begin": 2}})
    rows = map(json.loads, (tmp_path / "history.jsonl").read_text().splitlines())
    assert [row["step"] for row in rows if "AP" in row] == [6, 9]
    assert rates[0] == 0.02 and rates[-1] == pytest.approx(0.02 * 0.02)
    assert (tmp_path / "best.pth").exists()


def test_coco_dataset_and_a_list_of_metrics_agree_with_ours(run, trained, coco_scenes, tmp_path):
    options = {
        f"{stage}_dataloader.dataset": {"type": "CocoDataset", **coco_scenes["train" if stage == "train" else "val"]}
        for stage in ("train", "val", "test")
    }
    coco = {"type": "CocoMetric", "ann_file": coco_scenes["val"]["ann_file"], "classwise": True}
    options |= {"val_evaluator": [coco, {"type": "DroneMetric", "classwise": True}]}
    options["model.data_preprocessor"] = {"type": "DetDataPreprocessor", "mean": [0] * 3, "std": [255] * 3}
    options["model.data_preprocessor"]["bgr_to_rgb"] = True
    result = run(tmp_path, options=options, data=None, epochs=1, load_from=trained["weights"])
    assert result["AP50"] > 0.002 and result["coco/bbox_mAP_50"] == pytest.approx(result["AP50"], abs=6e-4)
    assert result["coco/drone_precision"] == pytest.approx(result["drone_AP"], abs=6e-4)


def test_coco_metric_scores_a_drone_dataset_without_an_annotation_file(run, trained, tmp_path):
    metrics = [{"type": "CocoMetric"}, {"type": "VOCMetric", "eval_mode": "area"}, {"type": "DroneMetric"}]
    result = run(tmp_path, options={"val_evaluator": metrics}, epochs=1, load_from=trained["weights"])
    assert result["AP50"] > 0.002 and result["coco/bbox_mAP_50"] == pytest.approx(result["AP50"], abs=6e-4)
    assert result["pascal_voc/mAP"] > 0.8 * result["AP50"]  # it adds a pixel to each side, and so matches more


def test_our_configs_run_under_mmengines_runner(run, tiny_config, small_scenes, tmp_path):
    options = {"queries_from_data": True, "train_dataloader.dataset.mosaic": {"side": 64}}
    ours = run(tmp_path / "ours", options=options, epochs=2)

    def build_stock_runner(**settings):
        overrides = Overrides(data=small_scenes, batch_size=4, img_size=64, epochs=2, options=options | settings)
        cfg = load_config(tiny_config, overrides)
        cfg.work_dir = str(tmp_path / "stock")
        return Runner.from_cfg(cfg)

    runner = build_stock_runner()
    step = runner.model.train_step

    def run_interrupted_step(*args, **keywords):
        if runner.iter == 3:
            signal.raise_signal(signal.SIGINT)
        return step(*args, **keywords)

    runner.model.train_step = run_interrupted_step
    with pytest.raises(Interrupted):
        runner.train()
    with pytest.raises(UserError, match="holds an earlier run"):
        build_stock_runner().train()
    (runner := build_stock_runner(resume=True)).train()
    ends = [read_checkpoint(tmp_path / name / "last.pth") for name in ("ours", "stock")]
    torch.testing.assert_close(ends[0].state_dict, ends[1].state_dict, atol=0, rtol=0)
    assert ends[1].config["model"]["num_queries"] == 50 and ours["steps"] == runner.iter
    assert runner.test()["AP50"] == pytest.approx(ends[0].scores["AP50"], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"train_dataloader.sampler.type": "NoSuchSampler"}, "NoSuchSampler"),
        ({"train_dataloader.dataset.ann_file": "a.json"}, "ann_file"),
        ({"train_dataloader.bach_size": 2}, "bach_size"),
        ({"train_cfg.max_iters": 2}, "max_iters"),
        ({"default_hooks.checkpoint.interval": 2}, "default_hooks.checkpoint.interval"),
        ({"default_hooks.checkpoint": {"type": "CheckpointHook", "save_best": "coco/bbox_mAP"}}, "coco/bbox_mAP"),
        ({"optim_wrapper": {"type": "OptimWrapper", "precision": "bf16"}}, "optim_wrapper.precision"),
        ({"optim_wrapper.dtype": "float16"}, "dtype"),
        ({"schedule.shap": "cosine"}, "shap"),
        ({"max_epochs": 2}, "max_epochs"),
        ({"model.num_queries": "abc"}, "model.num_queries=abc: expected a number"),
        ({"model.num_queries": 0}, "num_queries must be a positive integer"),
        ({"model.num_queries": 2.5}, "num_queries must be a positive integer"),
        ({"optim_wrapper.clip_grad.max_norm": "0,1"}, "max_norm=0,1: expected a number"),
        ({"val_dataloader.dataset.pipeline.1.height": "64px"}, "height=64px: expected a number"),
        ({"schedule.hold": 0.1, "param_scheduler": [{"type": "ConstantLR"}]}, "schedule.hold"),
        ({"ema.decay": 0.5, "custom_hooks": [{"type": "EMAHook"}]}, "ema.decay"),
        ({"train_cfg": {"type": "EpochBasedTrainLoop", "minutes": 1}}, "--minutes"),
    ],
)
def test_a_key_that_cannot_take_effect_is_rejected_by_name(options, name, run, tmp_path):
    with pytest.raises(UserError, match=name):
        run(tmp_path, options=options)
    assert not list(tmp_path.glob("*.pth"))


def test_a_word_repaths_a_number_where_the_setting_takes_one():
    cfg = load_config(
        "fur-detr_dut", Overrides(options={"train_dataloader.num_workers": 2, "custom_hooks": [{"priority": 49}]})
    )
    Overrides(options={"train_dataloader.num_workers": "auto", "custom_hooks.0.priority": "LOW"}).apply(cfg)
    assert (cfg.train_dataloader.num_workers, cfg.custom_hooks[0].priority) == ("auto", "LOW")


def test_resolving_twice_changes_nothing_and_the_runtime_names_every_default_hook():
    cfg = load_config("fur-detr_dut")
    assert {name: hook.type for name, hook in cfg.default_hooks.items()} == DEFAULT_HOOKS
    assert resolve(resolve(cfg)).to_dict() == resolve(cfg).to_dict() != cfg.to_dict()


@pytest.mark.parametrize(
    "base", ["configs/fur_detr/fur-detr_dut.py", "fur-detr_dut", "uav_detr::fur_detr/fur-detr_dut.py"]
)
def test_a_base_can_name_a_shipped_config_from_any_directory(base, tmp_path):
    (tmp_path / "mine.py").write_text(f"_base_ = {base!r}\nmodel = dict(num_queries=7)")
    model = load_config(tmp_path / "mine.py").model
    assert (model.backbone.type, model.num_queries) == ("ParallelBackbone", 7)


def test_fine_tuning_that_does_harm_keeps_the_starting_weights_and_logs_it(
    trained, tiny_config, small_scenes, tmp_path, capsys
):
    harm = "--epochs=1", "--img-size=64", "--cfg-options", "optim_wrapper.optimizer.lr=10.0", "ema.decay=0"
    paths = f"--data={small_scenes}", f"--work-dir={tmp_path / 'tuned'}", f"--load-from={trained['weights']}"
    capsys.readouterr()
    assert main(["train", str(tiny_config), *paths, *harm]) == 0
    text = capsys.readouterr().out
    assert re.search(rf"AP50 +{trained['AP50']:.4f} +{trained['AP50']:.4f}\n", text) and trained["AP"] > 0
    assert re.search(r"false alarms per image +[\d.]+ +[\d.]+\n", text) and "did not improve" in text
    best, last = (read_checkpoint(tmp_path / "tuned" / name) for name in ("best.pth", "last.pth"))
    torch.testing.assert_close(best.state_dict, read_checkpoint(trained["weights"]).state_dict, atol=0, rtol=0)
    assert last.scores["AP"] < trained["AP"]


def test_a_validation_split_without_boxes_trains_to_the_end(tiny_config, small_scenes, tmp_path, capsys):
    data = shutil.copytree(small_scenes, tmp_path / "set")
    for label in (data / "val").rglob("*.xml"):
        label.write_text(re.sub("<object>.*</object>", "", label.read_text(), flags=re.DOTALL))
    options = "--epochs=3", "--img-size=64", "--cfg-options", "train_cfg.patience=1"
    assert main(["train", str(tiny_config), f"--data={data}", f"--work-dir={tmp_path / 'run'}", *options]) == 0
    out, err = capsys.readouterr()
    assert "after 6 steps" in out and "validation split has no objects" in err
    assert read_checkpoint(tmp_path / "run" / "best.pth").scores["step"] == 6


def test_sets_are_joined_and_renamed(tiny_config, small_scenes, tmp_path, capsys):
    other = shutil.copytree(small_scenes, tmp_path / "other")
    for label in other.rglob("*.xml"):
        label.write_text(label.read_text().replace("drone", "quad"))
    data = f"--data={small_scenes}", f"--data={other}", "--rename=drone=UAV", "--rename=quad=UAV"
    options = "--epochs=1", "--img-size=64", f"--work-dir={tmp_path / 'run'}", "--json"
    assert main(["train", str(tiny_config), *data, *options]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["images"], list(result["classes"]), result["steps"]) == (14, ["UAV"], 3)


def test_pretrained_starts_the_backbone_from_a_file(run, tmp_path):
    published = pytest.importorskip("timm").create_model("resnet18d").state_dict()
    torch.save(published, file := tmp_path / "resnet18d.pth")
    options = {"model.backbone": {"_delete_": True, "type": "ResNetVD"}, "model.neck.in_channels": [64, 128, 256, 512]}
    seen = []

    def record_and_stop(runner):
        seen.extend([next(runner.network.backbone.parameters()).clone(), runner.optim_wrapper.get_lr()["lr"]])
        raise InterruptedError

    with pytest.raises(InterruptedError):
        run(
            tmp_path / "run",
            {"before_train": record_and_stop},
            options=options,
            pretrained=file,
            config="fur-detr-demo_scenes",
        )
    assert seen[0].equal(published["conv1.0.weight"]) and min(seen[1]) == pytest.approx(0.1 * max(seen[1]))


def test_an_iteration_based_loop_trains_validates_and_resumes(run, tmp_path):
    loop = {"_delete_": True, "type": "IterBasedTrainLoop", "max_iters": 4, "val_interval": 2}
    run(tmp_path, options={"train_cfg": loop, "train_dataloader.sampler.type": "InfiniteSampler"}, epochs=None)
    assert run(tmp_path, resume=True, epochs=None, options={"train_cfg.max_iters": 6})["steps"] == 6
    rows = map(json.loads, (tmp_path / "history.jsonl").read_text().splitlines())
    assert [row["step"] for row in rows if "AP" in row] == [2, 4, 6]


def test_a_time_budget_ends_with_a_file_under_checkpoint_hook_too(run, tmp_path):
    def run_out_of_time(runner):
        runner.train_loop.budget.limit = 1e-9 if runner.iter == 3 else 1e9

    options = {"default_hooks.checkpoint": {"type": "CheckpointHook", "interval": 50}}
    result = run(tmp_path, {"after_train_iter": run_out_of_time}, options=options, epochs=100, minutes=100)
    assert result["steps"] == torch.load(result["weights"], weights_only=True)["meta"]["iter"] == 4
