import base64
import socket
import time

import pytest

from uav_detr.errors import UserError
from uav_detr.monitoring import webhook, webhook_client
from uav_detr.monitoring.webhook import WebhookSender
from uav_detr.monitoring.webhook_client import WebhookClient
from uav_detr.utils.manifest import OutputManifest


@pytest.fixture
def open_sender(server, tmp_path, monkeypatch):
    """Return a function that makes a sender, as a new run would, for a log that holds `logged_count` events."""
    monkeypatch.setattr(webhook, "RETRY_DELAYS", (0.01,))

    def open_sender(url=server.url, headers=None, logged_count=0, include_snapshot=False):
        records = [{"id": number} for number in range(1, logged_count + 1)]
        manifest = OutputManifest(tmp_path, "watch")
        return WebhookSender(WebhookClient(url, headers), manifest, records, logged_count, include_snapshot)

    return open_sender


def send_events(sender, count):
    with sender:
        for number in range(1, count + 1):
            sender.enqueue({"id": number})
    return sender


def get_posted_ids(server):
    return [body["id"] for *_, body in server.posts]


def test_events_arrive_in_order_with_the_credentials_and_the_headers(server, open_sender):
    url = server.url.replace("hunter2", "p%2Fw@dé") + "/höök?token=a%20b"
    sender = send_events(open_sender(url, {"X-Key": "k"}), 3)
    path, headers, _ = server.posts[0]
    assert get_posted_ids(server) == [1, 2, 3] and sender.undelivered_count == 0
    assert path == "/h%C3%B6%C3%B6k?token=a%20b"
    assert base64.b64decode(headers["Authorization"].removeprefix("Basic ")).decode() == "admin:p/w@dé"
    assert (headers["X-Key"], headers["Content-Type"]) == ("k", "application/json")


@pytest.mark.parametrize("status", [302, 401, 404, 500, 503])
def test_a_failing_receiver_is_retried_until_it_takes_the_event(server, open_sender, caplog, status):
    server.responses = [status] * 8
    sender = send_events(open_sender(f"{server.url}/secret-path"), 2)
    assert get_posted_ids(server) == [1] * 9 + [2] and sender.undelivered_count == 0 and server.gets == []
    assert caplog.text.count(f"status {status}") == 1
    assert "hunter2" not in caplog.text and "secret-path" not in caplog.text


def test_an_event_whose_content_is_rejected_does_not_block_later_ones(server, open_sender, caplog):
    server.responses = [422] * 3
    sender = send_events(open_sender(), 2)
    assert get_posted_ids(server) == [1, 1, 1, 2] and sender.undelivered_count == 1
    assert "event 1 is skipped" in caplog.text


def test_retry_after_is_honored(server, open_sender):
    server.responses = [429]
    start_time = time.monotonic()
    send_events(open_sender(), 1)
    assert get_posted_ids(server) == [1, 1] and time.monotonic() - start_time >= 1


@pytest.mark.parametrize("response", ["stall", b"HTTP/1.1 "])
def test_a_request_without_a_status_is_aborted_at_the_deadline(server, open_sender, monkeypatch, caplog, response):
    monkeypatch.setattr(webhook_client, "MIN_REQUEST_TIMEOUT", 0.3)
    server.responses = [response]
    sender = send_events(open_sender(), 2)
    assert get_posted_ids(server)[:2] == [1, 1] and sender.undelivered_count == 0
    assert "timed out after 0.3 s" in caplog.text


def test_a_restart_resumes_after_the_last_delivered_event(server, open_sender, monkeypatch):
    server.responses = [200]
    server.default_response = 503
    with monkeypatch.context() as patch:
        patch.setattr(webhook, "DRAIN_TIMEOUT", 0.5)
        patch.setattr(webhook, "RETRY_DELAYS", (30,))
        assert send_events(open_sender(), 3).undelivered_count == 2
    server.default_response = 200
    send_events(open_sender(logged_count=3), 0)
    assert get_posted_ids(server) == [1, 2, 2, 3]


def test_a_directorys_first_webhook_does_not_replay_its_history(server, open_sender):
    assert send_events(open_sender(logged_count=5), 0).undelivered_count == 0 and server.posts == []


def test_a_full_queue_drops_its_oldest_event_with_an_error(server, open_sender, monkeypatch, wait_until, caplog):
    monkeypatch.setattr(webhook, "MAX_PENDING_EVENTS", 3)
    server.responses = ["stall"]
    with open_sender() as sender:
        for number in range(1, 7):
            sender.enqueue({"id": number})
            wait_until(lambda: server.posts)
        server.closing.set()
    assert get_posted_ids(server) == [1, 1, 4, 5, 6] and "event 3 is dropped" in caplog.text


def test_a_post_carries_the_snapshot_unless_it_is_too_large_for_the_receiver(server, open_sender, tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"jpeg")
    server.responses = [413]
    with open_sender(include_snapshot=True) as sender:
        sender.enqueue({"id": 1, "event": "start", "snapshot": "a.jpg"})
        sender.enqueue({"id": 2, "event": "start", "snapshot": "deleted.jpg"})
    assert [body.get("snapshot_base64", "absent") for *_, body in server.posts] == ["anBlZw==", "absent", None]


def test_the_proxy_variable_is_honored(server, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.port}")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    url = f"http://127.0.0.1:{server.port}/hook"
    assert WebhookClient(url).post({"id": 1}).error is None
    assert server.posts[0][0] == url  # only a request to a proxy has an absolute target


def test_a_refused_connection_is_described_without_the_url(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = WebhookClient(f"http://127.0.0.1:{unused.getsockname()[1]}/secret").post({})
    assert result.error == "Connection refused"


@pytest.mark.parametrize(
    "url", ["file:///tmp/hunter2", "admin:hunter2@127.0.0.1", "http://admin:hunter2/x@127.0.0.1/", "http://"]
)
def test_an_invalid_url_is_rejected_without_being_printed(url):
    with pytest.raises(UserError, match="expected http") as caught:
        WebhookClient(url)
    assert "hunter2" not in str(caught.value)


def test_a_header_of_two_lines_is_rejected():
    with pytest.raises(UserError, match="on one line"):
        WebhookClient("http://127.0.0.1", {"X-Key": "a\r\nb"})
