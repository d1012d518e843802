import torch
from torch import nn

from uav_detr.models.layers.conv_bn_fusion import fuse_traced_conv_bn


class BranchingNetwork(nn.Module):
    """Only `alone` may be folded."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleDict({name: nn.Conv2d(2, 2, 1) for name in ("alone", "skipped", "shared")})
        self.norms = nn.ModuleList(nn.BatchNorm2d(2) for _ in range(4))
        for norm in self.norms:
            norm.running_mean.uniform_()

    def forward(self, x):
        x = self.convs["skipped"](self.norms[0](self.convs["alone"](x)))
        x = x + self.norms[1](x)
        return self.norms[3](self.convs["shared"](self.norms[2](self.convs["shared"](x))))


def test_only_single_consumer_pairs_are_fused():
    model = BranchingNetwork().eval()
    x = torch.rand(1, 2, 3, 3)
    expected = model(x)
    fuse_traced_conv_bn(model, lambda: model(x))
    assert [type(norm) for norm in model.norms] == [nn.Identity, *[nn.BatchNorm2d] * 3]
    torch.testing.assert_close(model(x), expected)
