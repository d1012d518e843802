"""Read TIFF and GeoTIFF files, whose bands may be of any number and type. This module is imported on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from ..errors import UserError
from .bit_depth import GDAL_NODATA_TAG, mask_no_data

MAX_DECODED_BYTES = 4_000_000_000
ORIENTATION_TAG = 274


def read_header(path: Path) -> tuple[int, int, int]:
    """Return the stored width and height, and the orientation."""
    with _open_first_page(path) as page:
        return int(page.imagewidth), int(page.imagelength), int(page.tags.valueof(ORIENTATION_TAG, 1))


def read_bands(path: Path) -> tuple[np.ndarray, np.ndarray | None] | None:
    """Return the (h, w, bands) pixels, with RGB first, and a mask of the valid values if the file defines one.

    Return None for pixels that OpenCV must convert, such as CMYK or packed bits. Omitted tiles are no-data or black.
    """
    with _open_first_page(path) as page:
        if not _is_supported(page):
            return None
        if page.dtype is None or page.dtype.kind not in "uif":
            raise UserError(f"{path}: its pixels are neither integers nor floating-point numbers")
        if page.nbytes > MAX_DECODED_BYTES:
            raise UserError(f"{path}: {page.nbytes:,} bytes once decoded; the limit is {MAX_DECODED_BYTES:,}")
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > path.stat().st_size:
            raise UserError(f"{path}: the image is truncated")
        # The bands are planes on the first axis, or are interleaved on the last.
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        bands = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        if page.photometric == PHOTOMETRIC.PALETTE:
            palette = np.asarray(page.colormap).T
            # The standard requires 16-bit entries, but some writers store 8-bit ones.
            return (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)[bands[..., 0]], None
        return bands, None if bands.dtype == np.uint8 else _read_valid_mask(page, bands)


def _is_supported(page: tifffile.TiffPage) -> bool:
    if page.photometric == PHOTOMETRIC.YCBCR:  # Only the JPEG decoder converts it to RGB.
        return page.compression == COMPRESSION.JPEG and page.planarconfig == PLANARCONFIG.CONTIG
    is_direct = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
    return is_direct and page.bitspersample in (8, 16, 32, 64)


def _read_valid_mask(page: tifffile.TiffPage, bands: np.ndarray) -> np.ndarray | None:
    """Return a mask with the shape of `bands` from a no-data value, an alpha band or a mask page, or None."""
    valid = mask_no_data(bands, page.tags.valueof(GDAL_NODATA_TAG))
    if valid is not None:
        return valid
    if page.extrasamples and page.extrasamples[-1] in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA):
        return np.broadcast_to(bands[..., -1:] != 0, bands.shape)
    for other in page.parent.pages[1:2]:  # GDAL writes the mask directly after the image.
        if isinstance(other, tifffile.TiffPage) and other.is_mask and other.shape == bands.shape[:2]:
            return np.broadcast_to(other.asarray(maxworkers=1)[..., None] != 0, bands.shape)
    return None


@contextmanager
def _open_first_page(path: Path) -> Iterator[tifffile.TiffPage]:
    try:
        with tifffile.TiffFile(path) as file:
            if not file.pages:
                raise UserError(f"{path}: the image is truncated or damaged")
            yield file.pages.first
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Each codec has its own exception types, and a damaged tag may cause any other.
        raise UserError(f"{path}: cannot be read as a TIFF image ({error})") from None
