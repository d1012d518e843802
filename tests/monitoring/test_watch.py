"""The whole command, on generated clips and on cameras that these tests serve on the loopback interface."""

import base64
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import pytest

from uav_detr import Detector, watch
from uav_detr.media import connection, live
from uav_detr.monitoring import camera_worker, health, scheduler, webhook

BOX = (20, 36, 28, 44)


@pytest.fixture(autouse=True)
def disable_health_timeouts(monkeypatch):
    """The generated frames are black and constant, and a busy machine analyzes few of them."""
    for name in ("BLACK_TIMEOUT", "FROZEN_TIMEOUT", "RATE_WINDOW"):
        monkeypatch.setattr(health, name, 1000)


@pytest.fixture
def make_clip(tmp_path, write_clip, draw_patches):
    def make_clip(name, *durations, rate=10, color=(0, 0, 255), size=64):
        """Write a clip with a drone for the first of `durations` in seconds, none for the second, and so on."""
        frames = [draw_patches(size, size, np.multiply(BOX, size / 64), color=color), draw_patches(size, size)]
        images = [frames[index % 2] for index, seconds in enumerate(durations) for _ in range(round(seconds * rate))]
        return write_clip(tmp_path / name, images, rate)

    return make_clip


@contextmanager
def start_watch(*args, **options):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(watch, *args, stop=stop, **options)
        finally:
            stop.set()


def test_files_give_one_start_and_one_end_for_each_drone(run_watch, make_clip, read_events, tmp_path):
    clips = [make_clip("gate.mp4", 2, 2, 2, 6), make_clip("roof.mp4", 0, 1, 3)]
    status, summary, _ = run_watch(*clips, make_clip("bird.mp4", 3, color=(255, 0, 0)), "--out", "out", "--fov", 60)
    assert status == 0 and summary["events"] == 2
    frame_counts = {name: camera["frames"] for name, camera in summary["cameras"].items()}
    assert frame_counts == {"gate": 120, "roof": 40, "bird": 30}
    assert sorted(read_events("camera", "time", "event", "name", "duration", "reason")) == [
        ("gate", 1.0, "start", "drone", None, None),
        ("gate", 5.9, "end", "drone", 4.9, "gone"),
        ("roof", 2.0, "start", "drone", None, None),
        ("roof", 3.9, "end", "drone", 1.9, "source ended"),
    ]
    assert len(set(read_events("camera", "track", "snapshot"))) == len(set(read_events("track"))) == 2
    first = read_events()[0]
    assert first["box"] == pytest.approx(BOX, abs=1) and first["score"] > 0.9 and first["bearing_deg"] < 0
    assert datetime.fromisoformat(first["clock"]).utcoffset() == timedelta(0)
    plain, drawn = (cv2.imread(str(tmp_path / "out" / first[key])) for key in ("snapshot", "drawn"))
    assert plain[40, 24, 2] > 200 and plain[..., 1].max() < 80 < drawn[..., 1].max()


def test_the_events_are_the_same_at_fifteen_and_at_three_frames_per_second(run_watch, make_clip, read_events):
    path = make_clip("gate.mp4", 0.4, 2, 3, 3, 2, 6, 3, rate=15)
    for rate in (15, 3):
        summary = run_watch(path, "--out", rate, "--max-fps", rate)[1]
        assert summary["cameras"]["gate"]["frames"] == np.ceil(19.4 * rate)
        assert read_events("event", "track", directory=str(rate)) == [
            ("start", 1),
            ("end", 1),
            ("start", 2),
            ("end", 2),
        ]


def test_a_site_gives_each_camera_its_own_settings(run_watch, make_clip, read_events, tmp_path):
    make_clip("site/clip.mp4", 1.5)
    settings = {"plain": "", "masked": "masks: [[16, 32, 32, 48]]", "large": "min_size: 12", "small": "max_size: 5"}
    settings |= {"birds": "classes: [bird]", "ranged": "fov: 60, span: 0.4", "tiled": "tile: 32", "कैमरा": "rotate: 90"}
    cameras = "".join(f"  {name}: {{source: clip.mp4, {text}}}\n" for name, text in settings.items())
    (tmp_path / "site/site.yaml").write_text(f"out: ../out\ncameras:\n{cameras}", encoding="utf-8")
    assert run_watch("site/site.yaml")[0] == 0
    starts = {record["camera"]: record for record in read_events() if record["event"] == "start"}
    assert starts.keys() == {"plain", "ranged", "tiled", "कैमरा"}
    assert starts["ranged"]["range_m"] == pytest.approx(2.8, rel=0.2) and "range_m" not in starts["plain"]
    assert starts["कैमरा"]["box"] == pytest.approx((20, 20, 28, 28), abs=1)


def test_a_pixel_mask_still_applies_after_a_restart_at_another_resolution(make_clip, blob_runtime, tmp_path):
    for size in (64, 128):
        clip = make_clip("gate.mp4", 1.5, size=size)
        assert watch(clip, model=blob_runtime(), out=tmp_path / "out", masks=[[16, 32, 32, 48]]).events == 0
    assert watch(clip, model=blob_runtime(), out=tmp_path / "other", masks=[[16, 32, 32, 48]]).events == 1


def test_masks_but_not_size_limits_apply_to_proposals_before_the_models_limit(make_clip, blob_runtime, tmp_path):
    results = []

    class TwoStageRuntime(blob_runtime):
        def detect(self, images, box_filters):
            results.append(box_filters[0](np.array([[2, 2, 6, 6], [40, 40, 44, 44]])).tolist())
            return super().detect(images, box_filters)

    watch(make_clip("a.mp4", 0.2), model=TwoStageRuntime(), out=tmp_path / "out", masks=[[0, 0, 9, 9]], min_size=6)
    assert results == [[False, True]] * 2


def test_a_detector_and_numpy_values_are_accepted(make_clip, blob_runtime, tmp_path):
    clip = make_clip("gate.mp4", 1.5, color=(0, 0, 180))
    detector = Detector(blob_runtime(), threshold=0.9)
    assert watch(clip, model=detector, out=tmp_path / "out").events == 0
    settings = {"threshold": np.float64(0.5), "min_size": np.int64(2), "masks": np.array([[0, 0, 9, 9]])}
    assert watch(clip, model=detector, out=tmp_path / "out", **settings).events == 1


def test_a_damaged_file_fails_alone_and_further_files_are_queued(run_watch, make_clip, read_events, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_OPEN_FILES", 1)
    make_clip("clips/a.mp4", 2)
    make_clip("clips/c.mp4", 2)
    Path("clips/b.mp4").write_bytes(b"no video")
    status, summary, _ = run_watch("clips", "--out", "out")
    assert status == 1 and "b.mp4" in summary["failures"][0]
    assert read_events("camera", "event") == [("a", "start"), ("a", "end"), ("b", "lost"), ("c", "start"), ("c", "end")]


def test_an_error_in_one_camera_or_in_the_callback_stops_no_other(
    server, blob_runtime, draw_patches, make_clip, read_events, wait_until, tmp_path, monkeypatch, caplog
):
    class FailsOnGray(blob_runtime):
        def run(self, images):
            if images.mean() > 100:
                raise RuntimeError("out of memory")
            return super().run(images)

    monkeypatch.setattr(camera_worker, "ERROR_RETRY_DELAY", 0.05)
    monkeypatch.setattr(camera_worker, "RECOVERY_SECONDS", 0.1)
    server.streams["live"] = draw_patches(64, 64) + 128
    cameras = {"live": f"{server.url}/live", "ok": make_clip("ok.mp4", 2).name}
    cameras["covered"] = {"source": "ok.mp4", "masks": [[0, 0, 1, 1]]}
    (tmp_path / "site.yaml").write_text(json.dumps({"out": "out", "cameras": cameras}))
    with start_watch(tmp_path / "site.yaml", model=FailsOnGray(), on_event=lambda _: 1 / 0) as run:
        wait_until(lambda: {("ok", "end"), ("live", "lost")} <= set(read_events("camera", "event")))
        server.streams["live"] = draw_patches(64, 64)
        wait_until(lambda: ("live", "back") in read_events("camera", "event"))
    assert run.result().failures == ["covered: masks cover the whole 64x64 frame"]
    assert read_events("fault", "reason").count(("error", "live: RuntimeError: out of memory")) == 1
    assert "ZeroDivisionError" in caplog.text


def test_a_blind_camera_is_lost_until_it_sees_again(run_watch, make_clip, read_events, monkeypatch):
    monkeypatch.setattr(health, "BLACK_TIMEOUT", 2)
    assert run_watch(make_clip("gate.mp4", 0, 3, 2), "--out", "out")[0] == 0
    expected = [("lost", "black", 2.0), ("start", None, 4.0), ("back", None, 4.0), ("end", None, 4.9)]
    assert read_events("event", "fault", "time") == expected


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["a.mp4"], "--out DIR"),
        (["a.mp4", "--out", "a.mp4"], "is not a directory"),
        (["a.mp4", "gone.mp4", "--out", "out"], "gone.mp4: no such file"),
        (["a.jpg", "--out", "out"], "uav-detr predict"),
        (["a.mp4", "site.yml", "--out", "out"], "must be the only source"),
        (["site.yml"], "site.yml: No such file"),
        (["a.mp4", "--out", "out", "--classes", "kite"], "no class 'kite'; it has drone, bird"),
        (["a.mp4", "--out", "out", "--threshold", "50"], "threshold: expected"),
        (["a.mp4", "--out", "out", "--webhook", "127.0.0.1/hook"], "webhook: expected http"),
    ],
)
def test_a_usage_error_is_reported_before_anything_is_written(run_watch, args, message):
    Path("a.mp4").touch()
    Path("a.jpg").touch()
    status, _, stderr = run_watch(*args)
    assert status == 1 and message in stderr and not Path("out").exists()


def test_cameras_that_are_off_drop_or_stall_are_events_and_block_no_other(
    server, blob_runtime, draw_patches, read_events, wait_until, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(connection, "READ_TIMEOUT", 1.5)
    monkeypatch.setattr(camera_worker, "RECOVERY_SECONDS", 0.1)
    monkeypatch.setattr(webhook, "DRAIN_TIMEOUT", 0.2)
    sky = draw_patches(64, 64)
    drone = draw_patches(64, 64, BOX)
    server.streams = {"off": None, "drops": drone, "stalls": drone, "healthy": sky}
    server.default_response = "stall"
    cameras = {name: f"{server.url}/{name}?key=hunter2" for name in server.streams}
    site = {"cameras": cameras, "out": "out", "webhook": f"{server.url}/hunter2", "confirm": 0.2, "gap": 0.5}
    (tmp_path / "site.yaml").write_text(json.dumps(site))

    def wait_for_events(*expected):
        wait_until(lambda: set(expected) <= set(read_events("camera", "event")))

    with caplog.at_level("INFO"), start_watch(tmp_path / "site.yaml", model=blob_runtime()) as run:
        wait_for_events(("off", "lost"), ("drops", "start"), ("stalls", "start"))
        server.streams |= {"off": sky, "drops": None, "stalls": "stall", "healthy": drone}
        wait_for_events(("healthy", "start"), ("off", "back"), ("drops", "lost"), ("stalls", "lost"), ("drops", "end"))
        server.streams |= {"drops": sky, "stalls": sky}
        wait_for_events(("drops", "back"), ("stalls", "back"), ("stalls", "end"))
    summary = run.result()
    assert [kind for camera, kind in read_events("camera", "event") if camera == "off"] == ["lost", "back"]
    assert {("drops", "camera lost"), ("healthy", "stopped")} <= set(read_events("camera", "reason"))
    assert summary.undelivered == len(read_events()) and server.posts[0][2] == read_events()[0]
    assert not summary.stopped_early
    assert json.loads((tmp_path / "out/status.json").read_text())["cameras"]["healthy"]["frames"] > 10
    written = [str(path).encode() + path.read_bytes() for path in (tmp_path / "out").rglob("*.*")]
    assert "hunter2" not in f"{summary}{caplog.text}{written}{[body for *_, body in server.posts]}"


@pytest.mark.parametrize("sends_length", [True, False])
def test_a_recording_on_a_server_ends_but_a_single_image_is_a_lost_camera(
    server, blob_runtime, draw_patches, make_clip, read_events, wait_until, tmp_path, monkeypatch, caplog, sends_length
):
    monkeypatch.setattr(live, "MAX_RETRY_DELAY", 0.05)
    server.sends_length = sends_length
    server.files["a.mkv"] = make_clip("a.mkv", 3).read_bytes()
    server.files["b.jpg"] = cv2.imencode(".jpg", draw_patches(64, 64))[1].tobytes()
    sources = [f"{server.url}/{name}" for name in server.files]
    with caplog.at_level("INFO"), start_watch(sources, model=blob_runtime(), out=tmp_path / "out") as run:
        wait_until(lambda: server.gets.count("b.jpg") > 6 and len(read_events()) == 3)
    recording, image = run.result().cameras.values()
    assert (recording.frames, recording.losses) == (30, 0) and "single image" in image.trouble
    assert set(read_events("event", "reason")) == {("start", None), ("end", "source ended"), ("lost", image.trouble)}
    assert caplog.text.count("reconnect") == 1


def test_a_slow_model_is_shared_evenly_between_cameras_and_a_file(
    server, blob_runtime, draw_patches, make_clip, tmp_path, wait_until
):
    served = []

    class SlowRuntime(blob_runtime):
        def run(self, images):
            served.append(round(images.mean() / 50))
            server.closing.wait(0.04)
            return super().run(images)

    server.streams = {str(level): draw_patches(64, 64) + 50 * level for level in (1, 2, 3)}
    sources = [*(f"{server.url}/{name}" for name in server.streams), make_clip("long.mp4", 0, 40)]
    with start_watch(sources, model=SlowRuntime(), out=tmp_path / "out") as run:
        wait_until(lambda: {1, 2, 3} <= set(served))
        first = len(served)
        wait_until(lambda: len(served) >= first + 24)
    assert min(np.bincount(served[first : first + 24], minlength=4)) >= 5 and run.result().stopped_early


def test_check_saves_a_frame_with_its_masks_and_posts_a_test_event(run_watch, server, draw_patches, tmp_path):
    server.streams = {"gate": draw_patches(64, 96) + 128, "off": None, "black": draw_patches(64, 64)}
    site = {"out": "out", "webhook": server.url, "webhook_snapshot": "yes", "masks": [[0, 0, 0.5, 0.25]], "rotate": 90}
    cameras = {name: f"{server.url}/{name}" for name in server.streams}
    (tmp_path / "site.yaml").write_text(json.dumps(site | {"cameras": cameras}))
    status, summary, stderr = run_watch("site.yaml", "--check")
    assert status == 1 and summary["images"] == {"gate": "out/check/gate.jpg"} and "hunter2" not in f"{summary}{stderr}"
    assert [failure.partition(":")[0] for failure in summary["failures"]] == ["camera off", "camera black"]
    image = cv2.imread("out/check/gate.jpg").astype(int)
    redness = image[..., 2] - image[..., 0]
    assert image.shape == (96, 64, 3) and redness[12, 16] > 100 and abs(redness[60, 50]) < 10
    ((*_, body),) = server.posts
    assert (
        body["event"] == "test" and base64.b64decode(body["snapshot_base64"]) == Path("out/check/gate.jpg").read_bytes()
    )
    assert not Path("out/events.jsonl").exists()

    (tmp_path / "site.yaml").write_text(json.dumps(site | {"cameras": {"gate": cameras["gate"]}}))
    assert run_watch("site.yaml", "--check")[0] == 0
    server.responses = [401]
    assert "status 401" in run_watch("site.yaml", "--check")[1]["failures"][0]


@pytest.fixture
def exported_model(tmp_path):
    """Return an ONNX model that detects a drone at `BOX`, with the image's peak brightness as its score."""
    from uav_detr.geometry.resize import ResizeRule
    from uav_detr.inference.runtimes.model_info import ModelInfo

    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        brightest (uint8[batch, 64, 64, 3] images) => (float[1, 1, 4] boxes, float[batch, 1, 1] scores)
        <float max_level = {255.0}, int64[3] shape = {-1, 1, 1}> {
            levels = Cast <to = 1> (images)
            peak = ReduceMax <axes = [1, 2, 3]> (levels)
            fraction = Div (peak, max_level)
            scores = Reshape (fraction, shape)
            boxes = Constant <value = float[1, 1, 4] {20, 36, 28, 44}> ()
        }""")
    onnx.helper.set_model_props(model, {"uav_detr": ModelInfo(("UAV",), ResizeRule(64, 64), 0.5).to_json()})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_every_event_is_delivered_in_order_across_an_outage_a_kill_and_a_trickling_receiver(
    server, exported_model, draw_patches, read_events, wait_until, tmp_path
):
    script = """if True:
        import sys
        sys.modules["torch"] = None  # an exported model does not need it
        from uav_detr.cli import main
        from uav_detr.monitoring import health, webhook, webhook_client
        health.RATE_WINDOW = health.FROZEN_TIMEOUT = 1000
        webhook.RETRY_DELAYS = (0.05,)
        webhook_client.MIN_REQUEST_TIMEOUT = 0.5
        sys.exit(main())
    """
    server.streams["gate"] = draw_patches(64, 64, BOX)
    command = [sys.executable, "-c", script, "watch", f"{server.url}/gate", "--model", exported_model]
    command += ["--out", tmp_path / "out", "--confirm", "0.2", "--webhook", server.url]

    def run_until(condition, send_signal):
        with subprocess.Popen(command) as process:
            try:
                wait_until(lambda: condition() or process.poll() is not None)
                send_signal(process)
                return process.wait(30)
            finally:
                process.kill()

    server.default_response = 503
    assert run_until(lambda: len(server.posts) >= 8, subprocess.Popen.kill) == -9
    server.default_response = b"HTTP/1.1 200 OK\r\nX-Slow: "
    server.posts.clear()
    assert run_until(lambda: len(read_events()) == 3, subprocess.Popen.terminate) == 0
    expected = [(1, "start", 1, None), (2, "end", 1, "restart"), (3, "start", 2, None), (4, "end", 2, "stopped")]
    assert read_events("id", "event", "track", "reason") == expected
    posted = [body for *_, body in server.posts]
    assert [body for body, _ in groupby(posted)] == read_events()
