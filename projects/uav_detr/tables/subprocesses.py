"""Running a row's steps as subprocesses, so that a crash or an out-of-memory error affects only that row."""

import logging
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..engine import Interrupted
from ..errors import UserError
from ..utils import LOG_INTERVAL_SECONDS, handle_signals

log = logging.getLogger(__name__)
ANSI_ESCAPE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
# The first line of our own error message, or of the exception at the end of a Python traceback.
ERROR_START = re.compile(r"^(?:uav-detr \w+: |(?=[\w.]*(?:Error|Exception): ))", re.MULTILINE)
MAX_ERROR_LENGTH = 1000


def run_logged(command: Sequence[object], log_path: Path, environment: Mapping[str, str] | None = None) -> str:
    """Run `command` and return its output, which is appended to `log_path` and logged periodically.

    Ctrl-C and SIGTERM are forwarded, and raise `Interrupted` once the process has ended. A failure raises `UserError`.
    """
    arguments = list(map(str, command))
    lines = []
    signal_numbers = []
    log_path.parent.mkdir(parents=True, exist_ok=True)
    with (
        log_path.open("a", buffering=1, encoding="utf-8", errors="replace") as file,
        subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **(environment or {})},
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):

        def forward_signal(signal_number: int, _frame: object) -> None:
            signal_numbers.append(signal_number)
            # Windows delivers Ctrl-C to every process of the console, and cannot send it to a single one.
            if sys.platform != "win32" or signal_number != signal.SIGINT:
                process.send_signal(signal_number)

        print("$", shlex.join(arguments), file=file)
        last_log_time = time.monotonic()
        with handle_signals(forward_signal):
            for line in filter(str.strip, process.stdout or ()):
                file.write(line)
                lines.append(line)
                if time.monotonic() - last_log_time >= LOG_INTERVAL_SECONDS:
                    last_log_time = time.monotonic()
                    log.info("  %s", " ".join(ANSI_ESCAPE.sub("", line).split()))
            status = process.wait()
    output = ANSI_ESCAPE.sub("", "".join(lines))
    if signal_numbers:
        raise Interrupted(signal_numbers[0])
    if status:
        cause = f"killed by {signal.Signals(-status).name}" if status < 0 else _find_error_message(output)
        raise UserError(f"{cause or f'exit status {status}'} (see {log_path})")
    return output


def _find_error_message(output: str) -> str:
    """Return the last error message in `output`, which may span several lines, or else its last line."""
    last_line_start = output.rstrip().rfind("\n") + 1
    start = max((match.end() for match in ERROR_START.finditer(output)), default=last_line_start)
    return " ".join(output[start:].split())[:MAX_ERROR_LENGTH]
