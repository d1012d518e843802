"""The cameras and settings of a site, from a site file or from options. No message quotes a possible password."""

import math
import os
import re
import ssl
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import yaml
from msgspec import Meta, Struct

from ..errors import UserError
from ..inference import Optics
from ..media import ConnectionOptions, Source, find_sources, make_output_names
from .cusum import CusumConfig
from .masks import parse_mask
from .site_file import read_site_file

SITE_SUFFIXES = (".yaml", ".yml")
MAX_CAMERAS = 256
# Any script is allowed. The excluded characters are those of a URL, which may hold a password.
CAMERA_NAME = re.compile(r"[^\x00-\x1f\x7f-\x9f:/\\@?=]{1,64}")
BOOLEAN_KEYS = {"tile", "webhook_snapshot"}
YAML_NULLS = ("", "~", "null", "Null", "NULL")

SettingsT = TypeVar("SettingsT", bound=Struct)
Pixels = Annotated[float, Meta(ge=0, le=1e6)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
# Not a tuple: in a union with a constrained number, that crashes msgspec 0.23.
Point = Annotated[list[Pixels], Meta(min_length=2, max_length=2)]
Mask = Annotated[list[Pixels | Point], Meta(max_length=256)]


class CameraSettings(Struct, kw_only=True):
    """The settings that each camera may override. docs/watch.md describes them."""

    threshold: Annotated[float, Meta(gt=0, le=1)] | None = None
    classes: Annotated[list[str], Meta(min_length=1)] | str | None = None
    tile: bool | Annotated[int, Meta(ge=32)] = False
    max_fps: Positive | None = None
    confirm: Positive = CusumConfig.confirm
    gap: Positive = CusumConfig.gap
    min_size: Pixels = 0.0
    max_size: Positive = math.inf
    fov: float | None = None
    span: float | None = None
    masks: Annotated[list[Mask], Meta(max_length=256)] = []
    rotate: int = 0
    transport: Literal["auto", "tcp", "udp"] = "auto"
    certificate: str | None = None

    @property
    def optics(self) -> Optics | None:
        return None if self.fov is None else Optics(self.fov, self.span)

    @property
    def connection_options(self) -> ConnectionOptions:
        return ConnectionOptions(self.transport, self.certificate)

    def validate(self) -> None:
        """Raise `UserError` for values that the types allow but that cannot be used."""
        if self.min_size >= self.max_size:
            raise UserError(f"min_size ({self.min_size:g}) must be below max_size ({self.max_size:g})")
        if 0 < self.min_size < 1 or self.max_size <= 1:
            raise UserError("min_size and max_size are in pixels, not in fractions of the frame")
        if self.optics is None and self.span is not None:  # `Optics` validates fov and span
            raise UserError("span needs fov")
        if self.rotate not in (0, 90, 180, 270):
            raise UserError(f"rotate must be 0, 90, 180 or 270 degrees clockwise, got {self.rotate}")
        for number, mask in enumerate(self.masks, 1):
            try:
                parse_mask(mask)
            except ValueError as error:
                raise UserError(f"mask {number}: {error}") from None
        if self.certificate is not None:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(self.certificate)
            except OSError as error:
                cause = "not a PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
                raise UserError(f"certificate {self.certificate}: {cause}") from None


class SiteSettings(Struct, kw_only=True):
    """The settings of the whole site."""

    out: str | None = None
    model: str | None = None
    device: str = "auto"
    precision: str | None = None
    webhook: str | None = None
    webhook_headers: dict[str, str] = {}
    webhook_snapshot: bool = False
    max_disk_mb: Annotated[float, Meta(ge=1, le=1e9)] | None = None


SITE_FILE_KEYS = {"source", *SiteSettings.__struct_fields__, *CameraSettings.__struct_fields__}


@dataclass(frozen=True)
class Camera:
    """A named source with its settings. A video file is a camera too."""

    name: str
    source: Source
    settings: CameraSettings


@dataclass(frozen=True)
class Site:
    cameras: list[Camera]
    settings: SiteSettings


def load_site(
    specs: Sequence[str | Path], options: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> Site:
    """Return the site of one site file, or of videos, directories of them, cameras and streams.

    `options` override the file's top-level settings, which override `defaults`. Both may hold paths and NumPy values.
    """
    if not specs:
        raise UserError("there is nothing to watch; name a video, a camera, a stream or a site file")
    options = _to_builtins(options)
    defaults = _to_builtins(defaults or {})
    settings, shared = _split_settings(defaults | options)  # first, so that a wrong option is not blamed on the file
    paths = [Path(spec) for spec in specs if "://" not in str(spec) and Path(spec).suffix.lower() in SITE_SUFFIXES]
    if not paths:
        sources = list(dict.fromkeys(source for spec in specs for source in _find_videos(str(spec))))
        camera_settings = _convert_settings(shared, CameraSettings)
        camera_settings.validate()
        names = _make_camera_names(sources)
        return Site([Camera(names[source], source, camera_settings) for source in sources], settings)
    if len(specs) > 1:
        raise UserError(f"{paths[0]}: a site file must be the only source; name the other cameras in it")
    document = read_site_file(paths[0])
    with _prefix_errors(str(paths[0])):
        return _parse_site(document, paths[0].parent, options, defaults)


def _parse_site(document: object, directory: Path, options: dict[str, Any], defaults: dict[str, Any]) -> Site:
    if not isinstance(document, dict) or not isinstance(entries := document.pop("cameras", None), dict) or not entries:
        raise UserError("expected `cameras:`, and indented under it a `NAME: SOURCE` for each")
    if len(entries) > MAX_CAMERAS:
        raise UserError(f"{len(entries)} cameras; the limit is {MAX_CAMERAS}")
    settings, shared = _split_settings(defaults | _normalize_entry(document, directory) | options)
    cameras = []
    for number, (name, entry) in enumerate(entries.items(), 1):
        if not CAMERA_NAME.fullmatch(name):
            raise UserError(f"camera {number}: a name has 1 to 64 characters, and none of : / \\ @ ? =")
        with _prefix_errors(f"camera {name}"):
            cameras.append(_parse_camera(name, entry, shared, directory))
    return Site(cameras, settings)


def _parse_camera(name: str, entry: object, shared: dict[str, Any], directory: Path) -> Camera:
    overrides = _normalize_entry(entry if isinstance(entry, dict) else {"source": entry}, directory)
    if not isinstance(spec := overrides.pop("source", None), str):
        raise UserError("expected a `source`: a stream's URL, a camera's number or a video file")
    sources = _find_videos(spec, directory)
    if len(sources) > 1:
        raise UserError(f"its source names {len(sources)} videos; give each its own camera")
    # Messages use a source's name, and the cameras behind one recorder all have the same host.
    source = sources[0] if sources[0].is_file else replace(sources[0], name=f"{name} ({sources[0].name})")
    settings = _convert_settings(shared | overrides, CameraSettings)
    if "masks" in overrides:
        settings.masks += _convert_settings(shared, CameraSettings).masks
    settings.validate()
    return Camera(name, source, settings)


def _normalize_entry(entry: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return a site file's mapping without nulls, and with its paths relative to `directory`."""
    entry = {key: value for key, value in entry.items() if not (key in SITE_FILE_KEYS and value in YAML_NULLS)}
    for key in ("out", "model", "certificate"):
        if isinstance(entry.get(key), str):
            path = _resolve_path(entry[key], directory)
            is_shipped_model = key == "model" and not path.suffix and not path.exists()
            entry[key] = entry[key] if is_shipped_model else str(path)
    return entry


def _resolve_path(path: str, directory: Path) -> Path:
    return directory / os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser raises for a file named ~x)


def _to_builtins(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` without None, and with paths and NumPy values converted to Python's own types."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise UserError(f"a setting cannot be a {type(value).__name__}")

    return msgspec.to_builtins({key: each for key, each in values.items() if each is not None}, enc_hook=convert_value)


def _split_settings(values: Mapping[str, Any]) -> tuple[SiteSettings, dict[str, Any]]:
    """Return the site's settings and the defaults for its cameras, both type-checked."""
    shared = {key: value for key, value in values.items() if key in CameraSettings.__struct_fields__}
    _convert_settings(shared, CameraSettings)
    return _convert_settings(values, SiteSettings, CameraSettings.__struct_fields__), shared


def _convert_settings(
    values: Mapping[str, Any], settings_type: type[SettingsT], ignored_keys: Sequence[str] = ()
) -> SettingsT:
    known_keys = sorted([*settings_type.__struct_fields__, *ignored_keys])
    if unknown := [key for key in values if key not in known_keys]:
        # In a flow mapping, the rest of a password after a comma becomes a key.
        quoted = f" `{unknown[0]}`" if re.fullmatch(r"[\w <-]{1,30}", unknown[0]) else ""
        raise UserError(f"unknown setting{quoted}; expected {', '.join(known_keys)}")
    booleans = yaml.SafeLoader.bool_values
    flags = {key: booleans.get(str(values[key]).lower(), values[key]) for key in values.keys() & BOOLEAN_KEYS}
    try:
        return msgspec.convert({**values, **flags}, settings_type, strict=False)
    except msgspec.ValidationError as error:
        cause, _, key = str(error).partition(" - at `$.")
        hint = "; a number looks like 0.5 or 1200" if re.search(r"(float|int).*got `str`", cause) else ""
        if key.startswith("masks"):
            hint = "; a list of masks looks like [[0, 0, 200, 50]]"
        elif key.startswith("transport"):
            hint = "; expected auto, tcp or udp"
        raise UserError(f"{key.rstrip('`')}: {cause[0].lower()}{cause[1:]}{hint}") from None


def _find_videos(spec: str, directory: Path | None = None) -> list[Source]:
    """Return the video sources of `spec`. A relative path starts from `directory`."""
    is_path = "://" not in spec and not spec.isdecimal()
    location = str(_resolve_path(spec, directory)) if directory and is_path else spec
    videos = [source for source in find_sources([location]) if source.kind != "image"]
    if not videos:
        raise UserError(f"{location}: holds no video; for images, use `uav-detr predict`")
    return videos


def _make_camera_names(sources: list[Source]) -> dict[Source, str]:
    """Return unique names: a file's stem, with its directories if another has the same, or a stream's host and port."""
    stem_counts = Counter(source.path.stem for source in sources if source.is_file)
    paths = make_output_names(sources)
    name_counts = Counter[str]()
    names = {}
    for source in sources:
        if source.is_file:
            name = source.path.stem if stem_counts[source.path.stem] == 1 else paths[source].as_posix()
        else:
            name = source.name.rpartition("://")[2].strip(".") or "stream"
        name_counts[name] += 1
        names[source] = name if name_counts[name] == 1 else f"{name} ({name_counts[name]})"
    return names


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{prefix}: {error}") from None
