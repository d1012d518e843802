"""The papers' blocks against their equations, written out one image at a time. docs/papers.md has our readings."""

import math

import pytest
import torch
import torch.nn.functional as F

from uav_detr.models.backbones.parallel import PF
from uav_detr.models.heads.fine_grained import FineGrainedDetect
from uav_detr.models.layers.deformable_attention import Memory
from uav_detr.models.layers.token_statistics import TSSA, TokenStatisticsAttention
from uav_detr.models.necks.ist_fusion import ISTFusion


@pytest.fixture
def prepare_block(perturb_weights):
    torch.manual_seed(0)
    with torch.no_grad():
        yield lambda block: perturb_weights(block).eval()


def apply_conv_bn(block, x):
    """Apply a `Conv` without its activation to one (C, H, W) map."""
    weight = block.conv.weight
    norm = block.norm
    y = F.conv2d(x, weight, padding=weight.shape[-1] // 2, groups=len(x) // weight.shape[1])
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    return (y - norm.running_mean[:, None, None]) * gain[:, None, None] + norm.bias[:, None, None]


def apply_mlp(layers, x):
    *hidden, last = (layer for layer in layers if isinstance(layer, torch.nn.Linear))
    for layer in hidden:
        x = (x @ layer.weight.T + layer.bias).relu()
    return x @ last.weight.T + last.bias


def upsample(x, factor=2):
    return x.repeat_interleave(factor, 1).repeat_interleave(factor, 2)


def pool_globally(x):
    return x.mean((1, 2))


def compute_tssa(block, tokens, height, width):
    projected = tokens @ block.project.weight.T
    std = (projected.var(0, correction=0) + 1e-6).sqrt()
    std = (std - std.mean()) / (std.var(correction=0) + 1e-5).sqrt()
    logits = (block.weigh.weight @ torch.cat([projected.mean(0), std])).view(1, 1, block.grid, block.grid)
    logits = F.gelu(F.interpolate(logits, (height, width), mode="bilinear")).flatten()
    weights = len(tokens) * logits.exp() / logits.exp().sum()
    return (weights[:, None] * projected) @ block.restore.weight.T


def test_pf_is_fur_detr_s_equations_1_to_3(prepare_block):
    block = prepare_block(PF(4))
    fine, semantic = torch.randn(2, 2, 4, 5, 6)
    block.balance[[0, 5]] = torch.tensor([1.7, -2.0])
    alpha, beta = block.balance.clamp(-1, 1).view(2, 4, 1, 1)
    for a, b, output in zip(fine, semantic, block(fine, semantic), strict=True):
        u = F.silu(apply_conv_bn(block.align_fine, a))
        v = F.silu(apply_conv_bn(block.align_semantic, b))
        gates = apply_conv_bn(block.gate, torch.cat([u, v])).sigmoid()
        expected = F.silu(apply_conv_bn(block.mix, alpha * gates[:4] * u + beta * gates[4:] * v))
        torch.testing.assert_close(output, expected)


@pytest.mark.parametrize(("height", "width"), [(4, 4), (3, 7)])
def test_tssa_weighs_tokens_by_their_statistics(height, width, prepare_block):
    block = prepare_block(TSSA(12, rank=6, grid=4))
    tokens = torch.randn(2, height * width, 12)
    expected = torch.stack([compute_tssa(block, image, height, width) for image in tokens])
    torch.testing.assert_close(block(tokens, height, width), expected)
    assert not torch.allclose(expected, block.restore(block.project(tokens)), atol=1e-2), "the weights must matter"


def test_the_tables_attention_is_that_of_the_token_statistics_transformer(prepare_block):
    block = prepare_block(TokenStatisticsAttention(12, heads=3))
    tokens = torch.randn(2, 7, 12)
    for x, output in zip(tokens, block(tokens), strict=True):
        heads = (x @ block.project.weight.T).chunk(3, 1)
        energies = torch.stack([(w / w.norm(dim=0)).square().sum(1) for w in heads])
        memberships = (block.temperature[:, None] * energies).softmax(0)[..., None]
        parts = [-w * pi / (1 + (pi * w**2).sum(0) / pi.sum()) for w, pi in zip(heads, memberships, strict=True)]
        torch.testing.assert_close(output, x + block.restore(torch.cat(parts, 1)))


def compute_ist_fusion(neck, c2, c3, c4, c5):
    x = apply_conv_bn(neck.project, c5)
    layer = neck.attention
    gated = x * (len(x) * apply_mlp(neck.channel_gate, pool_globally(x)).softmax(0))[:, None, None]
    tokens = gated.flatten(1).T
    hidden = layer.norms[0](tokens + compute_tssa(layer.attention, tokens, *x.shape[1:]))
    f5 = layer.norms[1](hidden + layer.ffn[2](F.gelu(layer.ffn[0](hidden)))).T.reshape(x.shape)

    def fuse(level, c):
        y = apply_conv_bn(level.context, upsample(f5, c.shape[1] // f5.shape[1])) + apply_conv_bn(level.align, c)
        for (unit,) in level.block:
            y = y + (apply_conv_bn(unit.wide, y) + apply_conv_bn(unit.point, y)).relu()
        return y

    f4 = fuse(neck.fusions[-1], c4)
    f3 = fuse(neck.fusions[-2], c3)
    if neck.fine_grained is None:
        return f3, f4, f5
    f2 = fuse(neck.fusions[0], c2)
    coarse = f3 + upsample(f4)
    fine = neck.fine_grained
    gate = apply_mlp(fine.cross_scale_gate, torch.cat([pool_globally(f2), pool_globally(coarse)])).sigmoid()[
        :, None, None
    ]
    detail = c2 * 2 * apply_mlp(fine.channel_gate, pool_globally(c2)).sigmoid()[:, None, None]
    concatenated = torch.cat([detail, f2 + gate * upsample(coarse)])
    return F.silu(apply_conv_bn(fine.separable[1], F.silu(apply_conv_bn(fine.separable[0], concatenated)))), f3, f4, f5


@pytest.mark.parametrize("fine_grained", [False, True])
def test_ist_fusion_and_the_stride_4_map(fine_grained, prepare_block):
    widths = [16, 6, 8, 10]
    neck = prepare_block(ISTFusion(widths, channels=16, context_channels=24, hidden=20, fine_grained=fine_grained))
    maps = [torch.randn(2, width, 16 >> level, 24 >> level) for level, width in enumerate(widths)]
    outputs = neck(maps)
    for image in range(2):
        expected = compute_ist_fusion(neck, *(x[image] for x in maps))
        torch.testing.assert_close(tuple(x[image] for x in outputs), expected, atol=1e-4, rtol=1e-4)


def predict_all_cells(branch, x, sizes):
    """Return the content, logits and boxes of all cells of one level's (C, H, W) map, in RT-DETR's coding."""
    _, height, width = x.shape
    class_features, box_features = (
        F.silu(apply_conv_bn(conv, x)).flatten(1).T for conv in (branch.class_conv, branch.box_conv)
    )
    content = branch.embed(class_features)
    output = apply_mlp(branch.box_head, box_features)
    anchors = torch.tensor([math.log(size / (1 - size)) for size in sizes])
    size = output[:, 4:].softmax(1) @ anchors if len(sizes) > 1 else anchors.expand(len(output))
    centers = torch.tensor([[(i + 0.5) / width, (j + 0.5) / height] for j in range(height) for i in range(width)])
    prior = torch.column_stack([centers.logit(), size, size])
    return content, branch.class_head(content), (prior + output[:, :4]).sigmoid()


def test_fine_grained_detect_proposes_the_best_cells_with_their_level_s_branch(prepare_block):
    sizes = [[0.02, 0.04, 0.08], [0.1], [0.3]]
    shapes = [(8, 12), (4, 6), (2, 3)]
    head = prepare_block(FineGrainedDetect(8, 3, sizes))
    maps = [torch.randn(2, 8, *shape) for shape in shapes]
    proposals = head(Memory(torch.cat([x.flatten(2).mT for x in maps], 1), shapes), 100)
    for image in range(2):
        levels = [
            predict_all_cells(*level) for level in zip(head.branches, (x[image] for x in maps), sizes, strict=True)
        ]
        content, logits, boxes = map(torch.cat, zip(*levels, strict=True))
        best = logits.amax(1).argsort(descending=True)[:100]
        assert len(torch.bucketize(best, torch.tensor([95, 119])).unique()) > 1, "several levels must be chosen"
        expected = content[best], logits[best], boxes[best]
        torch.testing.assert_close(tuple(part[image] for part in proposals), expected, atol=1e-5, rtol=1e-4)


def test_pf_s_balance_is_projected_and_keeps_its_gradient():
    block = PF(4)
    block.balance.data[:2] = torch.tensor([3.0, -3.0])
    block(torch.randn(2, 4, 5, 5), torch.randn(2, 4, 5, 5)).square().sum().backward()
    assert block.balance[:3].tolist() == [1, -1, 0.5]
    assert block.balance.grad[:2].abs().min() > 0
