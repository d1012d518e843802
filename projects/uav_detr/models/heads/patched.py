"""Subclasses of the heads of mmdet 3.3.0 whose bugs would crash a baseline or change its training.

They have the stock heads' weights, and `build_model` substitutes them.
"""

from typing import Any

from mmdet.models import GridHead, GridRoIHead, SSDHead
from mmdet.registry import MODELS
from torch import Tensor


@MODELS.register_module()
class MendedSSDHead(SSDHead):
    """The stock head lacks this attribute, which its `predict` reads."""

    loss_cls = None


@MODELS.register_module()
class MendedGridHead(GridHead):
    """Prediction sets the stock head's `test_mode` permanently, and its unfused branch then stops training."""

    @property
    def test_mode(self) -> bool:
        return not self.training

    @test_mode.setter
    def test_mode(self, _value: bool) -> None:
        """Ignore the assignment: the mode follows `train` and `eval`."""


@MODELS.register_module()
class MendedGridRoIHead(GridRoIHead):
    """A batch without objects has no grid loss, and would leave the other ranks waiting for its gradients."""

    def loss(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        losses = super().loss(*args, **kwargs)
        if "loss_grid" not in losses:
            losses["loss_grid"] = 0 * sum(parameter.sum() for parameter in self.grid_head.parameters())
        return losses
