from contextlib import nullcontext

import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from uav_detr.config.resolve import Overrides, load_config
from uav_detr.models.loading import build_model
from uav_detr.utils.device import choose_precision

NARROW_MODULES = {
    "ResNetVD": {"width": 8, "depths": [2, 1, 1, 1]},
    "ParallelBackbone": {"width": 8, "stem_width": 8, "depth": 2},
    "GradNet": {"widths": [64, 16, 24, 24], "depths": [1] * 4},
    "HybridEncoder": {"channels": 32, "depth": 1},
    "AMFPN": {"channels": 16, "depth": 1},
    "ISTFusion": {"channels": 64, "context_channels": 64, "hidden": 32},
}


@pytest.fixture
def build():
    def build(name, **options):
        torch.manual_seed(0)
        return build_model(load_config(name, Overrides(options=options)).model)

    return build


@pytest.fixture
def build_narrow(build):
    def build_narrow(name, **options):
        """Build a config with the same types of layers, but fewer and narrower ones."""
        model = load_config(name).model
        narrow = {"model.decoder": {"in_channels": None, "channels": 32, "heads": 2, "hidden": 32, "num_layers": 2}}
        narrow["model.backbone"] = NARROW_MODULES.get(model.backbone.type, {})
        narrow["model.neck"] = {"in_channels": None, **NARROW_MODULES[model.neck.type]}
        flat = {f"{section}.{key}": value for section, values in narrow.items() for key, value in values.items()}
        return build(name, **flat | options)

    return build_narrow


@pytest.fixture
def make_batch():
    def make_batch(counts, height=64, width=96, classes=1):
        """Return a batch in MMDetection's format, with `counts` random objects in the images."""
        size = torch.tensor([width, height])
        samples = []
        for count in counts:
            corner = torch.rand(count, 2) * 0.7 * size
            boxes = torch.cat([corner, corner + (0.02 + 0.25 * torch.rand(count, 2)) * size], 1)
            instances = InstanceData(bboxes=boxes, labels=torch.randint(classes, (count,)))
            samples.append(DetDataSample(gt_instances=instances))
        images = [torch.randint(256, (3, height, width), dtype=torch.uint8) for _ in counts]
        return {"inputs": images, "data_samples": samples}

    return make_batch


@pytest.fixture
def perturb_weights():
    @torch.no_grad()
    def perturb_weights(model):
        """Add noise to every weight, because the initial zeros and ones would hide a bug."""
        for name, value in model.state_dict().items():
            if value.is_floating_point():
                scale = 0.1 if value.dim() < 2 else 0.5 * value[0].numel() ** -0.5
                value += scale * (torch.rand_like(value) if "running_var" in name else torch.randn_like(value))
        return model

    return perturb_weights


class EmulatedBf16(TorchDispatchMode):
    """Computes bf16 products in fp32 and rounds the result, as hardware for bf16 does. Mixed operands still fail."""

    MATMUL_OPERATORS = ("convolution", "convolution_backward", "mm", "addmm", "bmm", "baddbmm")

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in self.MATMUL_OPERATORS:
            dtypes = {x.dtype for x in tree_leaves(args) if isinstance(x, torch.Tensor)}
            if dtypes == {torch.bfloat16}:
                result = func(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs or {})
                return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)
        return func(*args, **kwargs or {})


@pytest.fixture
def fast_bf16(device):
    """Without hardware for bf16, PyTorch's bf16 matrix products are many times slower than fp32."""
    emulated = device.type == "cpu" and choose_precision("auto", device) != torch.bfloat16
    with EmulatedBf16() if emulated else nullcontext():
        yield
