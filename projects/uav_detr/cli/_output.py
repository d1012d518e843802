"""The result of a command."""

import argparse
from dataclasses import dataclass


@dataclass(frozen=True)
class CommandOutput:
    """`text` is printed, or `data` with `--json`. If `text` is empty, nothing is printed. `status` is the exit code."""

    text: str = ""
    data: object = None
    status: int = 0


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON, and nothing else on stdout")
