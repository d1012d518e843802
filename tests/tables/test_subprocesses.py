import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from uav_detr.engine.interrupts import Interrupted
from uav_detr.errors import UserError
from uav_detr.tables import subprocesses


def test_ctrl_c_is_not_forwarded_on_windows(tmp_path, monkeypatch):
    def reject_signal(_process, number):
        raise ValueError(f"Unsupported signal: {number}")

    monkeypatch.setattr(subprocesses, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(subprocess.Popen, "send_signal", reject_signal)
    # The blank line exceeds the pipe's capacity, so it blocks until the parent reads with its handler installed.
    program = f"import os; print(' ' * 2**21); os.kill({os.getpid()}, {signal.SIGINT.value}); print('saved')"
    with pytest.raises(Interrupted):
        subprocesses.run_logged([sys.executable, "-c", program], tmp_path / "log")
    assert (tmp_path / "log").read_text().endswith("saved\n")


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("print('Epoch 1'); exit('uav-detr train: bad neck\\nRaised at neck.py:3')", "bad neck Raised at neck.py:3"),
        ("raise RuntimeError('bad shape\\n  in layer 3')", "RuntimeError: bad shape in layer 3"),
        ("print('Epoch 1'); exit('out of memory')", "out of memory"),
        ("exit(3)", "exit status 3"),
    ],
)
def test_failure_keeps_the_whole_error_message(tmp_path, program, message):
    with pytest.raises(UserError, match=rf"^{message} \(see"):
        subprocesses.run_logged([sys.executable, "-c", program], tmp_path / "log")
