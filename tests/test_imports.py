import ast
from pathlib import Path

import uav_detr

PACKAGE = Path(uav_detr.__file__).parent
ORDER = [
    *("__main__", "__init__", "register", "cli", "tables", "api", "monitoring", "engine", "inference"),
    *("visualization", "evaluation", "deploy", "models", "datasets", "config", "compat", "ops", "media"),
    *("geometry", "structures", "weights", "utils", "errors"),
]
# Any package may import the registry and the version.
ANYWHERE = {"register", "__version__"}


def find_invalid_imports(source, parts):
    """Yield the absolute and upward imports. `parts` is the module's path within the package."""
    allowed = {*ORDER[ORDER.index(parts[0]) :], *ANYWHERE}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None) or alias.name for alias in node.names]
            level = getattr(node, "level", 0)
            for top in {name.partition(".")[0] for name in names}:
                if (level == len(parts) and top not in allowed) or (not level and top == "uav_detr"):
                    yield f"{'/'.join(parts)}: {top}"


def test_imports_are_relative_and_point_down():
    modules = {path: path.relative_to(PACKAGE).with_suffix("").parts for path in PACKAGE.rglob("*.py")}
    assert [fault for path, parts in modules.items() for fault in find_invalid_imports(path.read_bytes(), parts)] == []


def test_every_form_of_upward_import_is_detected():
    source = "from ..cli.train import run\nfrom .. import engine, ops\nimport uav_detr.ops\nfrom . import cli"
    assert list(find_invalid_imports(source, ("compat", "device"))) == [
        f"compat/device: {top}" for top in ("cli", "engine", "uav_detr")
    ]
