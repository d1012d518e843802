import torch

from uav_detr.models.layers.fusion import WeightedFusion


def test_the_output_equals_equation_4():
    fusion = WeightedFusion(3).eval()  # a training pass would first raise the third strength
    fusion.strengths.data = torch.tensor([3.0, 1.0, -2.0])
    maps = [torch.full((2,), value) for value in (10.0, 20.0, 40.0)]
    torch.testing.assert_close(fusion(maps), torch.full((2,), (3 * 10 + 1 * 20) / 4.0001))


def test_a_suppressed_branch_keeps_its_gradient_and_can_recover():
    fusion = WeightedFusion(2)
    optimizer = torch.optim.Adam(fusion.parameters(), lr=0.3)
    maps = [torch.zeros(1), torch.ones(1, requires_grad=True)]
    weights = []
    for target in (-1, 2):
        for _ in range(60):
            optimizer.zero_grad()
            (fusion(maps) - target).square().backward()
            optimizer.step()
        fusion.constrain()
        weights.append(fusion.compute_weights()[1].item())
    assert 0.08 < weights[0] < 0.1
    assert 0.9 < weights[1] < 0.92
