"""RTSP transports and TLS certificates, against a mock camera on the loopback interface."""

import re
import shutil
import socket
import socketserver
import ssl
import struct
import subprocess
import time
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import pytest

from uav_detr.errors import UserError
from uav_detr.media.connection import ConnectionOptions
from uav_detr.media.sources import find_sources
from uav_detr.media.video import Video

SDP = "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"


def generate_rtp_packets():
    codec = av.CodecContext.create("libx264", "w")
    codec.width = codec.height = 64
    codec.pix_fmt = "yuv420p"
    codec.time_base = Fraction(1, 25)
    codec.options = {"tune": "zerolatency", "g": "5"}
    sequence = 0
    for index in range(500):
        (packet,) = codec.encode(av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8), "bgr24"))
        units = re.split(b"\0?\0\0\1", bytes(packet))[1:]
        for unit in units:
            yield struct.pack(">BBHII", 128, 96 + 128 * (unit is units[-1]), sequence, index * 3600, 1) + unit
            sequence += 1
        time.sleep(0.005)


class RtspHandler(socketserver.BaseRequestHandler):
    """With `server.is_udp_only`, it accepts a request for TCP and replies with a UDP transport."""

    def handle(self):
        context = self.server.tls_context
        with suppress(OSError), context.wrap_socket(self.request, True) if context else self.request as link:
            while request := link.recv(4096).decode():
                body = SDP * request.startswith("DESCRIBE")
                headers = [re.search(r"CSeq: \d+", request)[0], "Session: 1", f"Content-Length: {len(body)}"]
                if request.startswith("SETUP"):
                    transport = re.search(r"Transport: (.*)\r", request)[1]
                    port = re.search(r"client_port=(\d+)", transport)
                    self.server.transports.append("udp" if port else "tcp")
                    is_mismatched = self.server.is_udp_only and not port
                    headers.append("Transport: " + ("RTP/AVP;unicast;client_port=0-1" if is_mismatched else transport))
                link.sendall("\r\n".join(["RTSP/1.0 200 OK", *headers, "", body]).encode())
                if request.startswith("PLAY"):
                    return self.send_video(link, port and int(port[1]))

    def send_video(self, link, udp_port):
        with socket.socket(type=socket.SOCK_DGRAM) as udp:
            for packet in generate_rtp_packets():
                if udp_port:
                    udp.connect(("127.0.0.1", udp_port))  # so that sending fails once the client has closed its port
                    udp.send(packet)
                else:
                    link.sendall(struct.pack(">cBH", b"$", 0, len(packet)) + packet)


@pytest.fixture
def camera(start_server):
    server = start_server(RtspHandler)
    server.tls_context = None
    server.is_udp_only = False
    server.transports = []
    return server


def read_frame_shape(camera, **options):
    url = f"{'rtsps' if camera.tls_context else 'rtsp'}://admin:hunter2@127.0.0.1:{camera.port}/live"
    with Video(*find_sources([url]), ConnectionOptions(**options)) as video:
        return next(video.iter_frames()).image.shape


@pytest.mark.parametrize(
    ("is_udp_only", "transport", "expected"),
    [(False, "auto", ["tcp"]), (False, "udp", ["udp"]), (True, "auto", ["tcp", "udp"])],
)
def test_tcp_is_preferred_and_udp_is_the_fallback(camera, is_udp_only, transport, expected):
    camera.is_udp_only = is_udp_only
    assert read_frame_shape(camera, transport=transport) == (64, 64, 3) and camera.transports == expected


@pytest.fixture
def make_certificate(tmp_path, camera):
    """Return a function that makes the camera serve a new certificate for another host, and gives its PEM file."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")

    def make_certificate(name, *arguments):
        certificate = tmp_path / f"{name}.pem"
        key = tmp_path / f"{name}.key"
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
        command += ["-subj", f"/CN={name}.example", "-keyout", key, "-out", certificate, *arguments]
        subprocess.run(command, check=True, capture_output=True)
        camera.tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        camera.tls_context.load_cert_chain(certificate, key)
        return str(certificate)

    return make_certificate


@pytest.mark.parametrize("arguments", [[], ["-addext", "subjectAltName=DNS:console.example"]])
def test_a_pinned_certificate_is_accepted_whichever_host_it_names(camera, make_certificate, monkeypatch, arguments):
    certificate = make_certificate("camera", *arguments)
    assert read_frame_shape(camera, certificate=certificate) == (64, 64, 3)
    monkeypatch.setenv("SSL_CERT_FILE", certificate)
    assert read_frame_shape(camera) == (64, 64, 3)


def test_a_certificate_that_is_not_pinned_is_rejected_with_the_cause(camera, make_certificate, tmp_path):
    authority = make_certificate("authority")
    make_certificate("other")
    for certificate in (None, authority):
        with pytest.raises(UserError, match=r"self.signed.*to pin") as caught:
            read_frame_shape(camera, certificate=certificate)
        assert "hunter2" not in str(caught.value)
    signed = make_certificate("signed", "-CA", authority, "-CAkey", tmp_path / "authority.key")
    with pytest.raises(UserError, match="mismatch"):
        read_frame_shape(camera, certificate=authority)
    assert camera.transports == []
    assert read_frame_shape(camera, certificate=signed) == (64, 64, 3)
