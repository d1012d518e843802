"""The `uav-detr` command.

Each public module here is one subcommand: its docstring is the help, `add_arguments(parser)` declares the options and
`run(args)` returns a `CommandOutput`. Heavy imports are inside `run`, so that `--help` is fast.
"""

import argparse
import atexit
import gc
import importlib
import io
import json
import logging
import os
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NoReturn

from .. import __version__
from ..utils import exit_if_threads_blocked
from ._errors import EXIT_INTERRUPTED, describe_error, redact_credentials

# Importing PyTorch and tracing a network create millions of long-lived objects, which full garbage collections would
# scan for seconds. Commands that may read a camera for weeks keep the default threshold.
FULL_COLLECTION_THRESHOLD = 1000
STREAMING_COMMANDS = ("predict", "watch", "data")


class _RedactingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exit with `message`, redacted: argparse quotes invalid arguments, which may be camera URLs."""
        super().error(redact_credentials(message))


def build_parser() -> argparse.ArgumentParser:
    parser = _RedactingParser(prog="uav-detr", description="Train, score and deploy drone detectors.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for info in pkgutil.iter_modules(__path__):
        if not info.name.startswith("_"):
            module = importlib.import_module(f".{info.name}", __name__)
            command = commands.add_parser(info.name, help=module.__doc__, description=module.__doc__)
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _print_result(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name may not fit the terminal's encoding
    try:
        print(text, flush=True)
    except BrokenPipeError:  # as with `| head`; Python flushes stdout again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Its result goes to stdout, and everything else to stderr."""
    args = build_parser().parse_args(argv)
    atexit.register(gc.freeze)  # skips a garbage collection of about a second at exit
    if argv is None and args.command not in STREAMING_COMMANDS:
        gc.set_threshold(*gc.get_threshold()[:2], FULL_COLLECTION_THRESHOLD)
    status = _run_command(args)
    if argv is None:
        exit_if_threads_blocked(status)
    return status


def _run_command(args: argparse.Namespace) -> int:
    log = logging.getLogger(__name__.partition(".")[0])
    handler = logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with redirect_stdout(sys.stderr):
            output = args.run(args)
        if output.text:
            _print_result(json.dumps(output.data, allow_nan=False) if getattr(args, "json", False) else output.text)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except Exception as error:
        message, status = describe_error(error)
        print(f"uav-detr {args.command}: {message}", file=sys.stderr)
        return status
    finally:
        log.removeHandler(handler)
    return output.status
