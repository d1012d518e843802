import json
import threading
import time
from http.server import BaseHTTPRequestHandler

import cv2
import pytest

from uav_detr.inference import detector

from ..inference import conftest as inference_fixtures

blob_runtime = inference_fixtures.blob_runtime
draw_patches = inference_fixtures.draw_patches
write_clip = inference_fixtures.write_clip

TIMEOUT = 30


@pytest.fixture
def wait_until():
    def wait_until(condition):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            assert time.monotonic() < deadline, f"the condition was not met within {TIMEOUT} s"
            time.sleep(0.02)

    return wait_until


@pytest.fixture
def read_events(tmp_path):
    def read_events(*keys, directory="out"):
        """Return the log's records, or a tuple of these keys for each."""
        path = tmp_path / directory / "events.jsonl"
        records = [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
        return [tuple(record.get(key) for key in keys) for record in records] if keys else records

    return read_events


@pytest.fixture
def run_watch(cli, monkeypatch, blob_runtime):
    """Return `cli` for the `watch` command, with the blob runtime as its model."""
    monkeypatch.setattr(detector, "open_runtime", lambda *_, **__: blob_runtime())
    return lambda *args: cli("watch", *args)


class SiteHandler(BaseHTTPRequestHandler):
    """GET serves one of `server.files`, or Motion JPEG of one of `server.streams`. POST gives `server.responses`."""

    timeout = TIMEOUT

    def do_GET(self):
        name = self.path.strip("/").partition("?")[0]
        self.server.gets.append(name)
        if content := self.server.files.get(name):
            self.send_response(200)
            if self.server.sends_length:
                self.send_header("Content-Length", len(content))
            self.end_headers()
            return self.wfile.write(content)
        if self.server.streams.get(name) is None:
            return self.send_error(503)
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
        self.end_headers()
        for _ in range(TIMEOUT * 25):
            if (image := self.server.streams[name]) is None or self.server.closing.wait(1 / 25):
                break
            if not isinstance(image, str):  # "stall"
                jpeg = cv2.imencode(".jpg", image)[1].tobytes()
                header = b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                self.wfile.write(header + jpeg + b"\r\n")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = self.server.responses.pop(0) if self.server.responses else self.server.default_response
        self.server.posts.append((self.path, self.headers, body))
        if response == "stall":
            return self.server.closing.wait(TIMEOUT)
        if isinstance(response, bytes):  # the start of a response whose remainder trickles
            self.wfile.write(response)
            for _ in range(TIMEOUT * 20):
                if self.server.closing.wait(0.05):
                    break
                self.wfile.write(b"x")
            return None
        self.send_response(response)
        self.send_header("Location", "/elsewhere")
        if response == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(start_server):
    server = start_server(SiteHandler)
    server.streams = {}
    server.files = {}
    server.sends_length = True
    server.responses = []
    server.default_response = 200
    server.posts = []
    server.gets = []
    server.closing = threading.Event()
    server.url = f"http://admin:hunter2@127.0.0.1:{server.port}"
    server.handle_error = lambda *_: None  # a client that disconnects
    yield server
    server.closing.set()
