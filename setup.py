"""Maps `projects/uav_detr` and `configs` into one package, and reads the requirements from their files."""

from pathlib import Path

from setuptools import find_packages, setup

REQUIREMENTS = Path(__file__).parent / "requirements"


def read(path: Path) -> list[str]:
    return [line for line in path.read_text().splitlines() if line and not line.startswith("#")]


setup(
    packages=[*find_packages("projects"), "uav_detr.configs"],
    package_dir={"uav_detr": "projects/uav_detr", "uav_detr.configs": "configs"},
    package_data={
        "": ["py.typed", "*.pyi", "*.html", "*.yaml", "*.pth", "*.onnx", "*.md"],
        "uav_detr.configs": ["**/*.py", "**/*.yml"],
    },
    install_requires=read(REQUIREMENTS / "runtime.txt") + read(REQUIREMENTS / "openmmlab.txt"),
    extras_require={path.stem: read(path) for path in sorted((REQUIREMENTS / "extras").glob("*.txt"))},
)
