"""Run one of MMDetection's own scripts, such as browse_dataset or analyze_logs, without a compiled mmcv."""

import argparse
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path

from ..config import register_parts
from ..errors import UserError
from ._output import CommandOutput


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "script", metavar="SCRIPT", help="its name under MMDetection's tools/, or the path of any script"
    )
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="...", help="the script's arguments")


def _find_script(name: str) -> Path:
    import mmdet

    if Path(name).is_file():
        return Path(name)
    tools = Path(mmdet.__file__).parent / ".mim" / "tools"
    scripts = {
        path.stem: path for directory in ("misc", "analysis_tools", "") for path in (tools / directory).glob("*.py")
    }
    if Path(name).stem not in scripts:
        raise UserError(f"{name}: not one of MMDetection's scripts, which are {', '.join(sorted(scripts))}")
    return scripts[Path(name).stem]


def run(args: argparse.Namespace) -> CommandOutput:
    register_parts()
    script = str(_find_script(args.script))
    original_argv = sys.argv
    sys.argv = [script, *args.arguments]
    try:
        with redirect_stdout(sys.__stdout__):  # the script's output is this command's result
            runpy.run_path(script, run_name="__main__")
    finally:
        sys.argv = original_argv
    return CommandOutput()
