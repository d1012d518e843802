"""Both tutorials, executed as printed, on generated data and at a small size."""

import csv
import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

from uav_detr.cli import main
from uav_detr.datasets.synthetic.scenes import make_scene
from uav_detr.datasets.synthetic.video import ApproachVideo
from uav_detr.media.video_writer import VideoWriter
from uav_detr.tables import training

DOCS = Path(__file__).parents[2] / "docs"
CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"# (\S+\.(?:py|yaml))\n")


def run_in_process(command, *_):
    assert main(list(map(str, command[len(training.PROGRAM) :]))) == 0


@pytest.fixture
def run_tutorial(tmp_path, monkeypatch):
    """Return a function that executes a page's code blocks in an empty directory.

    A block that starts with a file name is saved instead. `extra_options` maps a command prefix to options to append.
    `uav-detr` commands run in this process, which imports PyTorch only once. So do those that `table` starts;
    test_builder.py runs them as subprocesses.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PWD", str(tmp_path))
    monkeypatch.setattr(training, "run_logged", run_in_process)

    def run_command(line, extra_options):
        program, *arguments = shlex.split(line, comments=True)
        if program == "uav-detr":
            options = [value for prefix, value in extra_options.items() if line.startswith(f"uav-detr {prefix} ")]
            assert main([*arguments, *shlex.split(" ".join(options))]) == 0, line
        elif line.startswith("export PYTHONPATH="):
            search_path = os.path.expandvars(arguments[0].removeprefix("PYTHONPATH="))
            monkeypatch.syspath_prepend(search_path.split(":")[0])
        else:
            subprocess.run(line, shell=True, check=True)

    def run_page(page, extra_options):
        for language, code in CODE_BLOCK.findall((DOCS / page).read_text(encoding="utf-8")):
            if name := FILE_NAME.match(code):
                Path(name[1]).write_text(code)
            elif language == "python":
                exec(code, {})
            elif language != "text":
                assert language == "bash", f"{page}: a {language} block is neither saved nor run"
                for line in code.replace("\\\n", "").splitlines():
                    run_command(line, extra_options)

    return run_page


def write_clip(path, seed):
    """Write three seconds of video in which one drone approaches."""
    video = ApproachVideo(360, 640, 90, (20, 28), drones=1, seed=seed)
    writer = VideoWriter(path, 6)
    for index in range(0, 90, 5):
        writer.write(video.render_frame(index)[0], index / 30)
    writer.close()


def write_visdrone(directory, seed):
    """Write four scenes, whose drones are labeled as cars."""
    (directory / "images").mkdir(parents=True)
    (directory / "annotations").mkdir()
    for index in range(4):
        image, boxes = make_scene(np.random.default_rng([seed, index]), 72, 96, (6, 30))
        cv2.imwrite(str(directory / "images" / f"{seed}{index}.jpg"), image)
        rows = [f"{x},{y},{right - x},{bottom - y},1,4,0,0" for x, y, right, bottom in boxes.astype(int)]
        (directory / "annotations" / f"{seed}{index}.txt").write_text("\n".join([*rows, "0,0,12,12,0,0,0,0"]))


def read_alerts(directory):
    events = map(json.loads, Path(directory, "events.jsonl").read_text().splitlines())
    return [event for event in events if event["event"] == "start"]


def test_site_tutorial_raises_alerts(run_tutorial, capsys):
    for camera, seed in (("roof", 6), ("gate", 11)):
        write_clip(Path(f"recordings/{camera}.mp4"), seed)
    # The shipped detector gives low scores to synthetic drones.
    extra_options = {"data label": "--count 10", "train": "--epochs 1 --batch-size 4", "watch": "--threshold 0.3"}

    run_tutorial("tutorial-site.md", extra_options)

    assert Path("first-look/drawn/roof.mp4").is_file() and Path("runs/site/report.html").is_file()
    assert {alert["camera"] for alert in read_alerts("alerts")} == {"roof", "gate"}
    assert all(Path("alerts", alert["snapshot"]).is_file() for alert in read_alerts("alerts"))
    assert capsys.readouterr().out.count("UAV on camera") == len(read_alerts("more-alerts"))


def test_paper_tutorial_writes_ablation_table(run_tutorial, skip_html_report):
    for seed, split in enumerate(("train", "val", "test-dev")):
        write_visdrone(Path(f"VisDrone/VisDrone2019-DET-{split}"), seed)
    small_input = "--img-size 64"
    config_options = "model.backbone.pretrained=False train_dataloader.dataset.mosaic.side=64"
    short_run = f"{small_input} --epochs 1 --cfg-options {config_options}"
    extra_options = {
        "data browse": "--count 1",
        "flops": small_input,
        "train": short_run,
        "test": small_input,
        "table": f"{short_run} --no-fps",
    }

    run_tutorial("tutorial-paper.md", extra_options)

    tables = Path("work_dirs/tables")
    with (tables / "ablation.csv").open(encoding="utf-8") as file:
        baseline, neck, neck_and_loss = csv.DictReader(file)
    for row in (baseline, neck, neck_and_loss):
        assert all(0 <= float(row[key]) <= 1 for key in ("AP", "APvt", "APt"))
    assert float(baseline["params"]) > float(neck["params"]) == float(neck_and_loss["params"])
    assert "Padded GIoU" in (tables / "ablation.tex").read_text(encoding="utf-8")
    run_configs = [path.read_text(encoding="utf-8") for path in tables.glob("runs/*/seed-0/config.py")]
    assert sorted("PaddedGIoULoss" in config for config in run_configs) == [False, False, True]
