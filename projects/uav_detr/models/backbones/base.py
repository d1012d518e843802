"""The settings that every backbone shares with MMDetection's ResNet."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...errors import UserError
from ..initialization import InitCfg, Initializable

STRIDES = (4, 8, 16, 32)


class Backbone(Initializable):
    """A subclass defines `features` and `stage_modules`, and ends its constructor with `freeze()`.

    Args:
        out_indices: Which of the maps at strides 4, 8, 16 and 32 to return.
        frozen_stages: -1 for none, 0 for the stem, and 1 to 4 for the layers behind that many output maps. Their
            weights and batch norm statistics are frozen.
        norm_eval: Freeze the statistics of all batch norms.
    """

    def __init__(
        self,
        out_indices: Sequence[int] = (0, 1, 2, 3),
        frozen_stages: int = -1,
        norm_eval: bool = False,
        init_cfg: InitCfg = None,
    ) -> None:
        super().__init__(init_cfg)
        if not -1 <= frozen_stages <= len(STRIDES):
            raise UserError(f"model.backbone.frozen_stages must be in [-1, {len(STRIDES)}], got {frozen_stages}")
        if not set(out_indices) <= set(range(len(STRIDES))):
            raise UserError(f"model.backbone.out_indices must be in [0, {len(STRIDES) - 1}], got {out_indices}")
        self.out_indices = tuple(out_indices)
        self.frozen_stages = frozen_stages
        self.norm_eval = norm_eval

    def features(self, images: Tensor) -> Sequence[Tensor]:
        """Return the four feature maps of (B, 3, H, W) images."""
        raise NotImplementedError

    def stage_modules(self, stage: int) -> Sequence[nn.Module]:
        """Return the modules of the stem (0), or those that stage 1 to 4 adds to the earlier ones."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        maps = self.features(images)
        return tuple(maps[index] for index in self.out_indices)

    def freeze(self) -> None:
        """Apply `frozen_stages` and `norm_eval`."""
        for stage in range(self.frozen_stages + 1):
            for module in self.stage_modules(stage):
                module.requires_grad_(False)
        self.train(self.training)

    def train(self, mode: bool = True) -> "Backbone":
        super().train(mode)
        if mode and (self.norm_eval or self.frozen_stages >= 0):
            for norm in self.modules():
                if isinstance(norm, _BatchNorm) and (self.norm_eval or (norm.affine and not norm.weight.requires_grad)):
                    norm.eval()
        return self


class StagedBackbone(Backbone):
    """A `stem`, then four `stages` that each output one map."""

    stem: nn.Module
    stages: nn.ModuleList

    def stage_modules(self, stage: int) -> Sequence[nn.Module]:
        return [self.stages[stage - 1] if stage else self.stem]

    def features(self, images: Tensor) -> Sequence[Tensor]:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]
