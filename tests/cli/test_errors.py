"""Every failure of a command ends with a message, not a traceback."""

import re
import tempfile
from pathlib import Path

import pytest

from uav_detr.cli import main, watch
from uav_detr.errors import UserError


@pytest.fixture
def run_failing(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delenv("UAV_DETR_TRACEBACK", raising=False)

    def run_failing(error, cause=None):
        def run(_):
            raise error from cause

        monkeypatch.setattr(watch, "run", run)
        return main(["watch", "clip.mp4"]), capsys.readouterr().err

    return run_failing


WORKER_MESSAGE = (
    "Caught UserError in DataLoader worker process 0.\nOriginal Traceback (most recent call last):\n"
    '  File "dataset.py", line 1\nuav_detr.errors.UserError: a.jpg: damaged\n'
)


@pytest.mark.parametrize(
    ("error", "cause", "message"),
    [
        (UserError("a.jpg: damaged"), None, "a.jpg: damaged\n"),
        (UserError(WORKER_MESSAGE), None, "a.jpg: damaged\n"),
        (TypeError("cannot build it"), UserError("a.jpg: damaged"), "a.jpg: damaged\n"),
        (PermissionError(13, "Permission denied", "out"), None, "out: Permission denied\n"),
        (ModuleNotFoundError("No module named 'mine'", name="mine"), None, "No module named 'mine'; install it"),
        (ImportError("libGL.so.1: cannot open"), None, "libGL.so.1: cannot open. MMDetection installs the OpenCV"),
        (OSError(5, "I/O error", "rtsp://admin:hunter2@127.0.0.1/live"), None, "rtsp://127.0.0.1"),
        (MemoryError(), None, "out of memory"),
        (RuntimeError("CUDA out of memory. Tried to allocate 2 GiB"), None, "out of memory; try a smaller"),
    ],
)
def test_known_error_prints_its_cause(run_failing, tmp_path, error, cause, message):
    status, err = run_failing(error, cause)
    assert status == 1 and err.startswith(f"uav-detr watch: {message}") and not list(tmp_path.iterdir())


def test_internal_error_exits_with_70_and_saves_the_traceback(run_failing):
    status, err = run_failing(KeyError("rtsp://admin:hunter2@127.0.0.1/live"))
    details = Path(re.search("The traceback is in (.+)", err)[1]).read_text()
    assert status == 70 and "unexpected KeyError" in err and f"Raised at {__file__}" in err and "Traceback" not in err
    assert "Traceback" in details and "hunter2" not in err + details


def test_environment_variable_prints_the_traceback(run_failing, monkeypatch):
    monkeypatch.setenv("UAV_DETR_TRACEBACK", "1")
    status, err = run_failing(UserError("a.jpg: damaged"))
    assert status == 1 and "Traceback" in err


def test_invalid_url_argument_is_redacted(capsys):
    with pytest.raises(SystemExit):
        main(["watch", "clip.mp4", "--tile", "rtsp://admin:hunter2@127.0.0.1/live"])
    err = capsys.readouterr().err
    assert "--tile" in err and "hunter2" not in err
