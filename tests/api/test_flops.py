import json

import pytest

from uav_detr.cli import main

# A stock dataset, whose two images keep their sizes.
STOCK_DATA = """
_base_ = {base!r}
pipeline = [dict(type="LoadImageFromFile"), dict(type="PackDetInputs", meta_keys=())]
dataset = dict(_delete_=True, type="CocoDataset", ann_file="a.json", test_mode=True, pipeline=pipeline)
dataset.update(data_prefix=dict(img=""))
val_dataloader = dict(dataset=dataset)
"""


@pytest.fixture
def count_flops(capsys):
    def count_flops(*args):
        assert main(["flops", *map(str, args), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return count_flops


def test_shape_is_height_and_width_and_is_padded_as_an_image_would_be(count_flops, tiny_config):
    expected = count_flops(tiny_config, "--img-size", "64x96")
    assert count_flops(tiny_config, "--shape", 64, 96) == expected
    assert count_flops(tiny_config, "--shape", 50, 90)["gflops"] == expected["gflops"]
    assert count_flops(tiny_config, "--num-images", 5)["input_size"] == [128, 128]


def test_num_images_averages_over_a_stock_validation_set(count_flops, tmp_path, monkeypatch, tiny_config):
    from PIL import Image

    monkeypatch.chdir(tmp_path)
    sides = [32, 32, 96, 256]
    for side in sides:
        Image.new("RGB", (side, side)).save(f"{side}.png")
    images = [{"id": n, "file_name": f"{side}.png", "width": side, "height": side} for n, side in enumerate(sides)]
    (tmp_path / "a.json").write_text(json.dumps({"images": images, "annotations": [], "categories": []}))
    (tmp_path / "stock.py").write_text(STOCK_DATA.format(base=str(tiny_config)))
    small, large = (count_flops("stock.py", "--shape", side)["gflops"] for side in (32, 96))
    assert count_flops("stock.py", "--num-images", 3)["gflops"] == pytest.approx((2 * small + large) / 3)


def test_a_checkpoint_counts_as_its_config(count_flops, tmp_path, tiny_config):
    from uav_detr.compat.checkpoint import Checkpoint, write_checkpoint
    from uav_detr.config.resolve import load_config
    from uav_detr.models.loading import build_model

    cfg = load_config(tiny_config)
    write_checkpoint(Checkpoint(build_model(cfg.model).state_dict(), ("UAV",), cfg.to_dict()), tmp_path / "best.pth")
    assert count_flops(tmp_path / "best.pth", "--img-size", 64) == count_flops(tiny_config, "--img-size", 64)
