from pathlib import Path

import pytest

from uav_detr.errors import UserError
from uav_detr.media.sources import find_sources, make_output_names, redact_url, redact_urls


@pytest.fixture
def touch_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def touch_files(*names):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).touch()

    return touch_files


def get_names(*specs):
    return [source.name for source in find_sources(specs)]


def test_a_directory_is_read_in_natural_order_without_hidden_files_or_earlier_output(touch_files):
    touch_files("d/f10.JPG", "d/f2.png", "d/._f2.png", "d/f2.txt", "d/s/v.MOV", "d/.git/x.jpg")
    touch_files("d/out/detections.jsonl", "d/out/drawn/f2.jpg")
    Path("d/s/loop").symlink_to(Path("d").absolute())
    assert get_names("d", "d/f2.png") == ["d/f2.png", "d/f10.JPG", "d/s/v.MOV"]
    assert get_names("d/out/drawn") == ["d/out/drawn/f2.jpg"]


def test_patterns_and_names_that_look_like_them(touch_files):
    touch_files("a[1].jpg", "a1.jpg", "s/b.jpg", "out/detections.jsonl", "out/drawn/a1.jpg", "7/c.jpg")
    assert get_names("a[1].jpg") == ["a[1].jpg"]
    assert get_names("**/[ab]*.jpg") == ["a1.jpg", "a[1].jpg", "s/b.jpg"]
    assert get_names("7") == ["7/c.jpg"] and find_sources(["8"])[0].kind == "camera"


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        (["d"], "only 1 .heic"),
        (["*.jpg"], "no image or video"),
        (["x.jpg"], "no such file"),
        ([""], "empty"),
        (["0", "1"], "only source"),
        (["ftp://me:secret@127.0.0.1/a"], r"^ftp://127.0.0.1: an address"),
    ],
)
def test_invalid_sources_are_rejected(touch_files, specs, message):
    touch_files("d/a.HEIC")
    with pytest.raises(UserError, match=message):
        find_sources(specs)


def test_output_names_never_collide(touch_files):
    files = "p/x/a.jpg", "p/y/a.jpg", "p/y/a.png", "p/y/A.bmp", "p/y/a-2.jpg", "p/y/a.1.jpg"
    touch_files(*files)
    output_names = [name.as_posix() for name in make_output_names(find_sources(files)).values()]
    assert output_names == ["x/a", "y/a", "y/a-3", "y/A-4", "y/a-2", "y/a.1"]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://admin:secret@camera.invalid:554/live", "rtsp://camera.invalid:554"),
        ("rtsp://admin:se@cret@[::1]/live", "rtsp://[::1]"),
        ("rtsp://admin:12/secret@camera.invalid/live", "rtsp://..."),
        ("rtsp://admin:secret/live", "rtsp://..."),
        ("rtsp://camera.invalid/user=admin&password=secret", "rtsp://camera.invalid"),
        ("srt://camera.invalid:9000?passphrase=very@secret", "srt://..."),
    ],
)
def test_passwords_are_redacted(url, expected):
    assert redact_url(url) == expected and "cret" not in repr(find_sources([url]))


@pytest.mark.parametrize(
    "spec",
    ["rtsp:/admin:secret@camera.invalid/live", "admin:secret@camera.invalid/live", "rtsp//camera.invalid/secret",
     "camera.invalid/video?user=admin&pwd=secret", "admin:secret@rtsp://camera.invalid",
     "127.0.0.1/video?token=secret", "camera.invalid:554/secret/live", "camera:8080/secret.mjpg", "[::1]/secret",
     "localhost/secret", "./site/../camera/video?secret12345", "/127.0.0.1/secret"],
)  # fmt: skip
def test_a_malformed_url_is_not_echoed(spec):
    with pytest.raises(UserError, match="address") as error:
        find_sources([spec])
    assert "secret" not in str(error.value)


def test_urls_are_redacted_within_text():
    assert redact_urls("bad: rtsp://me:secret@camera.invalid/x here") == "bad: rtsp://camera.invalid here"


def test_existing_directories_may_be_named_like_hosts(touch_files):
    touch_files("127.0.0.1/a.jpg")
    assert get_names("127.0.0.1/*.jpg") == ["127.0.0.1/a.jpg"]
    with pytest.raises(UserError, match=r"127\.0\.0\.1/b\.jpg: no such file"):
        find_sources(["127.0.0.1/b.jpg"])
