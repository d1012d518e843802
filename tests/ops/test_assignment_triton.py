import os
import subprocess
import sys

import pytest

triton = pytest.importorskip("triton")

# In a subprocess: Triton chooses between interpreter and compiler when it is imported.
CHECK_SCRIPT = """
import sys, torch
from uav_detr.ops.assignment import solve_assignment
from uav_detr.ops.assignment_triton import solve_assignment_on_device
torch.manual_seed(0)
costs = torch.randn(2, 5, 32, 12, device=sys.argv[1])
counts = torch.tensor([0, 1, 7, 12, 29], device=sys.argv[1])
assert torch.equal(solve_assignment_on_device(costs, counts), solve_assignment(costs, counts))
tied = solve_assignment_on_device(torch.zeros_like(costs[:1]), counts)[0]
assert [len(set(row.tolist()) - {-1}) for row in tied] == [0, 1, 7, 12, 12]
"""


def test_the_kernel_assigns_as_scipy_does(device):
    environment = os.environ | {"TRITON_INTERPRET": "1" if device.type == "cpu" else "0"}
    process = subprocess.run(
        [sys.executable, "-c", CHECK_SCRIPT, device.type], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr


def test_the_kernel_compiles_for_an_h100(tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from uav_detr.ops.assignment_triton import _solve_assignment_kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    signature = {"costs": "*fp32", "counts": "*i64", "matches": "*i64"}
    signature |= dict.fromkeys(("batch", "objects", "queries"), "i32") | {"BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(_solve_assignment_kernel, signature, {"BLOCK": 512})
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]
