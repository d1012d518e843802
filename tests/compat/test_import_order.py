import subprocess
import sys

# What a spawned loader worker does first. It cannot be tried in this process, which has imported everything.
WORKER = """
import sys
import uav_detr
assert not {"torch", "numpy", "mmcv"} & set(sys.modules)
import uav_detr.datasets.transforms
from mmcv.ops import nms
import torch
print(nms(torch.tensor([[0.0, 0, 9, 9], [1, 1, 9, 9]]), torch.tensor([0.1, 0.9]), 0.5)[1].tolist())
"""


def test_a_module_that_builds_on_mmdetection_can_be_the_first_import():
    assert subprocess.run([sys.executable, "-c", WORKER], capture_output=True, text=True, check=True).stdout == "[1]\n"
