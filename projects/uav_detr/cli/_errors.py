"""Turning the exception that ended a command into a message and an exit status."""

import os
import tempfile
import traceback
from pathlib import Path

from ..errors import UserError

EXIT_USER_ERROR = 1
EXIT_INTERNAL_ERROR = 70  # EX_SOFTWARE of sysexits.h
EXIT_INTERRUPTED = 130
TRACEBACK_VARIABLE = "UAV_DETR_TRACEBACK"
GUI_LIBRARIES = ("libGL", "libglib", "libgthread", "libxcb")
HEADLESS_OPENCV_ADVICE = (
    "MMDetection installs the OpenCV build that needs GUI libraries. Replace it:\n"
    "pip uninstall -y opencv-python && pip install --force-reinstall --no-deps opencv-python-headless"
)
OUT_OF_MEMORY_MARKERS = ("out of memory", "can't allocate memory")
# PyTorch re-raises the exception of a DataLoader worker with the whole traceback as its message.
WORKER_TRACEBACK_MARKER = "Original Traceback (most recent call last):"


def describe_error(error: Exception) -> tuple[str, int]:
    """Return the message and the exit status for `error`."""
    cause = _describe_known_error(error)
    status = EXIT_USER_ERROR if cause else EXIT_INTERNAL_ERROR
    if cause and not os.environ.get(TRACEBACK_VARIABLE):
        return cause, status
    trace = redact_credentials("".join(traceback.format_exception(error)))
    if os.environ.get(TRACEBACK_VARIABLE):
        return f"{cause or 'unexpected error'}\n{trace.rstrip()}", status
    frame = traceback.extract_tb(error.__traceback__)[-1]
    summary = f"unexpected {type(error).__name__}: {redact_credentials(_get_message(error))}"
    path = _save_traceback(trace)
    details = f"The traceback is in {path}" if path else f"{TRACEBACK_VARIABLE}=1 shows the traceback"
    return f"{summary}\nRaised at {frame.filename}:{frame.lineno}. {details}", status


def _describe_known_error(error: BaseException) -> str | None:
    """Return the message for an error that the user can fix, or None for an internal error."""
    message = _get_message(error)
    if isinstance(error, UserError):
        return message
    if isinstance(error, OSError):
        return redact_credentials(
            f"{error.filename}: {error.strerror}" if error.filename and error.strerror else message
        )
    if isinstance(error, ImportError) and any(library in message for library in GUI_LIBRARIES):
        return f"{message}. {HEADLESS_OPENCV_ADVICE}"
    if isinstance(error, ModuleNotFoundError) and not (error.name or "").startswith(__name__.partition(".")[0]):
        return f"{message}; install it, or add its directory to PYTHONPATH"
    is_allocation_error = isinstance(error, RuntimeError) and any(marker in message for marker in OUT_OF_MEMORY_MARKERS)
    if isinstance(error, MemoryError) or is_allocation_error:
        first_line = message.partition("\n")[0]
        return f"out of memory; try a smaller --batch-size or --img-size. {first_line}".rstrip()
    # MMEngine wraps the original exception in one of its own.
    return _describe_known_error(error.__cause__) if error.__cause__ else None


def _get_message(error: BaseException) -> str:
    text = str(error)
    return text.rpartition(f"{type(error).__name__}: ")[2].strip() if WORKER_TRACEBACK_MARKER in text else text


def _save_traceback(trace: str) -> Path | None:
    """Write `trace` to a temporary file and return its path, so that a crash need not be reproduced to be debugged."""
    try:
        with tempfile.NamedTemporaryFile("wb", prefix="uav-detr-", suffix=".log", delete=False) as file:
            file.write(trace.encode(errors="backslashreplace"))
    except OSError:
        return None
    return Path(file.name)


def redact_credentials(text: str) -> str:
    """Return `text` without the passwords and tokens of the URLs in it."""
    if "://" not in text:  # the import below needs OpenCV, whose failure to load may be the error
        return text
    from ..media import redact_urls

    return redact_urls(text)
