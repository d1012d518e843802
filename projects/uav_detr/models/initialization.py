"""MMEngine's `init_cfg` for our detectors, backbones and necks."""

from typing import Any

from mmengine.model import BaseModule

from ..compat import read_checkpoint
from .loading import load_submodule
from .options import check_known_keys

InitCfg = dict[str, Any] | list[dict[str, Any]] | None


class Initializable(BaseModule):
    """Accepts any `init_cfg`. Layers initialize themselves when they are built, so without one nothing changes.

    A `Pretrained` file is read without running code, and rejected if it is for another network. MMEngine would
    unpickle it, log a warning, and train from random weights.
    """

    init_cfg: InitCfg

    def init_weights(self) -> None:
        if self.is_init:
            return
        init_cfg = self.init_cfg
        initializers = [init_cfg] if isinstance(init_cfg, dict) else list(init_cfg or ())
        pretrained = [initializer for initializer in initializers if initializer["type"] == "Pretrained"]
        self.init_cfg = [initializer for initializer in initializers if initializer not in pretrained]
        try:
            super().init_weights()
        finally:
            self.init_cfg = init_cfg
        for initializer in pretrained:
            check_known_keys("init_cfg", initializer, ("type", "checkpoint", "prefix", "map_location"))
            load_submodule(self, read_checkpoint(initializer["checkpoint"]), initializer.get("prefix"))
