import pytest

from uav_detr.errors import UserError
from uav_detr.monitoring.site_config import load_site

URL = "rtsp://admin:hunter2@127.0.0.1/live"


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, encoding="utf-8", **options):
        (tmp_path / "site.yaml").write_bytes(text.encode(encoding))
        return load_site([tmp_path / "site.yaml"], options)

    return load_text


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_site_is_parsed_in_any_encoding(load_text, tmp_path, monkeypatch, encoding, newline):
    monkeypatch.setenv("GATE_PASSWORD", "hunter2")
    (tmp_path / "roof.mp4").touch()
    text = """
out: alerts
model: model.xml
webhook:
threshold: 0.4
min_size: 6
tile: yes
cameras:
  007: rtsp://admin:${GATE_PASSWORD}@127.0.0.1/live  # a comment
  no:
    source: roof.mp4
    threshold: .7
    tile: 640
    classes: UAV
    fov: 60
    masks:
      - [0, 0, 200, 50]
      - [[0, 0.9], [1, 0.8], [1, 1]]
  Tür 2: {source: 0, masks: ~}
"""
    site = load_text(text.replace("\n", newline), encoding, min_size=8)
    gate, roof, door = site.cameras
    assert (site.settings.out, site.settings.model) == (str(tmp_path / "alerts"), str(tmp_path / "model.xml"))
    assert [camera.name for camera in site.cameras] == ["007", "no", "Tür 2"] and site.settings.webhook is None
    assert (gate.source.location, roof.source.path, door.source.kind) == (URL, tmp_path / "roof.mp4", "camera")
    assert (gate.settings.threshold, gate.settings.min_size) == (0.4, 8) and gate.settings.tile is True
    assert (roof.settings.threshold, roof.settings.tile, roof.settings.optics.fov) == (0.7, 640, 60)
    assert roof.settings.masks == [[0, 0, 200, 50], [[0, 0.9], [1, 0.8], [1, 1]]]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("mask: [[0, 0, 5, 5]]", "unknown setting `mask`; expected .*masks"),
        ("masks: [0, 0, 5, 5]", "a list of masks looks like"),
        ("masks: [[100, 100, 20, 20]]", "mask 1: .* not a width and a height"),
        ("masks: [[[0, 0], [5, 5]]]", "mask 1: .* three or more corners"),
        ("masks: [[[0, 0], [5, 5], [9, 9]]]", "one line"),
        ("masks: [[0, 0.9, 640, 360]]", "mask 1: .* mixes units"),
        ("masks: [[0, 0, 1.01, 0.5]]", "mask 1: .* mixes units"),
        ("masks: [[0, 0, 1.01, 1]]", "mask 1: .* mixes units"),
        ("rotate: 45", "rotate must be 0, 90, 180 or 270"),
        ("transport: quic", "expected auto, tcp or udp"),
        ("certificate: site.yaml", "not a PEM certificate"),
        ("certificate: gone.pem", "gone.pem: No such file"),
        ("threshold: 60", "threshold: expected `float` <= 1"),
        ("threshold: 0,5", "threshold: .* a number looks like 0.5"),
        ("gap: nan", "gap: expected"),
        ("min_size: 0.01", "in pixels"),
        ("max_size: 0.5", "in pixels"),
        ("min_size: 50\n    max_size: 20", "must be below"),
        ("span: 0.4", "span needs fov"),
        ("fov: 200", "field of view"),
    ],
)
def test_an_invalid_setting_is_reported_with_its_camera(load_text, setting, message):
    with pytest.raises(UserError, match=f"site.yaml: camera gate: .*{message}"):
        load_text(f"cameras:\n  gate:\n    source: {URL}\n    {setting}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected `cameras:`"),
        (f"cameras:\n  - {URL}", "expected `cameras:`"),
        (f"cameras:\n  a: {URL}\n  a: {URL}2", "site.yaml:3: .* given twice"),
        (f"cameras:\n\ta: {URL}", "site.yaml:2: .* not tabs"),
        (f"cameras:\n  a: '{URL}", "site.yaml:2: "),
        ("cameras:\n  a: *hunter2", "site.yaml:2: found undefined alias"),
        (f"cameras:\n  {URL}: {{fov: 60}}", "camera 1: a name has"),
        ("cameras:\n  a: {source: rtsp://admin:x,hunter2@127.0.0.1}", "camera a: "),
        ("cameras:\n  a: admin:hunter2@127.0.0.1/live", "camera a: "),
        ("cameras:\n  a: {fov: 60}", "camera a: expected a `source`"),
        ("cameras:\n  a:", "camera a: expected a `source`"),
        ("cameras:\n  a: gone.mp4", "gone.mp4: no such file"),
        ("cameras:\n  a: rtsp://admin:${NO_SUCH_VARIABLE}@127.0.0.1", "site.yaml:2: .*NO_SUCH_VARIABLE is not set"),
        ("cameras:\n  a: rtsp://admin:$HUNTER2@127.0.0.1", "site.yaml:2: .*is not set"),
        ("cameras:\n  a: rtsp://admin:${PW-hunter2}@127.0.0.1", "site.yaml:2: expected"),
        ("cameras:\n  a: 127.0.0.1/video?token=hunter2", "camera a: .*neither a file nor"),
        ("cameras:\n  a: localhost:554/hunter2/live", "camera a: .*neither a file nor"),
        ("cameras: {a: {<<: 5}}", "<< needs a mapping"),
        (f"webhook: [{URL}]\ncameras: {{a: 0}}", "webhook: expected"),
        ("cameras: " + "[" * 600, "nested too deeply"),
        ("#" * 2**21, "the limit for a site file"),
    ],
    ids=lambda value: value[:30],
)
def test_an_invalid_file_is_rejected_without_its_password(load_text, text, message):
    with pytest.raises(UserError, match=message) as caught:
        load_text(text)
    assert "hunter2" not in str(caught.value).lower()


def test_cameras_without_a_site_file_get_unique_names(tmp_path):
    for name in ("a/clip.mp4", "b/clip.mp4", "b/other.avi", "b/photo.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    site = load_site([tmp_path, URL, f"{URL}2", URL], {})
    assert [camera.name for camera in site.cameras] == ["a/clip", "b/clip", "other", "127.0.0.1", "127.0.0.1 (2)"]


def test_a_camera_adds_its_masks_to_the_sites(load_text):
    text = "masks: [[0, 0, 9, 9]]\ncameras: {a: 0, b: {source: 1, masks: [[20, 20, 30, 30]]}}"
    first, second = (camera.settings.masks for camera in load_text(text).cameras)
    assert first == [[0, 0, 9, 9]] and sorted(second) == [[0, 0, 9, 9], [20, 20, 30, 30]]


@pytest.mark.parametrize("name", ["कैमरा", "กล้อง", "gate #2, north", "Zoë's roof"])
def test_a_camera_name_may_be_in_any_script(load_text, name):
    assert load_text(f'cameras: {{"{name}": 0}}').cameras[0].name == name


def test_merge_keys_share_settings(load_text):
    text = """
defaults: &base {min_size: 6, gap: 9, fov: 50}
cameras:
  a: &tiled {<<: *base, source: 0, tile: true}
  b: {<<: [{gap: 2}, *tiled], source: 1, min_size: 8, fov: ~}
"""
    first, second = (camera.settings for camera in load_text(text).cameras)
    assert (first.min_size, first.gap, first.fov) == (6, 9, 50)
    assert (second.min_size, second.gap, second.fov, second.tile) == (8, 2, None, True)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("$PW", "set"),
        ("${PW:-x}", "set"),
        ("${NO_SUCH_VARIABLE:-x}", "x"),
        ("pa$$w$PW", "pa$$w$PW"),
        ("$ecret", "$ecret"),
    ],
)
def test_variables_are_expanded_and_other_dollar_signs_are_kept(load_text, monkeypatch, written, expected):
    monkeypatch.setenv("PW", "set")
    (camera,) = load_text(f"cameras:\n  a: rtsp://admin:{written}@127.0.0.1").cameras
    assert camera.source.location == f"rtsp://admin:{expected}@127.0.0.1"
