"""Opening a file, a camera or a network stream with FFmpeg.

FFmpeg's errors quote the URL with its password, so only their cause is reported.
"""

import errno
import socket
import ssl
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import av
from av.container import InputContainer

from ..errors import UserError
from .sources import Source

# Seconds that a server may take to respond, and to send the next packet.
OPEN_TIMEOUT = 10.0
READ_TIMEOUT = 5.0
TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
# PyAV before version 19, which Python 3.10 cannot install, needs this to open a video whose tags are not UTF-8.
METADATA_OPTIONS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
# A stream gets the options of every protocol, since a URL may redirect to another one.
warnings.filterwarnings("ignore", "The demuxer did not use these options", UserWarning, __name__)


class AuthenticationError(UserError):
    """The server rejected the credentials."""


@dataclass(frozen=True)
class ConnectionOptions:
    """Options of a network stream.

    Attributes:
        transport: RTSP's. "auto" prefers TCP, because a lost UDP packet corrupts the following frames.
        certificate: A PEM file to trust instead of the system's authorities. A server certificate in it is pinned: it
            is accepted whichever host it names.
    """

    transport: Literal["auto", "tcp", "udp"] = "auto"
    certificate: str | None = None


def open_container(source: Source, options: ConnectionOptions | None = None) -> InputContainer:
    """Return the open container. Raise `UserError` with the cause if it cannot be opened."""
    try:
        if source.is_file:
            # The prefix keeps a colon in the name from being parsed as a protocol.
            return av.open(f"file:{Path(source.location).absolute()}", **METADATA_OPTIONS)
        if source.kind == "camera":
            return _open_camera(source)
        if "://" not in source.location:  # an SDP file, which describes a stream
            sdp_options = {"protocol_whitelist": "file,udp,rtp", "analyzeduration": "1000000"}
            timeout = OPEN_TIMEOUT, READ_TIMEOUT
            return av.open(f"file:{source.path}", "r", "sdp", container_options=sdp_options, timeout=timeout)
        return _open_stream(source, options or ConnectionOptions())
    except (av.FFmpegError, OSError) as error:
        is_rejected = isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError)
        error_type = AuthenticationError if is_rejected else UserError
        raise error_type(f"{source.name}: cannot be opened as a video ({describe_error(error)})") from None


def describe_error(error: av.FFmpegError | OSError) -> str:
    """Return the cause of `error` without the URL."""
    return "timed out" if isinstance(error, av.ExitError | TimeoutError) else str(error.strerror)


def _open_camera(source: Source) -> InputContainer:
    if sys.platform == "darwin":
        return av.open(source.location, format="avfoundation", options={"framerate": "30"})
    if sys.platform != "linux":
        raise UserError(f"{source.name}: local cameras are supported on Linux and macOS only; use a stream URL")
    device = f"/dev/video{source.location}" if source.location.isdecimal() else source.location
    return av.open(device, format="v4l2")


def _open_stream(source: Source, options: ConnectionOptions) -> InputContainer:
    scheme = source.location.partition(":")[0]
    ffmpeg_options = {"rtsp_flags": "prefer_tcp", "analyzeduration": "1000000", "tls_verify": "1"}
    if options.transport != "auto":
        ffmpeg_options["rtsp_transport"] = options.transport
    # PyAV's FFmpeg was built with another system's certificate paths.
    if ca_file := options.certificate or ssl.get_default_verify_paths().cafile:
        ffmpeg_options["ca_file"] = ca_file

    def open_url(**overrides: str) -> InputContainer:
        timeout = OPEN_TIMEOUT, READ_TIMEOUT
        url = source.location
        return av.open(url, container_options=ffmpeg_options | overrides, timeout=timeout, **METADATA_OPTIONS)

    try:
        return open_url()
    except av.FFmpegError as error:
        # Some UDP-only cameras accept a request for TCP and then reply with a UDP transport.
        if scheme == "rtsp" and options.transport == "auto" and isinstance(error, av.InvalidDataError):
            return open_url(rtsp_transport="udp")
        if scheme in TLS_PORTS and error.errno == errno.EIO:
            return open_url(verifyhost=_get_certificate_host(source, ca_file))
        raise


def _get_certificate_host(source: Source, ca_file: str | None) -> str:
    """Return the host name against which FFmpeg should verify the server: its certificate's own, if that is pinned.

    Raise `UserError` if the certificate is not trusted, since FFmpeg reports every TLS failure as an I/O error.
    """
    url = urlsplit(source.location)
    pinned = _read_certificates(ca_file) if ca_file else []
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN

    def fetch_certificate(check_hostname: bool) -> tuple[bytes | None, dict[str, Any]]:
        context.check_hostname = check_hostname
        with (
            socket.create_connection((url.hostname, url.port or TLS_PORTS[url.scheme]), OPEN_TIMEOUT) as connection,
            context.wrap_socket(connection, server_hostname=url.hostname) as tls,
        ):
            return tls.getpeercert(binary_form=True), tls.getpeercert() or {}

    try:
        certificate, fields = fetch_certificate(check_hostname=False)
        if certificate not in pinned:
            fetch_certificate(check_hostname=True)
            return str(url.hostname)
    except ssl.SSLCertVerificationError as error:
        raise UserError(
            f"{source.name}: its TLS certificate is rejected ({error.verify_message}); to pin the camera's own "
            "certificate, name its PEM file in the site file's `certificate` or in SSL_CERT_FILE"
        ) from None
    names = [value for kind, value in fields.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
    names += [value for part in fields.get("subject", ()) for kind, value in part if kind == "commonName"]
    return names[0] if names else str(url.hostname)


def _read_certificates(path: str) -> list[bytes]:
    """Return the DER encoding of each certificate in a PEM file."""
    blocks = Path(path).read_text("latin-1").split(ssl.PEM_HEADER)[1:]
    return [ssl.PEM_cert_to_DER_cert(ssl.PEM_HEADER + "".join(block.partition(ssl.PEM_FOOTER)[:2])) for block in blocks]
