import json

import pytest

from uav_detr.engine.history import read_history

DAMAGED_LINES = [
    b'{"step": 2, "epo',
    b'{"step": 2, "ep{"step": 3, "epoch": 1, "seconds": 1}',
    b"\x00\x00\xff}",
    b"{}",
    b"[1]",
    b'{"step": "2", "epoch": 1, "seconds": 1}',
    b'{"step": NaN, "epoch": 1, "seconds": 1}',
    b"[" * 100_000,
]


def encode_row(step, **values):
    return json.dumps({"step": step, "epoch": step / 2, "seconds": step, **values}).encode()


def test_damaged_lines_are_skipped_and_repeated_steps_replace_earlier_ones(tmp_path, caplog):
    rows = [encode_row(1, loss=3), encode_row(2, loss=9), encode_row(2, loss=2), encode_row(2, **{"val/AP50": 0.5})]
    (path := tmp_path / "history.jsonl").write_bytes(b"\n".join([rows[0], *DAMAGED_LINES, *rows[1:]]))
    history = read_history(path)
    assert [(row["step"], row.get("loss"), row.get("AP50")) for row in history] == [
        (1, 3, None),
        (2, 2, None),
        (2, None, 0.5),
    ]
    assert len(caplog.records) == len(DAMAGED_LINES)


def test_a_run_resumes_with_a_damaged_history(run, tmp_path):
    run(tmp_path, epochs=1)
    path = tmp_path / "history.jsonl"
    intact = path.read_bytes()
    path.write_bytes(b"\n".join([*DAMAGED_LINES, intact + b'{"step": 4, "ep']))
    assert run(tmp_path, resume=True, epochs=2)["steps"] == 6
    assert path.read_bytes().startswith(intact)
    assert [row["step"] for row in read_history(path) if "AP" in row] == pytest.approx([3, 6])
