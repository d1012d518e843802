import errno
import json
import os

import numpy as np
import pytest

from uav_detr.errors import UserError
from uav_detr.inference.result import Result
from uav_detr.monitoring import recorder as recorder_module
from uav_detr.monitoring.event_detector import DroneEvent, Observation
from uav_detr.monitoring.health import Fault
from uav_detr.monitoring.recorder import Recorder
from uav_detr.utils.manifest import MANIFEST_FILE

NOISE = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
RESULT = Result(np.array([[4, 4, 9, 9.0]]), np.array([0.9]), np.array([0]), ("drone",), np.array([7]))
OBSERVATION = Observation(1.0, RESULT)
FAULT = Fault("connection", "timed out")


def record_alert(recorder, camera="gate", has_end=True):
    event = DroneEvent(next(recorder.event_ids), OBSERVATION, OBSERVATION)
    recorder.record_start(camera, event, NOISE)
    if has_end:
        recorder.record_end(event, "gone")


def record_alerts(directory, count, max_disk_mb=None):
    with Recorder(directory, max_disk_mb) as recorder:
        for _ in range(count):
            record_alert(recorder)


def count_snapshots(directory):
    return len(list(directory.glob("snapshots/*.jpg")))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("tail", [b"", b'{"event": "sta', b"\0" * 40])
def test_a_restart_repairs_the_log_ends_open_events_and_continues_the_ids(out, read_events, tail):
    with Recorder(out) as recorder:
        record_alert(recorder)
        record_alert(recorder, has_end=False)
        recorder.record_fault("roof", None, FAULT)
    with (out / "events.jsonl").open("ab") as file:
        file.write(tail)
    with Recorder(out) as recorder:
        assert recorder.log.faults == {"roof": "connection"}
        recorder.end_interrupted_events()
        record_alert(recorder)
    expected = [(5, "end", 2, "restart"), (6, "start", 3, None), (7, "end", 3, "gone")]
    assert read_events("id", "event", "track", "reason")[4:] == expected


def test_a_snapshot_that_a_kill_interrupted_is_removed(out):
    with Recorder(out) as recorder:
        record_alert(recorder)
        recorder.manifest.claim(out / "snapshots/000002-gate-20270101T000000Z.jpg")
        (partial := out / "snapshots/.000002-gate-20270101T000000Z.jpg.partial").touch()
    record_alerts(out, 0)
    assert not partial.exists()


def test_ids_continue_after_the_log_and_the_snapshots_are_removed(out, read_events):
    record_alerts(out, 2)
    for path in [out / "events.jsonl", *out.glob("*/*.jpg")]:
        path.unlink()
    record_alerts(out, 1)
    assert read_events("id", "track") == [(5, 3), (6, 3)]


def test_an_edited_log_keeps_its_lines(out):
    record_alerts(out, 1)
    start, end = (out / "events.jsonl").read_bytes().splitlines()
    (out / "events.jsonl").write_bytes(edited := b"\r\n".join([start, b"a note", b"[1]", b"", end]))
    with Recorder(out) as recorder:
        recorder.record_fault("gate", 2.0, FAULT)
    kept, _, added = (out / "events.jsonl").read_bytes().rstrip().rpartition(b"\n")
    assert kept == edited and json.loads(added)["id"] == 3


def test_the_directory_stays_within_its_limit_by_deleting_only_its_own_oldest_files(out, read_events):
    (out / "snapshots").mkdir(parents=True)
    (foreign := out / "snapshots/000001-gate-20270101T000000Z.jpg").write_text("the user's")
    for max_disk_mb in (0.2, None):
        with Recorder(out, max_disk_mb) as recorder:
            for _ in range(20):
                record_alert(recorder, "../a/gate")
                assert sum(path.stat().st_size for path in out.rglob("*.*")) <= 200_000
    records = [json.loads(line) for line in (out / "events.1.jsonl").read_bytes().splitlines()] + read_events()
    assert [record["id"] for record in records] == list(range(81 - len(records), 81)) and 25 < len(records) < 80
    assert foreign.exists() and not (out / records[0]["snapshot"]).exists()
    assert records[-1]["track"] == 40 and (out / records[-1]["snapshot"]).parent == foreign.parent
    assert all((out / record[key]).exists() for record in records[-6:] for key in ("snapshot", "drawn"))


def test_a_directory_remembers_a_limit_above_the_default(out, monkeypatch, caplog):
    monkeypatch.setattr(recorder_module, "DEFAULT_MAX_DISK_MB", 0.05)
    record_alerts(out, 10, max_disk_mb=5)
    record_alerts(out, 1)
    assert count_snapshots(out) == 11
    record_alerts(out, 0, max_disk_mb=0.1)
    assert 0 < count_snapshots(out) < 11 and "oldest images to fit max_disk_mb=0.1" in caplog.text


def test_a_directory_without_a_manifest_continues_and_the_default_limit_deletes_nothing(out, monkeypatch, read_events):
    monkeypatch.setattr(recorder_module, "DEFAULT_MAX_DISK_MB", 0.05)
    record_alerts(out, 10, max_disk_mb=5)
    (out / MANIFEST_FILE).unlink()
    for _ in range(2):
        with pytest.raises(UserError, match="give --max-disk-mb once"):
            record_alerts(out, 1)
    record_alerts(out, 1, max_disk_mb=5)
    assert count_snapshots(out) == 11 and read_events("id", "track")[-1] == (22, 11)


def test_on_a_full_disk_alerts_are_still_sent_and_are_logged_later(out, read_events, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    sent = []
    with Recorder(out) as recorder:
        recorder.listeners.append(sent.append)
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", raise_disk_full)
            record_alert(recorder)
            recorder.write_status({"cameras": {}})
            assert read_events() == [] and (sent[0]["event"], sent[0]["snapshot"]) == ("start", None)
        recorder.write_status({"cameras": {}})
        assert read_events() == sent and len(sent) == 2


def test_two_runs_do_not_share_a_directory(out):
    with Recorder(out), pytest.raises(UserError, match="another watch"):
        record_alerts(out, 0)


@pytest.mark.parametrize("name", ["events.jsonl", "events.1.jsonl", "status.json"])
def test_the_files_of_another_program_are_not_replaced(out, name):
    out.mkdir()
    (out / name).write_text('{"event": "login", "user": "ann"}')
    with pytest.raises(UserError, match=f"{name} was not written by this command"):
        record_alerts(out, 0)
