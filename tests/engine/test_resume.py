import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

from uav_detr.api.train import train
from uav_detr.compat.checkpoint import read_checkpoint, write_checkpoint
from uav_detr.config.resolve import load_config
from uav_detr.datasets.catalog import read_dataset
from uav_detr.engine import work_dir
from uav_detr.engine.hooks import checkpoint as checkpoint_hook
from uav_detr.engine.interrupts import Interrupted
from uav_detr.errors import UserError

# Trains as the `run` fixture does, and gets SIGKILL in its sixth step.
KILLED_SCRIPT = """
import os, runpy, sys, torch, uav_detr.register
from uav_detr.cli import main
from uav_detr.engine.loop import TrainLoop
torch.set_num_threads(int(sys.argv[1]))
runpy.run_path(sys.argv[2])
step = TrainLoop.run_iter
TrainLoop.run_iter = lambda loop, *args: os.kill(os.getpid(), 9) if loop.iter == 5 else step(loop, *args)
main(["train", "--epochs=3", "--batch-size=4", "--img-size=64", "--device=cpu", *sys.argv[3:]])
"""


@pytest.fixture(scope="module")
def uninterrupted(run, tmp_path_factory):
    return Path(run(tmp_path_factory.mktemp("uninterrupted"))["work_dir"])


def read_last(directory):
    return torch.load(directory / "last.pth", weights_only=True)


def read_validations(directory):
    rows = map(json.loads, (directory / "history.jsonl").read_text().splitlines())
    return [(row["step"], row["AP"]) for row in rows if "AP" in row]


def assert_same_run(a, b):
    def read_state(directory):
        content, best = read_last(directory), read_checkpoint(directory / "best.pth")
        hooks = [content["hooks"].get(name, {}) for name in ("ema", "patience", "mosaic", "skipped_steps")]
        rates = [group["lr"] for group in content["optimizer"]["param_groups"]]
        return content["state_dict"], best.state_dict, content["optimizer"]["state"], rates, hooks

    torch.testing.assert_close(read_state(a), read_state(b), atol=0, rtol=0)
    assert read_validations(a) == read_validations(b)


def send_signal(signal_number, step):
    return lambda runner: os.kill(os.getpid(), signal_number) if runner.iter == step else None


def interrupt_run(run, directory, step, **keywords):
    with pytest.raises(Interrupted):
        run(directory, {"after_train_iter": send_signal(signal.SIGTERM, step)} | keywords.pop("hooks", {}), **keywords)


@pytest.mark.parametrize(
    ("hook", "signal_number", "step", "saved"),
    [
        ("after_train_iter", signal.SIGTERM, 0, 1),  # before any validation
        ("after_train_iter", signal.SIGINT, 3, 4),  # within an epoch
        ("before_val_iter", signal.SIGTERM, 6, 6),  # within a validation
    ],
)
def test_a_signal_saves_and_the_resumed_run_equals_an_unbroken_one(
    hook, signal_number, step, saved, run, uninterrupted, tmp_path
):
    handler = signal.getsignal(signal_number)
    with pytest.raises(Interrupted):
        run(tmp_path, {hook: send_signal(signal_number, step)})
    assert signal.getsignal(signal_number) == handler
    assert read_last(tmp_path)["meta"]["iter"] == saved
    assert read_checkpoint(tmp_path / "best.pth").classes == ("drone",)
    run(tmp_path, resume=True)
    assert_same_run(tmp_path, uninterrupted)


def test_a_killed_run_resumes_bit_for_bit_with_no_config_and_no_option(
    tiny_config, small_scenes, uninterrupted, tmp_path
):
    arguments = [
        str(torch.get_num_threads()),
        tiny_config.with_name("tiny_detector.py"),
        tiny_config,
        f"--data={small_scenes}",
        f"--work-dir={tmp_path}",
    ]
    assert subprocess.run([sys.executable, "-c", KILLED_SCRIPT, *arguments]).returncode == -9
    assert read_last(tmp_path)["meta"]["iter"] == 3
    train(work_dir=tmp_path, resume=True, device="cpu")
    assert_same_run(tmp_path, uninterrupted)


def test_a_kill_between_the_first_two_files_loses_nothing(run, uninterrupted, tmp_path, monkeypatch):
    write = checkpoint_hook.write_content
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(checkpoint_hook, "write_content", lambda *args: (write(*args), sys.exit()))
        run(tmp_path)
    assert [path.name for path in tmp_path.glob("*.pth")] == ["last.pth"]
    run(tmp_path, resume=True)
    assert_same_run(tmp_path, uninterrupted)


def test_cfg_options_need_not_be_repeated_and_cannot_be_changed(run, tmp_path):
    options = {"schedule.shape": "cosine", "ema.decay": 0.5, "optim_wrapper.optimizer.lr": 1e-3}
    run(tmp_path / "whole", options=options, epochs=2)
    interrupt_run(run, tmp_path / "broken", 1, options=options, epochs=2)
    with pytest.raises(UserError, match=r"change to schedule\.shape and ema\.decay"):
        run(tmp_path / "broken", resume=True, options={"schedule.shape": "linear", "ema.decay": 0.9})
    run(tmp_path / "broken", resume=True, epochs=None)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_moved_data_resumes_and_changed_data_does_not(run, small_scenes, uninterrupted, tmp_path):
    interrupt_run(run, directory := tmp_path / "run", 3)
    for split, cause in (("train", "training images or their labels"), ("val", "validation images or their labels")):
        shutil.copytree(small_scenes, changed := tmp_path / f"other-{split}")
        label = next(path for path in sorted((changed / split).rglob("*.xml")) if "<xmax>" in path.read_text())
        label.write_text(label.read_text().replace("<xmax>", "<xmax>1", 1))
        with pytest.raises(UserError, match=cause):
            run(directory, resume=True, data=changed)
    run(directory, resume=True, data=shutil.copytree(small_scenes, tmp_path / "moved"))
    assert_same_run(directory, uninterrupted)


def test_a_stored_config_names_only_what_is_registered(run, uninterrupted, tmp_path):
    content = read_last(uninterrupted)
    content["resolved_config"]["custom_imports"] = {"imports": ["no_such_module"]}
    content["resolved_config"]["default_hooks"]["extra"] = {"type": "os.getcwd"}
    torch.save(content, tmp_path / "last.pth")
    with pytest.raises(UserError, match=r"'os\.getcwd', which is not registered"):
        run(tmp_path, resume=True)


def test_the_held_out_part_travels_with_the_checkpoint(run, small_scenes, tmp_path):
    from uav_detr.api.evaluate.runner import build_test_config, build_test_runner

    data, validated = shutil.copytree(small_scenes / "train", tmp_path / "unsplit"), []
    keep = {"before_train": lambda runner: validated.extend(r.path for r in runner.val_dataloader.dataset.records)}
    weights = run(tmp_path / "run", keep, data=data, epochs=1)["weights"]
    for path in (small_scenes / "val").rglob("0*.*"):  # more images would give another draw
        (data / path.parent.name / f"more{path.name}").write_bytes(
            path.read_bytes().replace(b"<filename>", b"<filename>more")
        )
    for cfg in (
        build_test_config(weights),
        load_config(tmp_path / "run" / "config.py"),
    ):  # as stock scripts have it
        runner = build_test_runner(cfg, weights, tmp_path / "test")
        assert validated and [record.path for record in runner.test_dataloader.dataset.records] == validated
    assert [record.path for record in read_dataset(data).split("val")] != validated


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_change_nothing(start_method, run, uninterrupted, tmp_path, monkeypatch):
    """Spawned ones, as on Windows, also where /dev/shm is too small for a batch."""
    monkeypatch.setattr("uav_detr.engine.dataloaders.has_shared_memory", lambda _: start_method == "fork")
    workers = {"train_dataloader.num_workers": 1 + (start_method == "fork")}
    try:
        run(tmp_path, options=workers | {"env_cfg.mp_cfg.mp_start_method": start_method})
    finally:
        torch.multiprocessing.set_start_method("fork", force=True)
    assert_same_run(tmp_path, uninterrupted)


def test_another_seed_is_another_run(run, uninterrupted, tmp_path):
    run(tmp_path, seed=1)
    with pytest.raises(AssertionError):
        assert_same_run(tmp_path, uninterrupted)


def test_patience_counts_across_a_resume(run, tmp_path):
    # No learning rate and no change in the statistics: AP never rises after the first epoch.
    options = {"train_cfg.patience": 3, "optim_wrapper.optimizer.lr": 0.0}
    frozen = {"before_train_iter": lambda runner: runner.network.eval()}
    interrupt_run(run, tmp_path, 7, hooks=frozen, epochs=20, options=options)
    assert run(tmp_path, frozen, resume=True, epochs=None)["steps"] == 4 * 3


def test_a_stock_scheduler_resumes_too(run, tmp_path):
    interrupt_run(
        run, tmp_path, 3, options={"param_scheduler": [{"type": "ExponentialLR", "gamma": 0.9, "by_epoch": False}]}
    )
    run(tmp_path, resume=True)
    assert read_last(tmp_path)["optimizer"]["param_groups"][0]["lr"] == pytest.approx(
        0.02 * 0.9**8
    )  # of the ninth step


def test_a_run_resumes_in_another_directory_with_its_best_weights(run, uninterrupted, tmp_path):
    interrupt_run(run, tmp_path / "first", 6)
    run(tmp_path / "second", resume=tmp_path / "first" / "last.pth")
    best, expected = (read_checkpoint(path / "best.pth") for path in (tmp_path / "second", uninterrupted))
    torch.testing.assert_close(best.state_dict, expected.state_dict, atol=0, rtol=0)
    assert best.config["val_dataloader"] == expected.config["val_dataloader"]


def test_an_earlier_run_is_never_overwritten(run, uninterrupted):
    before = {path: path.read_bytes() for path in uninterrupted.iterdir() if path.is_file()}
    with pytest.raises(UserError, match="holds an earlier run"):
        run(uninterrupted)
    with pytest.raises(UserError, match="change to the batch size"):
        run(uninterrupted, resume=True, batch_size=2)
    with pytest.raises(UserError, match="weights only"):
        run(uninterrupted, resume=uninterrupted / "best.pth")
    assert all(path.read_bytes() == content for path, content in before.items() if path.suffix != ".log")


def test_a_run_that_waited_for_the_directory_does_not_replace_the_one_that_held_it(
    run, uninterrupted, tmp_path, monkeypatch
):
    waiting, acquire = threading.Event(), work_dir.filelock.FileLock.acquire

    def hold_lock():
        with work_dir.lock_directory(tmp_path):
            monkeypatch.setattr(
                work_dir.filelock.FileLock, "acquire", lambda *a, **k: (waiting.set(), acquire(*a, **k))
            )
            holding.set()
            waiting.wait(120)
            shutil.copy(uninterrupted / "last.pth", tmp_path)

    holding = threading.Event()
    (first := threading.Thread(target=hold_lock)).start()
    holding.wait()
    with pytest.raises(UserError, match="holds an earlier run"):
        run(tmp_path)
    first.join()


@pytest.mark.parametrize("name", ["config.py", "history.jsonl", "data.json"])
def test_a_file_of_the_user_in_the_work_directory_stays(name, run, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="not written by this command"):
        run(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_without_a_work_directory_each_run_gets_a_new_one_and_resume_finds_the_latest(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="nothing to resume"):
        run(None, resume=True)
    first, second = (run(None, epochs=1)["work_dir"] for _ in range(2))
    longer = run(None, resume=True, epochs=2)
    assert first != second == longer["work_dir"] and longer["steps"] == 6


def test_a_detr_with_the_plus_recipe_goes_from_mosaics_to_frames_and_resumes_bit_for_bit(run, tmp_path):
    options, sides = {"train_dataloader.dataset.mosaic": {"until": 0.6, "side": 96, "native": True, "rare": 0.5}}, []
    options |= {"optim_wrapper.optimizer.type": "MuonAdamW", "queries_from_data": True}

    def watch(runner):
        runner.network.register_forward_pre_hook(
            lambda model, _, batch: sides.append(batch["inputs"].shape[1]) if model.training else None, with_kwargs=True
        )

    run = partial(run, config="fur-detr-demo_scenes", epochs=2)
    run(tmp_path / "whole", {"before_train": watch}, options=options)
    assert sides == [96] * 4 + [64] * 2
    assert read_checkpoint(tmp_path / "whole" / "best.pth").config["model"]["num_queries"] == 50
    interrupt_run(run, tmp_path / "broken", 1, options=options)
    run(tmp_path / "broken", resume=True, options={"train_dataloader.num_workers": 1})
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_fine_tuning_lowers_the_learning_rate_once_also_across_a_resume(run, uninterrupted, tmp_path):
    for name, start, rate in (("tuned", uninterrupted / "best.pth", 0.01), ("new", None, 0.02)):
        interrupt_run(run, tmp_path / name, 1, epochs=1, load_from=start, options={"schedule.fine_tuning": 0.5})
        result = run(tmp_path / name, resume=True, epochs=1)
        assert read_last(tmp_path / name)["optimizer"]["param_groups"][0]["initial_lr"] == pytest.approx(rate)
        assert ("before" in result) == (start is not None)


def test_an_anchored_run_stays_near_its_start_also_across_a_resume(run, uninterrupted, tmp_path):
    start = read_checkpoint(uninterrupted / "best.pth").state_dict

    def measure_distance(directory, kind):
        weights = read_last(directory)["hooks"]["ema"]["raw_weights"]
        return sum((x - start[name]).square().sum() for name, x in weights.items() if name.endswith(kind)) ** 0.5

    free = {"load_from": uninterrupted / "best.pth"}
    anchored = free | {"options": {"custom_hooks": [{"type": "AnchorHook", "steps": 2}]}}
    run(tmp_path / "free", **free)
    run(tmp_path / "anchored", **anchored)
    assert 0 < measure_distance(tmp_path / "anchored", "weight") < 0.6 * measure_distance(tmp_path / "free", "weight")
    assert (
        measure_distance(tmp_path / "anchored", "running_mean")
        == 0
        < measure_distance(tmp_path / "free", "running_mean")
    )

    interrupt_run(run, tmp_path / "resumed", 4, **anchored)
    run(tmp_path / "resumed", resume=True, options=anchored["options"])
    assert_same_run(tmp_path / "anchored", tmp_path / "resumed")


def test_the_anchor_leaves_a_run_from_scratch_alone(run, uninterrupted, tmp_path):
    run(tmp_path, options={"custom_hooks": [{"type": "AnchorHook", "steps": 2}]})
    assert_same_run(uninterrupted, tmp_path)


def test_fine_tuning_keeps_the_threshold_without_evidence_against_it_also_across_a_resume(run, uninterrupted, tmp_path):
    start = read_checkpoint(uninterrupted / "best.pth")  # which detects almost nothing, at any threshold
    write_checkpoint(replace(start, scores={"threshold": 0.777}), tmp_path / "start.pth")
    interrupt_run(run, tmp_path / "run", 1, epochs=1, load_from=tmp_path / "start.pth")
    run(tmp_path / "run", resume=True, epochs=1)
    assert read_checkpoint(tmp_path / "run" / "last.pth").threshold == 0.777
