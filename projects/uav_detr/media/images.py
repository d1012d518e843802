"""Read images as upright, three-channel uint8 BGR arrays, within size limits."""

import io
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import BmpImagePlugin, ExifTags, Image, ImageOps, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from ..errors import UserError
from .bit_depth import GDAL_NODATA_TAG, mask_no_data, to_uint8

ImageLike = np.ndarray | Image.Image | Path | str
IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp"})
MAX_PIXELS = 25_000**2
MAX_BYTES = 2_000_000_000
# An array with more bands on its last axis is more likely to be channels-first.
MAX_BANDS = 16
JPEG_START = b"\xff\xd8"
JPEG_END = b"\xff\xd9"
TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
# By the first two bytes. Image.open would apply Pillow's global pixel limit, which is below the size of DOTA's images.
HEADER_READERS: dict[bytes, Callable[[BinaryIO], Image.Image]] = {
    JPEG_START: JpegImagePlugin.JpegImageFile,
    b"\x89P": PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"RI": WebPImagePlugin.WebPImageFile,
}
# OpenCV's flags for decoding a JPEG at 1/8, 1/4 and 1/2 scale.
REDUCED_DECODE_FLAGS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
# The argument of `cv2.flip` for each EXIF orientation, after transposing.
FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the (width, height) of the upright image, from its header."""
    return get_upright_size(*read_header(path))


def get_upright_size(width: int, height: int, orientation: int) -> tuple[int, int]:
    """Return the (width, height) of a stored image after its EXIF `orientation` is applied."""
    return (height, width) if orientation in TRANSPOSING_ORIENTATIONS else (width, height)


def read_header(path: Path) -> tuple[int, int, int]:
    """Return the stored width and height, and the EXIF orientation (1 is upright). Raise if a limit is exceeded."""
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise UserError(f"{path}: {size:,} bytes; the limit for an image is {MAX_BYTES:,}")
        header = _parse_header(path)
    except (OSError, ValueError) as error:
        raise UserError(f"{path}: cannot be read as an image ({getattr(error, 'strerror', None) or error})") from None
    if header is None:
        raise UserError(f"{path}: {'not a JPEG, PNG, TIFF, BMP or WebP image' if size else 'the file is empty'}")
    width, height, _ = header
    if width * height > MAX_PIXELS:
        raise UserError(f"{path}: {width}x{height} pixels; the limit is {MAX_PIXELS:,} in total")
    return header


def is_image(path: Path) -> bool:
    """Return whether the file starts with the header of a supported image format, regardless of its suffix."""
    try:
        return _is_tiff(path) or _parse_header(path) is not None
    except (OSError, ValueError):
        return False


def _is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in TIFF_SIGNATURES


def _parse_header(path: Path) -> tuple[int, int, int] | None:
    with path.open("rb") as file:
        signature = file.read(4)
        if signature in TIFF_SIGNATURES:
            from . import tiff

            return tiff.read_header(path)
        if open_image := HEADER_READERS.get(signature[:2]):
            file.seek(0)
            with suppress(SyntaxError):
                image = open_image(file)
                return image.width, image.height, _read_orientation(image)
    return None


def _read_orientation(image: Image.Image) -> int:
    # getexif() would decode a whole PNG to look for a trailing chunk.
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
    except SyntaxError:
        return 1
    return exif.get(ExifTags.Base.Orientation, 1)


def read_image(path: Path | str, *, min_size: int | None = None) -> np.ndarray:
    """Return (h, w, 3) uint8 BGR pixels, with the EXIF orientation applied.

    Gray is repeated, alpha and bands after the third are dropped, and other bit depths go through `to_uint8`.
    With `min_size`, a JPEG is decoded at the smallest of 1/8, 1/4 and 1/2 scale that leaves that many pixels per side.
    """
    path = Path(path)
    width, height, orientation = read_header(path)
    if _is_tiff(path):
        from .tiff import read_bands

        if (result := read_bands(path)) is not None:
            bands, valid = result
            order = np.s_[..., 2::-1] if bands.shape[2] > 2 else np.s_[..., :]
            return apply_orientation(_convert_bands(bands[order], None if valid is None else valid[order]), orientation)
    data = path.read_bytes()
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
    if min_size and data.startswith(JPEG_START):
        max_factor = min(width, height) / min_size
        flags = next((flag for factor, flag in REDUCED_DECODE_FLAGS.items() if factor <= max_factor), flags)
    image = _decode(data, flags)
    if image is None or _is_truncated_jpeg(data, image):
        raise UserError(f"{path}: the image is truncated or damaged")
    return _convert_bands(image)


def to_bgr(image: object) -> np.ndarray:
    """Return what `read_image` does, for a path, a Pillow image, or a gray or BGR array of any bit depth."""
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image))
    if isinstance(image, Image.Image):
        return _convert_pillow_image(image)
    if not isinstance(image, np.ndarray):
        raise UserError(f"an image must be a path, a Pillow image or a NumPy array, not {type(image).__name__}")
    bands = image[..., None] if image.ndim == 2 else image
    if bands.ndim != 3 or bands.shape[2] > MAX_BANDS or not bands.size or bands.dtype.kind not in "uif":
        expected = "(height, width, 3) BGR or (height, width) gray"
        raise UserError(f"an image array must be {expected}, not {image.shape} {image.dtype}")
    return _convert_bands(bands)


def _convert_pillow_image(image: Image.Image) -> np.ndarray:
    try:
        upright = ImageOps.exif_transpose(image)
        if image.mode.startswith(("I", "F")):
            bands = np.asarray(upright)[..., None]
            return _convert_bands(bands, mask_no_data(bands, getattr(image, "tag_v2", {}).get(GDAL_NODATA_TAG)))
        return cv2.cvtColor(np.asarray(upright.convert("RGB")), cv2.COLOR_RGB2BGR)
    except (OSError, ValueError) as error:  # Pillow decodes lazily.
        raise UserError(f"{getattr(image, 'filename', '') or 'a Pillow image'}: cannot be read ({error})") from None


def _convert_bands(bands: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
    """Return uint8 BGR for (h, w, n) `bands` that start with gray, or with B, G and R. `valid` has the same shape."""
    is_gray = bands.shape[2] < 3 or (bands.dtype != np.uint8 and (bands[..., 1:3] == bands[..., :1]).all())
    channels = 0 if is_gray else slice(3)
    image = to_uint8(bands[..., channels], None if valid is None else valid[..., channels])
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if is_gray else np.ascontiguousarray(image)


def apply_orientation(image: np.ndarray, orientation: int) -> np.ndarray:
    """Return the upright version of an image that is stored with an EXIF `orientation` from 1 to 8."""
    if orientation in TRANSPOSING_ORIENTATIONS:
        image = cv2.transpose(image)
    return cv2.flip(image, FLIP_CODES[orientation]) if orientation in FLIP_CODES else image


def _decode(data: bytes, flags: int) -> np.ndarray | None:
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        return None


def _is_truncated_jpeg(data: bytes, image: np.ndarray) -> bool:
    """Return whether a JPEG's end marker precedes its last block. libjpeg hides this by filling the rest with gray.

    A complete image may have a gray corner too, but only a decoder that runs out of data uses appended bytes.
    """
    corners = image[[0, 0, -1, -1], [0, -1, 0, -1]]
    if not data.endswith(JPEG_END) or not (corners == 128).all(1).any():
        return False
    padded = data[: -len(JPEG_END)] + b"\x55" * 256 + JPEG_END
    try:  # Pillow decodes these, because OpenCV would print a warning about the appended bytes of a complete file.
        pixels = [JpegImagePlugin.JpegImageFile(io.BytesIO(content)).tobytes() for content in (data, padded)]
    except (OSError, SyntaxError):
        return False
    return pixels[0] != pixels[1]


def encode_image(image: np.ndarray, suffix: str) -> bytes:
    """Return the bytes of a `.jpg` or `.png` file. JPEG has no chroma subsampling, as objects may be a few pixels."""
    jpeg = [cv2.IMWRITE_JPEG_QUALITY, 95, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return cv2.imencode(suffix, image, jpeg if suffix == ".jpg" else [])[1].tobytes()
