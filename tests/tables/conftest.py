import json
import sys

import cv2
import numpy as np
import pytest

import uav_detr.register  # noqa: F401
from uav_detr.cli import main

# Responds as the yolo command does, and "detects" exactly the labels of the images that it validates, unless
# it was trained at a learning rate above 0.1. An epoch takes it 8 seconds, and it stops in step 3 of 5 of the last.
FAKE_YOLO = """
import json, os, shutil, signal, sys, time, yaml, zipfile
from pathlib import Path
home = Path(__file__).parent
if sys.argv[1] == "cfg":
    (Path(os.environ["YOLO_CONFIG_DIR"]) / "settings.json").write_text('{"sync": true, "uuid": "x"}')
    sys.exit(print(f"Printing '\\033[1m{home}/default.yaml\\033[0m'"))
mode, given = sys.argv[2], dict(argument.split("=", 1) for argument in sys.argv[3:])
with (home / "calls").open("a") as file:
    print(json.dumps(given | {"mode": mode}), file=file)
if mode == "predict":
    nc = yaml.safe_load(Path(given["model"]).read_text())["nc"]
    print(f"YOLO summary (fused): 9 layers, {nc * 1_000_000:,} parameters, 0 gradients, 400.0 GFLOPs")
    for milliseconds in (900, 20, 20, 80):
        print(f"image 1/4 a.png: 64x64 (no detections), {milliseconds}.0ms")
elif mode == "train" and "resume" not in given:
    if "yolov8x" in given["model"] or given.get("lr0") == "9.0":
        sys.exit("out of memory")
    weights = Path(given["project"], given["name"], "weights")
    weights.mkdir(parents=True)
    for name in ("last.pt", "best.pt"):
        with zipfile.ZipFile(weights / name, "w") as file:
            file.writestr("lr0", given.get("lr0", "0"))
    shutil.copytree(Path(yaml.safe_load(Path(given["data"]).read_text())["train"]), weights.with_name("seen"))
    epochs = int(given["epochs"])
    times = "".join(f"{epoch},{8 * epoch}\\n" for epoch in range(1, epochs + 1))
    weights.with_name("results.csv").write_text("epoch,time\\n" + times)
    print(f"\\r\\033[K   {epochs}/{epochs}   0G   2.6   2.7   3.1   18   64: 60% --- 3/5 1.5it/s 3.3s<0.7s")
    if (home / "interrupt").exists() and "timing" not in given["project"]:
        (home / "interrupt").unlink()
        print(' ' * 2**21)  # blocks until the parent reads the pipe, with its signal handler installed
        os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(30)
if mode == "train":
    print("1 epochs completed in 0.001 hours.")
elif mode == "val" and float(zipfile.ZipFile(given["model"]).read("lr0")) <= 0.1:
    labels = Path(yaml.safe_load(Path(given["data"]).read_text())["val"]).parents[1] / "labels" / "all"
    for path in shutil.copytree(labels, Path(given["project"], given["name"], "labels")).iterdir():
        path.write_text(path.read_text().replace("\\n", " 0.9\\n"))
"""


@pytest.fixture
def data(tmp_path):
    """VisDrone's layout: each image has a car, and a pedestrian inside an ignored region."""
    for split in ("train", "val"):
        directory = tmp_path / "data" / f"VisDrone2019-DET-{split}"
        for part in ("images", "annotations"):
            (directory / part).mkdir(parents=True)
        for index in range(2):
            cv2.imwrite(str(directory / "images" / f"{split}{index}.png"), np.full((80, 120, 3), 200, np.uint8))
            rows = [f"{60 + index},20,40,30,1,4,0,0", "0,0,30,30,0,0,0,0", "20,20,16,16,1,1,0,0"]
            (directory / "annotations" / f"{split}{index}.txt").write_text("\n".join(rows))
    return tmp_path / "data"


@pytest.fixture
def fake_yolo(tmp_path):
    program = tmp_path / "peer" / "yolo"
    (program.parent / "models").mkdir(parents=True)
    (program.parent / "models" / "yolov8.yaml").write_text("nc: 80")
    program.write_text(f"#!{sys.executable}{FAKE_YOLO}")
    program.chmod(0o755)
    return program


@pytest.fixture
def read_yolo_calls(fake_yolo):
    """Return a function that gives the arguments of each call so far in one of these modes."""

    def read(*modes):
        calls = map(json.loads, fake_yolo.with_name("calls").read_text().splitlines())
        return [call for call in calls if call["mode"] in modes]

    return read


@pytest.fixture
def run_table(tmp_path, capsys, monkeypatch):
    """Return a function that runs `table` on a name or on rows, and gives the status and the JSON or the error."""
    # Drawing takes longer than the rest of most calls. test_renderers.py and the paper tutorial draw the plot.
    monkeypatch.setattr("uav_detr.tables.output.plot_cost", lambda *_: b"")

    def run(rows, *options, **keys):
        name = rows
        if not isinstance(rows, str):
            name = tmp_path / "mine.yaml"
            name.write_text(json.dumps({"rows": rows, **keys}))
        status = main(list(map(str, ["table", name, "--json", "--work-dir", tmp_path / "out", *options])))
        output = capsys.readouterr()
        return status, json.loads(output.out) if output.out else output.err

    return run
