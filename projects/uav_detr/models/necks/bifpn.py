"""BiFPN (Tan et al., "EfficientDet", 2020) with RT-DETR's nodes."""

from collections.abc import Sequence

from mmdet.registry import MODELS
from torch import Tensor, nn

from ..initialization import InitCfg, Initializable
from ..layers.basic import upsample
from ..layers.conv import Conv
from ..layers.csp import RepNode
from ..layers.downsampling import StridedConv
from ..layers.fusion import WeightedFusion
from ..options import check_map_count
from .compared import build_top_attention


@MODELS.register_module()
class BiFPN(Initializable):
    """A top-down and a bottom-up pass, with weighted sums and a skip from each input to its output.

    Takes four backbone maps and returns three maps of `channels`, at strides 8, 16 and 32.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int = 256,
        depth: int = 3,
        init_cfg: InitCfg = None,
    ) -> None:
        super().__init__(init_cfg)
        check_map_count(in_channels, 4, 4)
        c2, c3, c4, c5 = in_channels
        top = nn.Sequential(build_top_attention(c5, channels), Conv(channels, channels))
        self.laterals = nn.ModuleList([Conv(c2, channels, 3, 2), Conv(c3, channels), Conv(c4, channels), top])
        self.down3 = StridedConv(channels)
        self.down4 = StridedConv(channels)
        self.nodes = nn.ModuleDict(
            {
                name: nn.Sequential(WeightedFusion(input_count), RepNode(channels, channels, depth))
                for name, input_count in {"t4": 2, "t3": 2, "o3": 3, "o4": 3, "o5": 2}.items()
            }
        )

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        l2, l3, l4, l5 = (lateral(x) for lateral, x in zip(self.laterals, maps, strict=True))
        t4 = self.nodes["t4"]([upsample(l5), l4])
        t3 = self.nodes["t3"]([upsample(t4), l3])
        o3 = self.nodes["o3"]([l2, l3, t3])
        o4 = self.nodes["o4"]([self.down3(o3), l4, t4])
        return o3, o4, self.nodes["o5"]([self.down4(o4), l5])
