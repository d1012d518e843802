"""Initializing a config's backbone from timm's pretrained weights."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..compat import find_hooks, get_type_name, iter_sections
from ..errors import UserError

# RT-DETR's learning rate multiplier for a pretrained backbone.
BACKBONE_LR_MULT = 0.1
# All the networks named in this file were trained on RGB with ImageNet's statistics.
IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
RESNETS_VD = {(2, 2, 2, 2): "resnet18d", (3, 4, 6, 3): "resnet34d"}


def _get_timm_name(backbone: dict[str, Any]) -> str | None:
    """Return the name of the timm model with the same layers, or None."""
    backbone_type = get_type_name(backbone)
    depth = backbone.get("depth")
    if backbone_type == "ResNetVD" and backbone.get("width", 64) == 64:
        return RESNETS_VD.get(tuple(backbone.get("depths", (2, 2, 2, 2))))
    if backbone_type == "ResNet" and backbone.get("style", "pytorch") == "pytorch" and not backbone.get("deep_stem"):
        return f"resnet{depth}"
    return {"SSDVGG": f"vgg{depth}", "Darknet": "darknet53"}.get(backbone_type)


def use_pretrained(cfg: Config, source: bool | str | Path = True) -> None:
    """Set the backbone's pretrained weights, their input normalization and a lower learning rate in `cfg`.

    `source` is True for timm's weights on the hub, or the path of a file of them. If timm does not have the backbone,
    they are the weights of a `DistillationHook`'s teacher.
    """
    model = cfg["model"]
    backbone = model.get("backbone") or {}
    file = None if source is True else str(source)
    if file is not None and not Path(file).is_file():
        raise UserError(f"--pretrained {file}: no such file")
    if backbone.get("type") == "TimmBackbone":  # it normalizes its own input
        backbone["pretrained"] = file or True
    elif name := _get_timm_name(backbone):
        _set_timm_init(name, file, model)
    elif hooks := find_hooks(cfg, "DistillationHook"):
        hooks[0]["teacher"]["pretrained"] = file or True
        return
    else:
        raise UserError(
            f"--pretrained: timm has no weights for this {backbone.get('type', 'model')}. Fine-tune a checkpoint with "
            "--load-from, or use a config with another backbone, such as rtdetr-r18_dut or zy-detr-s_visdrone"
        )
    if (optimizer := cfg.get("optim_wrapper")) is not None:
        paramwise_cfg = optimizer.get("paramwise_cfg") or {}
        keys = {"backbone": {"lr_mult": BACKBONE_LR_MULT}, **paramwise_cfg.get("custom_keys", {})}
        optimizer["paramwise_cfg"] = {**paramwise_cfg, "custom_keys": keys}


def _set_timm_init(name: str, file: str | None, model: dict[str, Any]) -> None:
    backbone = model["backbone"]
    init_cfg = {"type": "TimmWeights", "name": name, "file": file}
    backbone["init_cfg"] = init_cfg
    if backbone["type"] == "ResNetVD":
        backbone["project_first"] = False
    elif name == "darknet53":
        backbone["act_cfg"] = {"type": "LeakyReLU", "negative_slope": 0.01}  # as timm's was trained
    if shared_head := (model.get("roi_head") or {}).get("shared_head"):  # the last stage of a C4 detector's ResNet
        shared_head["init_cfg"] = dict(init_cfg)
    preprocessor = {"type": "Uint8Preprocessor", **(model.get("data_preprocessor") or {}), **IMAGENET}
    if preprocessor["type"] != "Uint8Preprocessor":
        preprocessor["bgr_to_rgb"] = True
    model["data_preprocessor"] = preprocessor


def skip_distillation(cfg: Config) -> None:
    """Remove each `DistillationHook` from `cfg`."""
    hooks = find_hooks(cfg, "DistillationHook")
    if hooks:
        cfg.default_hooks = {name: hook for name, hook in cfg.get("default_hooks", {}).items() if hook not in hooks}
        cfg.custom_hooks = [hook for hook in cfg.get("custom_hooks") or () if hook not in hooks]


def skip_pretrained(model: dict[str, Any]) -> None:
    """Remove the pretrained weights from a `model` config, and keep its architecture and normalization."""
    for section in iter_sections(model):
        if section.get("pretrained"):
            del section["pretrained"]
        init_cfg = section.get("init_cfg")
        if isinstance(init_cfg, dict) and init_cfg.get("type") in ("TimmWeights", "Pretrained"):
            section["init_cfg"] = None
