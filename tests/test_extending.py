"""The examples of docs/extending.md, executed in a copy of the package."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from uav_detr.datasets.catalog import read_dataset

ROOT = Path(__file__).parents[1]
SCRIPT = """
from uav_detr.cli import main
options = "model.neck.depth=1 model.neck.kernels=[[3],[3],[3]] model.decoder.num_layers=1"  # fewer layers to export
command = f"train plain_dut.py --data=data --work-dir=run --epochs=1 --img-size=64 --cfg-options {options}"
assert not main(command.split())
assert not main("export run/best.pth --format=ort".split())
assert not main("test run/best.ort --data=data --format=boxes --json".split())
"""


def test_documented_backbone_reader_and_runtime_work(small_scenes, tmp_path, monkeypatch):
    package = shutil.copytree(ROOT / "projects" / "uav_detr", tmp_path / "projects" / "uav_detr")
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    guide = (ROOT / "docs" / "extending.md").read_text()
    for name, code in re.findall(r"```python\n# (\S+\.py)\n(.*?)```", guide, re.DOTALL):
        ((package if "/" in name else tmp_path) / name).write_text(code)
    for split, records in read_dataset(small_scenes).splits.items():
        directory = tmp_path / "data" / split
        directory.mkdir(parents=True)
        for record in records:
            lines = [" ".join(["drone", *map(str, box)]) for box in record.boxes.tolist()]
            Path(shutil.copy(record.path, directory)).with_suffix(".boxes").write_text("\n".join(lines))
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
    process = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    scores = json.loads(process.stdout.splitlines()[-1])
    assert scores["images"] == 7 and scores["detections"] == 7 * 50
