import pytest
from torch import nn

from uav_detr.config.resolve import load_config
from uav_detr.evaluation.complexity import count_complexity, count_paper_complexity
from uav_detr.models.layers.attention import SelfAttention
from uav_detr.models.layers.basic import to_tokens
from uav_detr.models.layers.conv import Conv
from uav_detr.models.loading import build_model

# Millions of parameters and GFLOPs as published: FUR-DETR's table 3 and ZY-DETR's table 2.
PUBLISHED = {
    "rtdetr-r18_detfly": (19.9, 56.9),
    "fur-detr-a_detfly": (14.0, 34.0),
    "fur-detr-b_detfly": (17.9, 48.6),
    "fur-detr-c_detfly": (18.8, 54.8),
    "fur-detr-ab_detfly": (12.0, 25.4),
    "fur-detr-ac_detfly": (12.9, 31.8),
    "fur-detr-bc_detfly": (17.2, 47.2),
    "fur-detr_detfly": (11.3, 23.9),
    "rtdetr-r18_visdrone": (19.88, 57.0),
    "zy-detr-gradnet_visdrone": (13.55, 50.0),
    "zy-detr-ist_visdrone": (19.75, 57.1),
    "zy-detr-gradnet-ist_visdrone": (13.40, 50.1),
    "zy-detr_visdrone": (15.46, 116.0),
    "zy-detr-tables_visdrone": (15.46, 116.0),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_ablation_rows_match_published_counts(name):
    model = build_model(load_config(name).model)
    params, gflops = count_paper_complexity(model, 640, 640)
    assert params / 1e6 == pytest.approx(PUBLISHED[name][0], rel=0.01)
    assert gflops == pytest.approx(PUBLISHED[name][1], rel=0.02)
    counts = count_complexity(model, 128, 128)
    assert counts.gflops > counts.gflops_paper and counts.params_training > counts.params == params


def test_counts_match_a_manual_count():
    class Toy(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.attention = Conv(3, 8, 3, 4), SelfAttention(8, 2)

        def data_preprocessor(self, batch):
            return batch | {"inputs": batch["inputs"][0][None].float()}

        def forward(self, images, *_, **__):
            tokens = to_tokens(self.conv(images))
            return self.attention(tokens, tokens)

    counts = count_complexity(Toy(), 32, 32)
    cells = 64
    convolution = 2 * cells * 8 * 27
    projections = 4 * 2 * cells * 8 * 8
    products = 2 * 2 * cells * cells * 8
    assert counts.gflops_paper * 1e9 == pytest.approx(convolution)
    assert counts.gflops * 1e9 == pytest.approx(convolution + projections + products)
    assert counts.params == 8 * 27 + 8 + 4 * (64 + 8)


def test_the_small_fur_detr_is_under_3_m_and_6_gflops_even_at_640x640_with_300_queries():
    counts = count_complexity(build_model(load_config("fur-detr-s_dut").model), 640, 640)
    assert counts.params_training < 3e6 and counts.gflops_paper < 6
