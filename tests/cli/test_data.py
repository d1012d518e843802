import json
import shutil

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO

from uav_detr.cli import main
from uav_detr.datasets.catalog import read_dataset
from uav_detr.media.images import read_image
from uav_detr.utils.manifest import MANIFEST_FILE

ROWS = "10.25,5,20,20,1,4,0,0\n70,30,30,20,0,1,0,0\n0,40,9,9,0,0,0,0\n1,1,5,5,0,11,0,0\n"


@pytest.fixture
def source(tmp_path, monkeypatch):
    """VisDrone: five sequences of two frames, the last for validation."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    for index in range(10):
        split = tmp_path / "set" / ("train" if index < 8 else "val")
        stem = f"{index // 2:07d}_{index:05d}_d_0000001"
        for kind in ("images", "annotations"):
            (split / kind).mkdir(parents=True, exist_ok=True)
        image = np.random.default_rng(index).integers(0, 256, (60, 100, 3), np.uint8)
        cv2.imwrite(str(split / f"images/{stem}.png"), image)
        (split / f"annotations/{stem}.txt").write_text(ROWS)
    return tmp_path / "set"


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main(["data", *map(str, arguments)]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in arguments else out + err

    return run


def test_check_counts_and_plots_outside_the_dataset(source, run, tmp_path, monkeypatch):
    before = sorted(source.rglob("*"))
    result = run("check", source, "--json")
    assert list(result) == ["train", "val"]
    assert (result["train"]["images"], result["train"]["boxes"], result["val"]["classes"]["car"]) == (8, 16, 2)
    assert result["val"]["sizes"]["16-32"] == 4
    assert read_image(tmp_path / "work_dirs/data-check/set/balance.png").std() > 0
    monkeypatch.chdir(source)
    assert "No errors" in run("check", ".", "--plot-format", "svg")
    assert "<svg" in (tmp_path / "cache/uav-detr/reports/data-check/set/balance.svg").read_text()
    assert sorted(source.rglob("*")) == before


def test_check_lists_every_error_and_leak(source, run):
    images = sorted(source.glob("*/images/*"))
    labels = sorted(source.glob("*/annotations/*"))
    images[0].write_bytes(images[0].read_bytes()[:500])
    images[1].unlink()
    labels[2].unlink()
    labels[3].write_text(ROWS + "5,5,-2,2,1,1,0,0\n")
    shutil.copy(images[4], images[9])
    text = run("check", source, status=1)
    assert f"{images[0]}: the image is truncated" in text and f"{labels[1]}: there is no image" in text
    assert f"{images[2]}: no " in text and f"{labels[3]}:5: " in text and "4 error(s)" in text
    assert f"{images[9]} looks like {images[4]}" in text and "from train into val (1)" in text


@pytest.mark.parametrize("target", ["coco", "yolo", "voc"])
def test_convert_keeps_every_box_and_reports_losses(source, run, tmp_path, target):
    lost = run("convert", source, "--to", target, "--out", "out", "--json")["lost"]
    old = read_dataset(source)
    new = read_dataset(tmp_path / "out")
    assert new.format == target and list(new.splits) == ["train", "val"]
    for before, after in zip(old.get_records(), new.get_records(), strict=True):
        assert after.path.read_bytes() == before.path.read_bytes() and after.scene == before.scene
        np.testing.assert_allclose(after.boxes, before.boxes, atol=1e-6)
        assert [new.classes[label] for label in after.labels] == ["car", "pedestrian"]
        assert (len(after.ignored), after.difficult.any()) == (target == "coco", target != "yolo")
    assert lost['box of class "others", left out'] == 10
    assert lost.get("ignored regions left out") == (None if target == "coco" else 10)
    assert lost.get("difficult boxes written as ordinary ones") == (10 if target == "yolo" else None)


def test_written_coco_opens_in_pycocotools(source, run):
    run("convert", source, "--out", "out", "--link")
    written = COCO("out/annotations/instances_val.json")
    assert [box["bbox"] for box in written.loadAnns(written.getAnnIds(1, 4))] == [[10.25, 5, 20, 20]]
    assert min(written.anns) == 1


def test_images_with_equal_names_do_not_overwrite_each_other(source, run, tmp_path):
    for split in ("train", "val"):
        for kind, suffix in [("images", "png"), ("annotations", "txt")]:
            min((source / split / kind).iterdir()).rename(source / split / kind / f"a.{suffix}")
    run("convert", source, "--to", "voc", "--out", "out")
    assert len({record.path.read_bytes() for record in read_dataset(tmp_path / "out").get_records()}) == 10


def test_split_keeps_sequences_whole_and_records_its_method(source, run, tmp_path):
    run("split", source, "--out", "out", "--ratios", 3, 1, 1)
    splits = read_dataset(tmp_path / "out").splits
    assert [(len(part), len({record.scene for record in part})) for part in splits.values()] == [(6, 3), (2, 1), (2, 1)]
    assert json.loads((tmp_path / "out/split.json").read_text())["by"] == "scene"
    drawn = run("split", source, "--out", "drawn", "--by", "random", "--json")["splits"]
    assert [part["images"] for part in drawn.values()] == [7, 1, 2]


def test_tile_writes_exact_crops(source, run, tmp_path):
    run("tile", source, "--out", "out", "--size", 60, "--overlap", 20)
    right = read_dataset(tmp_path / "out").split("val")[1]
    assert right.boxes.tolist() == [[30, 30, 60, 50]]
    assert np.array_equal(read_image(right.path), read_image(min(source.glob("val/images/*")))[:, 40:])
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [MANIFEST_FILE, "annotations", "images"]


def test_conversion_overwrites_nothing_and_cleans_up_after_failure(source, run, tmp_path):
    assert "inside the dataset directory" in run("convert", source, "--out", source / "new", status=1)
    assert "new or empty directory" in run("convert", source, "--out", tmp_path, status=1)
    image = max(source.glob("val/images/*"))
    image.write_bytes(image.read_bytes()[:500])
    assert "truncated" in run("tile", source, "--out", "out", "--size", 60, status=1)
    assert not any((tmp_path / "out").iterdir())


@pytest.mark.parametrize("target", ["coco", "yolo", "voc"])
def test_unlabeled_images_stay_unlabeled(source, run, tmp_path, target):
    shutil.copytree(source / "val/images", source / "test/images")
    run("convert", source, "--to", target, "--out", "out")
    converted = read_dataset(tmp_path / "out")
    assert converted.unlabeled_splits == ("test",) and len(converted.split("test")) == 2
    summary = run("split", "out", "--out", "again", "--json")
    assert sum(part["images"] for part in summary["splits"].values()) == 10
    assert summary["lost"]["images without labels left out"] == 2


def test_check_replaces_only_recorded_files(source, run, tmp_path, monkeypatch):
    monkeypatch.setattr("uav_detr.api.data_check.plot_dataset_statistics", lambda *call: call[-1].write_text("plot"))
    for _ in range(2):
        run("check", source, "--out", "report")
    (tmp_path / "copy").mkdir()
    shutil.copy(tmp_path / "report/balance.png", tmp_path / "copy")
    assert "was not written by this command" in run("check", source, "--out", "copy", status=1)
    shutil.copytree(tmp_path / "copy", tmp_path / "work_dirs/data-check/set")
    assert "data-check/set-2/balance.png" in run("check", source), "a default directory of 0.1.0 is left alone"
    for name in ("findings.txt", "balance.png"):
        (tmp_path / "report" / name).write_text("my notes")
        assert f"{name} was not written by this command" in run("check", source, "--out", "report", status=1)
        assert (tmp_path / "report" / name).read_text() == "my notes"
        (tmp_path / "report" / name).unlink()
    assert "inside the dataset directory" in run("check", source, "--out", source / "report", status=1)


def test_browse_draws_each_image_before_and_after_augmentation(source, run):
    paths = run("browse", source, "--count", 2, "--json")["pictures"]
    assert [read_image(path).shape for path in paths] == [(640, 1067 + 8 + 640, 3)] * 2
    with_labels = read_image(paths[0])
    assert run("browse", source, "--count", 2, "--no-labels", "--json")["pictures"] == paths
    assert 0 < (read_image(paths[0]) != with_labels).mean() < 0.1


def test_browse_adds_a_mosaic_panel_and_replaces_only_recorded_files(source, run):
    arguments = "browse", source, "--count", 1, "--config", "zy-detr-plus_visdrone", "--out", "seen"
    (path,) = run(*arguments, "--json")["pictures"]
    image = read_image(path)
    gaps = np.flatnonzero((image > 240).all((0, 2)))
    assert gaps.max() == image.shape[1] - 640 - 1 and gaps.min() == 1067 and image[:, -640:].std() > 10
    run(*arguments)
    cv2.imwrite(path, image)
    assert "was not written by this command" in run(*arguments, status=1)


@pytest.mark.parametrize("config", ["yolox/yolox_s_8xb8-300e_coco.py", "ssd/ssd300_coco.py"])
def test_browse_follows_a_stock_pipeline_through_its_wrappers(config, source, run):
    (path,) = run("browse", source, "--count", 1, "--config", f"mmdet::{config}", "--json")["pictures"]
    image = read_image(path)
    assert image.shape == (640, 1067 + 8 + 640, 3) and image[:, -640:].std() > 10
