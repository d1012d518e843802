"""One HTTP POST to a webhook, with a deadline. No message contains the URL's path, query or credentials."""

import json
import re
import socket
import threading
import time
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, LocationParseError
from urllib3.util import Url, parse_url

from .. import __version__
from ..errors import UserError
from ..media import redact_url

# Seconds for a whole request. They double after each timeout, so that a slow receiver still gets every event.
MIN_REQUEST_TIMEOUT = 5.0
MAX_REQUEST_TIMEOUT = 60.0


@dataclass(frozen=True)
class PostResult:
    """`error` is None if the receiver took the event, and `status` is None if it sent no response."""

    error: str | None
    status: int | None = None
    retry_after: float = 0.0


class WebhookClient:
    """Posts JSON to `url`. A redirect is an error, as it would drop the body or take the credentials to another host.

    Attributes:
        name: The URL's scheme, host and port.
    """

    def __init__(self, url: str, headers: Mapping[str, str] | None = None) -> None:
        self.name = redact_url(url.strip())
        parts = _parse_http_url(url.strip())
        self._url = parts._replace(auth=None, fragment=None)
        self._headers = urllib3.HTTPHeaderDict(
            urllib3.make_headers(user_agent=f"uav-detr/{__version__}", basic_auth=_get_credentials(parts))
        )
        self._headers["Content-Type"] = "application/json"
        for key, value in (headers or {}).items():
            if not re.fullmatch(r"[\w-]+", key, re.ASCII) or not (value.isascii() and value.isprintable()):
                raise UserError("webhook_headers: expected `Name: value`, each on one line and in ASCII")
            self._headers[key] = value
        self._timeout = MIN_REQUEST_TIMEOUT

    def post(self, body: Mapping[str, object]) -> PostResult:
        """Send one request and return its outcome. The response's body is not read."""
        start_time = time.monotonic()
        try:
            response = self._send_request(json.dumps(body).encode())
        except (HTTPError, OSError, ValueError) as error:
            if time.monotonic() - start_time < self._timeout:
                return PostResult(_describe_error(error))
            result = PostResult(f"timed out after {self._timeout:g} s")
            self._timeout = min(2 * self._timeout, MAX_REQUEST_TIMEOUT)
            return result
        if time.monotonic() - start_time < MIN_REQUEST_TIMEOUT:
            self._timeout = MIN_REQUEST_TIMEOUT
        if 200 <= response.status < 300:
            return PostResult(None, response.status)
        retry_after = None
        with suppress(InvalidHeader):
            retry_after = urllib3.Retry().get_retry_after(response)
        return PostResult(f"it responded with status {response.status}", response.status, retry_after or 0.0)

    def _send_request(self, body: bytes) -> urllib3.BaseHTTPResponse:
        # urllib3's timeout applies to each read, which a receiver that trickles its response never exceeds. So a timer
        # shuts the socket down at the deadline. A status line that has arrived by then still counts.
        connections: list[Any] = []

        def abort_request() -> None:
            for connection in connections:
                with suppress(OSError, AttributeError):  # not yet connected, or already closed
                    connection.sock.shutdown(socket.SHUT_RDWR)

        with self._create_pool_manager() as manager:
            pool = manager.connection_from_url(self._url.url)

            class RecordedConnection(pool.ConnectionCls):  # type: ignore[name-defined]
                def __init__(self, *args: Any, **kwargs: Any) -> None:
                    super().__init__(*args, **kwargs)
                    connections.append(self)

            pool.ConnectionCls = RecordedConnection
            timer = threading.Timer(self._timeout, abort_request)
            timer.daemon = True
            timer.start()
            try:
                options = {"timeout": self._timeout, "retries": False, "preload_content": False}
                response = manager.urlopen("POST", self._url.url, False, body=body, headers=self._headers, **options)
                response.close()
                return response
            finally:
                timer.cancel()

    def _create_pool_manager(self) -> urllib3.PoolManager:
        """Return a manager that honors the `http_proxy`, `https_proxy` and `no_proxy` variables."""
        proxy = urllib.request.getproxies().get(str(self._url.scheme))
        if not proxy or urllib.request.proxy_bypass(str(self._url.netloc)):
            return urllib3.PoolManager()
        parts = parse_url(proxy if "://" in proxy else f"http://{proxy}")
        proxy_headers = urllib3.make_headers(proxy_basic_auth=_get_credentials(parts))
        return urllib3.ProxyManager(parts._replace(auth=None).url, proxy_headers=proxy_headers)


def _parse_http_url(url: str) -> Url:
    with suppress(LocationParseError):  # its message quotes the URL
        parts = parse_url(url)
        if parts.scheme in ("http", "https") and parts.host and parts.port != 0:
            return parts
    raise UserError("webhook: expected http://HOST/... or https://HOST/..., with a password's / ? # as %2F %3F %23")


def _get_credentials(url: Url) -> str | None:
    """Return `user:password` with one character for each UTF-8 byte, since urllib3 encodes it as Latin-1."""
    return unquote(url.auth if ":" in url.auth else f"{url.auth}:", "latin-1") if url.auth else None


def _describe_error(error: BaseException) -> str:
    """Return the operating system's cause. The error's own text may quote the URL."""
    cause: BaseException | None = error
    while cause is not None and not getattr(cause, "strerror", None):
        cause = cause.__cause__ or cause.__context__
    return str(getattr(cause, "strerror", f"no valid response ({type(error).__name__})"))
