"""timm's networks and published weights, also for our backbones and MMDetection's that have the same layers."""

import re
from pathlib import Path
from typing import Any

from mmengine.registry import WEIGHT_INITIALIZERS
from torch import nn

from ...compat import Checkpoint
from ...errors import UserError
from ...utils import suppress_log_warnings
from ..loading import load_submodule

# From timm's names to each class's, applied in order. MMDetection's ResNet, ResLayer and SSDVGG use timm's names.
RENAMES: dict[str, list[tuple[str, Any]]] = {
    "ResNetVD": [
        (r"^conv1\.([036])\.", lambda match: f"stem.{int(match[1]) // 3}.conv."),
        (r"^conv1\.([14])\.", lambda match: f"stem.{int(match[1]) // 3}.bn."),
        (r"^bn1\.", "stem.2.bn."),
        (r"^layer(\d)\.", lambda match: f"stages.{int(match[1]) - 1}."),
        (r"\.(conv|bn)([12])\.", lambda match: f".body.{int(match[2]) - 1}.{match[1]}."),
        (r"\.downsample\.1\.", ".shortcut.conv."),
        (r"\.downsample\.2\.", ".shortcut.bn."),
    ],
    "Darknet": [
        (r"^stem\.", ""),
        (r"^stages\.(\d)\.", lambda match: f"conv_res_block{int(match[1]) + 1}."),
        (r"\.conv_down\.", ".conv."),
        (r"\.blocks\.", ".res"),
    ],
}


def create_network(name: str, **options: Any) -> Any:
    """Call `timm.create_model`. timm is imported lazily, because that takes a second."""
    import timm

    # Names such as hf-hub:... would download a config, and a checkpoint's config is untrusted.
    if ":" in name or not timm.is_model(name):
        raise UserError(f"timm {timm.__version__} has no model {name!r}")
    return timm.create_model(name, **options)


def create_pretrained_network(name: str, file: str | None, **options: Any) -> Any:
    """Return the network with pretrained weights from `file`, or from the Hugging Face Hub if that is None."""
    if file is None:
        return _create_from_hub(name, **options)
    if not Path(file).is_file():
        raise UserError(f"{file}: no such file of weights for {name}")
    try:
        # Load the full classifier first: with features_only, some networks accept a file with missing weights.
        weights = create_network(name, pretrained=True, pretrained_cfg_overlay={"file": file}).state_dict()
    except UserError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything
        raise UserError(f"{file}: damaged, or not timm's weights of {name}") from error
    return _create_without_warnings(name, pretrained_cfg_overlay={"state_dict": weights}, **options)


def _create_from_hub(name: str, **options: Any) -> Any:
    import timm

    try:
        return _create_without_warnings(name, **options)
    except UserError:
        raise
    except Exception as error:  # the hub's errors share no base class
        repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
        if not repository:
            raise UserError(f"timm has no published weights for {name}") from error
        raise UserError(
            f"the pretrained weights of {name} could not be fetched ({type(error).__name__}). Download "
            f"https://huggingface.co/{repository.rstrip('/')}/resolve/main/model.safetensors on a machine with "
            "access to the Hub, and pass that file with --pretrained FILE"
        ) from error


def _create_without_warnings(name: str, **options: Any) -> Any:
    """Create a pretrained network without timm's warning about the unused classifier weights."""
    with suppress_log_warnings("timm.models._builder"):
        return create_network(name, pretrained=True, **options)


@WEIGHT_INITIALIZERS.register_module()
class TimmWeights:
    """An `init_cfg` that loads the published weights of timm's network `name`, or a `file` of them."""

    def __init__(self, name: str, file: str | None = None) -> None:
        self.name = name
        self.file = file

    def __call__(self, backbone: nn.Module) -> None:
        renames = next((RENAMES[base.__name__] for base in type(backbone).__mro__ if base.__name__ in RENAMES), [])
        backbone_keys = backbone.state_dict().keys()
        weights = {}
        for key, value in create_pretrained_network(self.name, self.file).state_dict().items():
            for pattern, replacement in renames:
                key = re.sub(pattern, replacement, key)
            if key in backbone_keys:
                weights[key] = value
        load_submodule(backbone, Checkpoint(weights, source=self.file or f"timm's {self.name}"))
        for child in backbone.children():
            # Otherwise MMEngine would initialize each child next, and mmcv's ConvModule would reset its weights.
            child.is_init = True  # type: ignore[assignment]
