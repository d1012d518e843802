"""Streams, from servers that these tests start on the loopback interface."""

import base64
import contextlib
import http.server
import math
import re
import signal
import socket
import socketserver
import struct
import subprocess
import sys
import threading
import time
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from uav_detr.errors import UserError
from uav_detr.media.live import LiveFeed
from uav_detr.media.sources import find_sources
from uav_detr.media.video import Video

PASSWORD = "hunter2"
LOGIN = base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
RATE = 100
SDP = "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"


class CameraHandler(socketserver.StreamRequestHandler):
    """Asks for a password, then sends the next of `server.plan`'s lists of frames: Motion JPEG, or H.264 over RTSP."""

    def handle(self):
        with contextlib.suppress(OSError):
            while request := b"".join(iter(lambda: self.rfile.readline().rstrip(b"\r\n"), b"")).decode():
                if request.startswith("GET"):
                    return self.serve_http(request)
                if self.serve_rtsp(request):
                    return None

    def send_reply(self, *lines, body=""):
        self.wfile.write("\r\n".join([*lines, "", body]).encode())

    def iter_frames(self):
        for image in self.server.plan.pop(0):
            yield image
            time.sleep(1 / RATE)
        if self.server.stalls:
            self.rfile.read()  # silent until the client gives up

    def serve_http(self, request):
        if not self.server.plan:
            return self.send_reply("HTTP/1.0 503 Service Unavailable")
        if LOGIN not in request:
            return self.send_reply("HTTP/1.0 401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"')
        self.send_reply("HTTP/1.0 200 OK", "Content-Type: multipart/x-mixed-replace; boundary=next")
        for image in self.iter_frames():
            jpeg = cv2.imencode(".jpg", image)[1].tobytes()
            self.wfile.write(b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg))
            self.wfile.write(jpeg + b"\r\n")

    def serve_rtsp(self, request):
        sequence_header = re.search(r"CSeq: \d+", request)[0]
        if not self.server.plan:
            return self.send_reply("RTSP/1.0 503 Service Unavailable", sequence_header)
        if LOGIN not in request:
            return self.send_reply(
                "RTSP/1.0 401 Unauthorized", sequence_header, 'WWW-Authenticate: Basic realm="camera"'
            )
        body = SDP * request.startswith("DESCRIBE")
        transport = "Transport: RTP/AVP/TCP;unicast;interleaved=0-1"
        self.send_reply(
            "RTSP/1.0 200 OK", sequence_header, "Session: 1", transport, f"Content-Length: {len(body)}", body=body
        )
        if not request.startswith("PLAY"):
            return False
        codec, sent = av.CodecContext.create("libx264", "w"), 0
        codec.width, codec.height, codec.pix_fmt, codec.time_base = 64, 64, "yuv420p", Fraction(1, RATE)
        codec.options = {"tune": "zerolatency"}
        for index, image in enumerate(self.iter_frames()):
            (packet,) = codec.encode(av.VideoFrame.from_ndarray(image, "bgr24"))
            units = re.split(b"\0?\0\0\1", bytes(packet))[1:]
            for unit in units:
                rtp = struct.pack(">BBHII", 128, 96 + 128 * (unit is units[-1]), sent, index * 90_000 // RATE, 1) + unit
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(rtp)) + rtp)
                sent += 1
        return True


@pytest.fixture
def serve_camera(start_server, draw_patches):
    """Return a function that gives the URL of a camera, which disconnects after each of `lengths` frames."""
    server = start_server(CameraHandler)

    def serve_camera(scheme, *lengths, password=PASSWORD, stalls=False):
        server.stalls = stalls
        server.plan = [[draw_patches(64, 64, (16, 16, 32, 32))] * length for length in lengths]
        return f"{scheme}://admin:{password}@127.0.0.1:{server.port}/video?key={password}"

    return serve_camera


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_stream_reconnects_and_is_reported_when_it_stays_away(
    predict, read_detections, serve_camera, tmp_path, scheme
):
    status, summary, err = predict(serve_camera(scheme, 40, 40), "--reconnect", 0.3, "--track")
    assert status == 1 and summary["reconnections"] == 1 and "did not come back" in summary["failures"][0]
    assert 70 < summary["frames"] + summary["dropped"] == read_detections()[-1]["frame"] + 1 <= 80
    times = [line["time"] for line in read_detections()]
    assert times == sorted(set(times)) and all(len(line["detections"]) == 1 for line in read_detections())
    with av.open(tmp_path / "work_dirs/predict/drawn/stream.mp4") as video:
        assert len(list(video.decode())) == summary["frames"]
    written = [str(path).encode() + path.read_bytes() for path in tmp_path.rglob("*.*")]
    assert PASSWORD not in f"{summary}{err}{written}"


def test_a_camera_that_falls_silent_is_reconnected(predict, serve_camera, monkeypatch):
    monkeypatch.setattr("uav_detr.media.connection.READ_TIMEOUT", 0.5)
    _, summary, err = predict(serve_camera("http", 40, 40, stalls=True), "--reconnect", 0.2, "--no-draw")
    assert summary["reconnections"] == 1 and "timed out" in err


def test_a_slow_reader_gets_the_newest_frame(serve_camera):
    feed = LiveFeed(Video(*find_sources([serve_camera("rtsp", 3000)])))
    with closing(feed.iter_frames()) as frames:
        first = next(frames)
        while feed.dropped < first.index + 20:
            time.sleep(0.01)
        later = next(frames)
    assert later.index > first.index + 20
    assert later.time - first.time == pytest.approx((later.index - first.index) / RATE, abs=0.05)


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_wrong_password_fails_at_once_and_is_not_shown(predict, serve_camera, scheme):
    status, summary, err = predict(serve_camera(scheme, 5, password="wrong-one"))
    assert status == 1 and "401" in err and "wrong-one" not in f"{summary}{err}"
    assert not list(Path("work_dirs/predict").glob("[!.]*"))  # only the hidden manifest


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_rejected_password_backs_off(serve_camera, scheme):
    feed = LiveFeed(*find_sources([serve_camera(scheme, 5, password="wrong-one")]), persistent=True)
    delays = []

    def record_delay(delay):
        delays.append(delay)
        return len(delays) == 5

    feed._closed.wait = record_delay
    with pytest.raises(UserError, match="401"):
        list(feed.iter_frames())
    assert delays == [5, 60, 300, 900, 900]


def test_a_server_that_is_off_is_named(predict):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        url = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        status, _, err = predict(url)
    assert status == 1 and f"{url}: cannot be opened" in err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_stream_with_its_files_whole(predict, serve_camera, tmp_path, request, number):
    def interrupt():
        results = tmp_path / "work_dirs/predict/detections.jsonl"
        while not (results.exists() and results.read_text().count("\n") >= 3):
            time.sleep(0.01)
        signal.raise_signal(number)

    # Were the command to leave the signal alone, its default action would end pytest without a word.
    def fail_test(*_):
        pytest.fail("the signal was not handled")

    previous_handler = signal.signal(number, fail_test)
    request.addfinalizer(lambda: signal.signal(number, previous_handler))
    threading.Thread(target=interrupt, daemon=True).start()
    status, summary, _ = predict(serve_camera("rtsp", 3000))
    with av.open(tmp_path / "work_dirs/predict/drawn/stream.mp4") as video:
        assert status == 0 and len(list(video.decode())) == summary["frames"] >= 3
    assert signal.getsignal(number) is fail_test


def test_a_camera_that_is_off_at_first_is_awaited_without_blocking(serve_camera):
    wake = threading.Event()
    with LiveFeed(*find_sources([serve_camera("http")]), math.inf, wake=wake) as feed:
        assert wake.wait(10) and feed.poll_frame() is None and feed.is_down
        assert "5XX" in feed.last_error and PASSWORD not in feed.last_error
        serve_camera("http", 3000)
        while (frame := feed.poll_frame()) is None:
            wake.clear()
            assert wake.wait(10)
        assert (feed.is_down, feed.outage_count, feed.reconnections) == (False, 1, 0)
        assert frame.clock == pytest.approx(time.time(), abs=60)


def test_a_program_that_leaves_a_stalled_stream_ends_only_after_its_thread(serve_camera):
    program = """if True:
        import atexit, sys, threading
        atexit.register(lambda: print(threading.active_count()))
        from uav_detr.media import connection, frame_reader, live, sources
        connection.READ_TIMEOUT = 1.0
        live.JOIN_TIMEOUT = 0.0
        for frame in frame_reader.read_source_frames(*sources.find_sources(sys.argv[1:])):
            if frame.index == 39:
                break
    """
    done = subprocess.run(
        [sys.executable, "-c", program, serve_camera("http", 40, stalls=True)], capture_output=True, timeout=60
    )
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, [b"1"], b"")


class DownloadHandler(http.server.BaseHTTPRequestHandler):
    """Sends `server.content`, without ranges."""

    def do_GET(self):
        self.send_response(200)
        if self.server.sends_length:
            self.send_header("Content-Length", len(self.server.content))
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(self.server.content)
            while self.server.repeats:
                self.wfile.write(self.server.content)
                time.sleep(0.01)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve_file(start_server):
    server = start_server(DownloadHandler)

    def serve_file(path, sends_length=False, repeats=False):
        server.content, server.sends_length, server.repeats = path.read_bytes(), sends_length, repeats
        return f"http://127.0.0.1:{server.port}/{path.name}"

    return serve_file


@pytest.mark.parametrize("sends_length", [True, False])
@pytest.mark.parametrize("name", ["a.ts", "a.h264", "a.flv"])
def test_a_file_on_a_server_is_read_once_and_whole(
    predict, serve_file, write_clip, draw_patches, tmp_path, monkeypatch, name, sends_length
):
    monkeypatch.setattr("uav_detr.media.video.PROBE_SECONDS", 30)
    url = serve_file(
        write_clip(tmp_path / name, [draw_patches(64, 64, (i, 8, i + 8, 16)) for i in range(50)]), sends_length
    )
    status, summary, _ = predict(url, "--no-draw")
    assert (status, summary["frames"], summary["dropped"], summary["reconnections"]) == (0, 50, 0, 0)
    assert [frame.index for frame in LiveFeed(*find_sources([url])).iter_frames()] == list(range(50))


def test_a_long_file_without_a_length_is_not_replayed(serve_file, write_clip, draw_patches, tmp_path, monkeypatch):
    monkeypatch.setattr("uav_detr.media.video.PROBE_BYTES", 0)
    wake = threading.Event()
    url = serve_file(write_clip(tmp_path / "a.ts", [draw_patches(64, 64)] * 30, rate=1))
    with LiveFeed(*find_sources([url]), wake=wake) as feed, pytest.raises(UserError, match="download it first"):
        while not feed.outage_count:
            time.sleep(0.01)
        while not feed.reconnections and wake.wait(10):
            wake.clear()
            feed.poll_frame()
    assert feed.dropped == 29


def test_a_stream_that_cannot_be_decoded_fails(predict, serve_file, write_clip, tmp_path, monkeypatch):
    monkeypatch.setattr("uav_detr.media.video.DECODE_TIMEOUT", 0.1)
    monkeypatch.setattr("uav_detr.media.video.PROBE_BYTES", 0)
    noise = list(np.random.default_rng(0).integers(0, 256, (40, 64, 64, 3), np.uint8))
    path = write_clip(tmp_path / "a.ts", noise)
    path.write_bytes(path.read_bytes().replace(b"\0\0\1\x68", b"\0\0\1\x6c"))  # no picture parameter sets
    status, summary, _ = predict(serve_file(path, repeats=True), "--reconnect", 0)
    assert status == 1 and "no frame that can be decoded" in summary["failures"][0]
