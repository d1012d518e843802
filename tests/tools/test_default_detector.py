import importlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmengine.config import Config

import uav_detr.register  # noqa: F401
from uav_detr.datasets.catalog import read_dataset
from uav_detr.datasets.collate import collate_padded
from uav_detr.structures.record import Record

TOOL_DIRECTORY = Path(__file__).parents[2] / "tools" / "default_detector"
SKY_LEVEL = 200
DRONE_BOX = np.array([600.0, 300, 660, 330])


@pytest.fixture
def import_tool(monkeypatch):
    monkeypatch.syspath_prepend(TOOL_DIRECTORY)
    return importlib.import_module


def make_frame():
    frame = np.full((720, 1280, 3), SKY_LEVEL, np.uint8)
    frame[300:330, 600:660] = 20
    return frame


@pytest.fixture
def record(tmp_path):
    cv2.imwrite(str(tmp_path / "frame.png"), make_frame())
    return Record("frame", tmp_path / "frame.png", 1280, 720, DRONE_BOX[None], np.zeros(1, int), np.zeros(1, bool))


@pytest.fixture
def set_directory(import_tool, record, tmp_path):
    writer = import_tool("make_data").SetWriter(tmp_path / "train")
    for source in ("dut-web", "photographs"):
        writer.link_image(source, record, "frame")
    writer.add_sprites("dut-web", record, make_frame())
    import_tool("set_index").write_index(writer.directory / "real.json", writer.images, writer.sprites)
    return writer.directory


def build_dataset(import_tool, directory):
    weights = {"dut-web": 1.0}
    return import_tool("composite_dataset").CompositeDataset(directory, *[weights] * 4, 256, 10, 10**7)


def test_matte_recovers_the_color_and_mask_of_an_object(import_tool):
    sprite, box, scale = import_tool("matting").extract_sprite(make_frame(), DRONE_BOX)
    left, top, right, bottom = box.astype(int)
    expected = np.zeros_like(sprite)
    expected[top:bottom, left:right] = (20, 20, 20, 255)
    assert (scale, right - left, bottom - top) == (1, 60, 30)
    np.testing.assert_array_equal(sprite, expected)


def test_no_matte_is_made_on_clutter_or_at_the_border(import_tool):
    extract_sprite = import_tool("matting").extract_sprite
    clutter = np.random.default_rng(0).integers(256, size=(720, 1280, 3), dtype=np.uint8)
    assert extract_sprite(clutter, DRONE_BOX) is None
    assert extract_sprite(make_frame()[:, :662], DRONE_BOX) is None


def test_pasted_objects_fill_their_boxes_and_avoid_existing_ones(import_tool, set_directory):
    paster = build_dataset(import_tool, set_directory).paster
    existing_box = np.array([[0.0, 0, 60, 256]])
    pasted_count = 0
    np.random.seed(0)
    for _ in range(20):
        image = np.full((256, 256, 3), (200, 160, 120), np.uint8)
        boxes, _ = paster.paste_sprites(image, existing_box, np.zeros(1, int))
        is_changed = np.abs(image.astype(int) - (200, 160, 120)).max(2) > 8
        for left, top, right, bottom in np.add(boxes[1:], (-1.5, -1.5, 2.5, 2.5)).astype(int):
            assert left >= 60
            size = cv2.boundingRect(is_changed[top:bottom, left:right].astype(np.uint8))[2:]
            np.testing.assert_allclose(size, (right - left - 4, bottom - top - 4), atol=3)
            is_changed[top:bottom, left:right] = False
            pasted_count += 1
        assert not is_changed.any()
    assert pasted_count > 20


def test_boxes_follow_their_objects_through_composition_and_replay(import_tool, set_directory, monkeypatch):
    augmentation = import_tool("augmentation")
    monkeypatch.setattr(augmentation, "PHOTOMETRIC_STEPS", ())
    dataset = build_dataset(import_tool, set_directory)
    monkeypatch.setattr(dataset.paster, "paste_sprites", lambda image, boxes, labels: (boxes, labels))
    preprocessor = augmentation.ReplayPreprocessor(batch_size=24, buffer_size=6)
    np.random.seed(0)
    torch.manual_seed(0)
    for _ in range(2):
        batch = preprocessor(collate_padded([dataset[index] for index in range(4)]), training=True)
    boxes, _, counts = batch["data_samples"]
    assert batch["inputs"].shape == (24, 256, 256, 3)
    assert counts.sum() >= 24
    for image, image_boxes, count in zip(batch["inputs"], 256 * boxes, counts, strict=True):
        for x, y, width, height in image_boxes[:count].tolist():
            interior = image[round(y - 0.4 * height) : round(y + 0.4 * height), round(x - 0.4 * width) :]
            assert interior[:, : round(0.8 * width)].float().mean() < 50


def test_each_photometric_step_changes_the_image_and_moves_no_object(import_tool):
    images = torch.tensor([220.0, 180, 140]).view(1, 3, 1, 1).repeat(2, 1, 64, 64)
    images[:, :, 19:30, 37:48] = 20
    np.random.seed(0)
    torch.manual_seed(0)
    for transform, _ in import_tool("augmentation").PHOTOMETRIC_STEPS:
        transformed = transform(images.clone())
        assert (transformed - images).abs().max() > 2, transform.__name__
        gray = transformed[0].mean(0)
        contrast = (gray - gray.median()).abs()
        center = (contrast > 0.6 * contrast.max()).nonzero().float().mean(0)
        np.testing.assert_allclose(center, (24, 42), atol=1, err_msg=transform.__name__)


def test_synthetic_items_follow_their_seed_and_have_the_sources_of_the_config(import_tool, set_directory):
    (set_directory / "synthetic").mkdir()
    images = []
    for seed in (0, 0, 1):
        image_entry, sprite_entries = import_tool("make_synthetic").write_items(set_directory, seed, 0)
        images.append(cv2.imread(str(set_directory / image_entry.path)))
    assert images[0].std() > 5
    assert (images[0] == images[1]).all()
    assert (images[0] != images[2]).any()
    for entry in sprite_entries:
        alpha = import_tool("pasting").load_sprite(set_directory, entry).pixels[..., 3]
        left, top, right, bottom = np.round(entry.box).astype(int)
        assert alpha[top:bottom, left:right].sum() > 0.85 * alpha.sum()
    dataset_config = Config.fromfile(TOOL_DIRECTORY / "config.py").train_dataloader.dataset
    assert image_entry.source in dataset_config.background_sources
    assert {entry.source for entry in sprite_entries} <= dataset_config.sprite_sources.keys()


def test_held_out_records_are_read_back(import_tool, record, tmp_path):
    import_tool("make_data").write_held_out(tmp_path / "held-out", [record])
    (actual,) = read_dataset(tmp_path / "held-out", splits=["val"]).splits["val"]
    np.testing.assert_allclose(actual.boxes, record.boxes)
