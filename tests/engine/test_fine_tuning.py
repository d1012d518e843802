import logging
import re
import shutil
from dataclasses import replace

import pytest
import torch

from uav_detr import Detector
from uav_detr.api.evaluate import evaluate
from uav_detr.compat.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from uav_detr.config.resolve import Overrides, load_config
from uav_detr.engine.fine_tuning import load_for_fine_tuning, match_source_labels
from uav_detr.errors import UserError
from uav_detr.models.loading import build_model

FASTER_RCNN = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"


@pytest.mark.parametrize(
    ("classes", "source_classes", "expected"),
    [
        (["bird", "UAV"], ["UAV"], [-1, 0]),
        (["uav", "cloud"], ["UAV"], [0, -1]),
        (["cloud", "drone"], ["UAV"], [-1, 0]),
        (["Mavic", "birds", "Phantom"], ["UAV"], [0, -1, 0]),
        (["bird"], ["UAV"], [0]),
        (["ship", "small vehicle", "pool"], ["small-vehicle", "Ship"], [1, 0, -1]),
        (["drone"], ["bird", "UAV"], [1]),
        (["drone"], ["car", "bus"], [-1]),
    ],
)
def test_classes_match_by_name(classes, source_classes, expected):
    assert match_source_labels(classes, source_classes) == expected


def build_random_model(config):
    model = build_model(config)
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model.eval()


def test_each_class_keeps_its_scores_and_a_new_class_starts_low(caplog):
    torch.manual_seed(0)
    source_config, config = (
        load_config("fur-detr-demo_scenes", Overrides(options={"model.bbox_head.num_classes": count})).model
        for count in (2, 3)
    )
    source = build_random_model(source_config)
    model = build_model(config).eval()
    checkpoint = Checkpoint(source.state_dict(), ("small-vehicle", "UAV"))
    with caplog.at_level(logging.INFO, "uav_detr"):
        new_rows = load_for_fine_tuning(model, config, ["drone", "bird", "small vehicle"], checkpoint)
    assert "reinitialized: none" in caplog.text and "start untrained: bird" in caplog.text
    assert new_rows["bbox_head.class_heads.0.bias"] == [1]
    for name in new_rows:
        assert model.state_dict()[name][[2, 0]].equal(source.state_dict()[name])
    scores = model.detect(torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8))[1]
    torch.testing.assert_close(scores[..., 1], torch.full((1, 20), 0.01))

    fresh = build_model(config)
    initial_bias = fresh.bbox_head.class_heads[0].bias.clone()
    assert load_for_fine_tuning(fresh, config, ["a", "b", "c"], checkpoint) == {}
    assert fresh.bbox_head.class_heads[0].bias.equal(initial_bias)
    with pytest.raises(UserError, match="for another model"):
        load_for_fine_tuning(model, {}, ["drone"], Checkpoint({"fc.weight": torch.zeros(3)}))


def test_a_softmax_head_keeps_its_background_row_and_reinitializes_per_class_boxes():
    config = load_config(FASTER_RCNN).model.roi_head.bbox_head
    config.update(in_channels=4, fc_out_channels=8, num_classes=2)
    source = build_random_model(config)
    model = build_model(config)
    load_for_fine_tuning(model, config, ["bus", "car"], Checkpoint(source.state_dict(), ("car", "bus")))
    assert model.fc_cls.weight.equal(source.fc_cls.weight[[1, 0, 2]])
    assert not model.fc_reg.weight.equal(source.fc_reg.weight)


@pytest.fixture(scope="module")
def deployed(trained, tmp_path_factory):
    """The trained detector, with a threshold that is not the best one for the validation split."""
    checkpoint = read_checkpoint(trained["weights"])
    path = tmp_path_factory.mktemp("deployed") / "deployed.pth"
    write_checkpoint(replace(checkpoint, scores={"threshold": round(1.2 * trained["threshold"], 3)}), path)
    return path


@pytest.mark.parametrize("drone_name", ["UAV", "aerial drone"], ids=["drone last", "drone first"])
def test_a_bird_class_does_not_break_the_alarm(drone_name, deployed, run, small_scenes, tmp_path):
    data = shutil.copytree(small_scenes, tmp_path / "data")
    bird = (
        "<object><name>bird</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>14</xmax><ymax>10</ymax></bndbox></object>"
    )
    for path in data.rglob("*.xml"):
        text = path.read_text().replace(">drone<", f">{drone_name}<")
        path.write_text(re.sub("</annotation>", f"{bird}</annotation>", text))
    options = {"custom_hooks": [{"type": "AnchorHook", "steps": 1}], "schedule.fine_tuning": 0.2}
    result = run(tmp_path / "run", data=data, load_from=deployed, options=options)

    threshold = read_checkpoint(deployed).threshold
    expected = evaluate(deployed, small_scenes, device="cpu", work_dir=tmp_path / "test")
    assert expected["threshold"] == threshold != expected["best_threshold"] and expected["recall"] > 0
    for key in ("threshold", "AP50", "precision", "recall", "false_alarms_per_image"):
        assert result["before"][key] == pytest.approx(expected[key], abs=1e-6)
    assert list(result["classes"]) == [drone_name] and result["AP"] >= result["before"]["AP"]

    last = read_checkpoint(tmp_path / "run" / "last.pth")
    assert last.threshold == pytest.approx(threshold, abs=0.06)
    results = Detector(last.source, device="cpu")(sorted((small_scenes / "val").rglob("*.jpg")))
    assert {last.classes[label] for result in results for label in result.labels.tolist()} == {drone_name}
    # With steps=1, the anchor undoes nearly every update, except those of the new class.
    bias = last.content["hooks"]["ema"]["raw_weights"]["class_head.bias"]
    changes = (bias - last.content["hooks"]["anchor"]["class_head.bias"]).abs()
    assert changes[last.classes.index("bird")] > 3 * changes[last.classes.index(drone_name)]
