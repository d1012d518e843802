import shutil

import pytest
import torch

from uav_detr.errors import UserError
from uav_detr.models.loading import load_strict, read_weights

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def saved_reference(tmp_path_factory):
    """Return transformers' RT-DETR-R18 with random weights, and the directory that it was saved to."""
    torch.manual_seed(0)
    resnet = transformers.RTDetrResNetConfig(
        depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], layer_type="basic", out_indices=[2, 3, 4]
    )
    sizes = {"encoder_in_channels": [128, 256, 512], "hidden_expansion": 0.5, "decoder_layers": 3, "num_queries": 30}
    config = transformers.RTDetrConfig(backbone_config=resnet, id2label={0: "a", 1: "b", 2: "c"}, **sizes)
    model = transformers.RTDetrForObjectDetection(config).eval()
    for name, value in model.state_dict().items():
        if value.dim() > 1:
            value.normal_(0, (1.15 if value.dim() == 4 else 1) * value[0].numel() ** -0.5)
        elif value.is_floating_point():
            value.normal_(float(name.endswith(("weight", "running_var"))), 0.1)
    directory = tmp_path_factory.mktemp("transformers")
    model.save_pretrained(directory)
    return model, directory


@pytest.mark.parametrize("size", [(256, 256), (160, 448)])  # at 448 px, the border margin rules out cells
def test_logits_and_boxes_equal_transformers(size, saved_reference, build):
    reference, directory = saved_reference
    ours = build("rtdetr-r18_dut", **{"model.bbox_head.num_classes": 3, "model.num_queries": 30}).eval()
    checkpoint = read_weights(directory)
    load_strict(ours, checkpoint)
    assert checkpoint.classes == ("a", "b", "c")
    torch.manual_seed(0)
    for _ in range(20):  # for an image whose proposals score well apart: near ties could be reordered
        images = torch.randint(256, (1, size[0] // 8, size[1] // 8, 3), dtype=torch.uint8)
        images = images.repeat_interleave(8, 1).repeat_interleave(8, 2)
        with torch.no_grad():
            expected = reference(images.flip(3).permute(0, 3, 1, 2) / 255)
        if expected.enc_outputs_class.amax(2).topk(31).values.diff().abs().min() > 1e-4:
            break
    with torch.no_grad():
        logits, boxes = ours(images)
    torch.testing.assert_close(logits, expected.logits, atol=1e-4, rtol=0)
    torch.testing.assert_close(boxes, expected.pred_boxes, atol=1e-4, rtol=0)


def test_a_hub_name_is_read_from_the_hub_s_cache(saved_reference, tmp_path, monkeypatch):
    repository = tmp_path / "models--someone--rtdetr"
    commit = "0" * 40
    shutil.copytree(saved_reference[1], repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert read_weights("someone/rtdetr").state_dict.keys() == read_weights(saved_reference[1]).state_dict.keys()
    with pytest.raises(UserError, match="someone/other: not a file or directory"):
        read_weights("someone/other")
    with pytest.raises(UserError, match="no such checkpoint file"):
        read_weights("work_dirs/best.pth")


def test_another_kind_of_model_is_rejected(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "detr"}')
    with pytest.raises(UserError, match="holds a 'detr' model"):
        read_weights(tmp_path)
