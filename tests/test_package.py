import subprocess
import sys

import pytest

import uav_detr


@pytest.mark.parametrize("name", uav_detr.__all__)
def test_each_public_name_is_there(name):
    assert getattr(uav_detr, name).__name__ == name and name in dir(uav_detr)


def test_the_package_and_its_help_import_nothing_heavy():
    script = "import sys; from uav_detr.cli import build_parser; build_parser(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "uav_detr.cli.watch" in modules and not {"numpy", "cv2", "av", "torch", "mmengine"} & set(modules)
