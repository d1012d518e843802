"""Reading the RT-DETR checkpoints of Hugging Face `transformers`, without that library."""

import json
import re
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ..compat import Checkpoint
from ..errors import UserError

# Applied in order, each to the result of those before. Names of transformers 4 and 5 are both covered.
RENAMES = [
    (r"^model\.", ""),
    (r"\.convolution\.", ".conv."),
    (r"\.(normalization|norm)\.", ".bn."),
    (r"^backbone\.model\.embedder\.embedder\.", "backbone.stem."),
    (r"^backbone\.model\.encoder\.stages\.(\d)\.layers\.", r"backbone.stages.\1."),
    (r"\.layer\.(\d)\.", r".body.\1."),
    (r"\.shortcut\.1\.", ".shortcut."),
    (r"(input_proj\.\d)\.0\.", r"\1.conv."),
    (r"(input_proj\.\d)\.1\.", r"\1.bn."),
    (r"^encoder_input_proj\.", "neck.projections."),
    (r"^decoder_input_proj\.", "decoder.projections."),
    (r"^encoder\.(encoder|aifi)\.0\.layers\.0\.", "neck.attention."),
    (r"^encoder\.lateral_convs\.", "neck.laterals."),
    (r"^encoder\.fpn_blocks\.", "neck.down_nodes."),
    (r"^encoder\.pan_blocks\.", "neck.up_nodes."),
    (r"^encoder\.downsample_convs\.", "neck.downsamplers."),
    (r"\.bottlenecks\.(\d)\.conv1\.", r".units.\1.wide."),
    (r"\.bottlenecks\.(\d)\.conv2\.", r".units.\1.point."),
    (r"\.conv1\.", ".enter."),
    (r"\.conv2\.", ".bypass."),
    (r"\.conv3\.", ".mix."),
    (r"\.o_proj\.", ".out_proj."),
    (r"\.(mlp\.)?fc1\.", ".ffn.layers.0.0."),
    (r"\.(mlp\.)?fc2\.", ".ffn.layers.1."),
    (r"\.self_attn_layer_norm\.", ".norms.0."),
    (r"\.encoder_attn_layer_norm\.|(?<=^neck\.attention)\.final_layer_norm\.", ".norms.1."),
    (r"\.final_layer_norm\.", ".norms.2."),
    (r"\.encoder_attn\.", ".cross_attn."),
    (r"^enc_output\.", "query_selection.embed."),
    (r"^enc_score_head\.", "query_selection.class_head."),
    (r"^enc_bbox_head\.", "query_selection.box_head."),
    (r"^decoder\.query_pos_head\.", "decoder.position."),
    (r"^(decoder\.)?bbox_embed\.", "decoder.box_heads."),
    (r"^(decoder\.)?class_embed\.", "bbox_head.class_heads."),
    (r"^denoising_class_embed\.", "bbox_head.denoising.embedding."),
]
# Our MLPs count their ReLUs as layers.
MLP_LAYER_PATTERN = re.compile(r"(box_head|position|box_heads\.\d)\.layers\.(\d)")


def rename_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the state dict of an `RTDetrForObjectDetection` under our names."""
    renamed = {}
    for name, value in weights.items():
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        name = MLP_LAYER_PATTERN.sub(lambda match: f"{match[1]}.{2 * int(match[2])}", name)
        renamed[name] = value[:-1] if "denoising" in name else value  # the last row is padding
    return renamed


def _fetch(source: str, filename: str) -> Path:
    if Path(source).is_dir():
        return Path(source, filename)
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source, filename))
    except Exception as error:  # the hub's errors share no base class
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"{source}: not a file or directory, and the download from the Hub failed: {reason}") from error


def read_transformers(source: str) -> Checkpoint:
    """Read `source`, a directory written by `save_pretrained` or a repository on the Hugging Face Hub."""
    try:
        config = json.loads(_fetch(source, "config.json").read_bytes())
        if config.get("model_type") != "rt_detr":
            raise UserError(f"{source}: holds a {config.get('model_type')!r} model, not an 'rt_detr' one")
        weights = load_file(_fetch(source, "model.safetensors"))
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"{source}: needs a transformers config.json and model.safetensors: {error}") from error
    names = config.get("id2label", {})
    return Checkpoint(rename_weights(weights), tuple(names[key] for key in sorted(names, key=int)), source=source)
