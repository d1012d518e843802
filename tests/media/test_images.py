import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from uav_detr.errors import UserError
from uav_detr.media import images
from uav_detr.media.images import read_image, read_image_size, to_bgr

RGB = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
BGR = RGB[..., ::-1]


@pytest.mark.parametrize("name", ["a.png", "vol d'été 1.PNG", "a.TIFF", "a.bmp", "a.webp"])
def test_lossless_formats_give_the_same_pixels(tmp_path, name):
    Image.fromarray(RGB).save(tmp_path / name, lossless=True)
    assert np.array_equal(read_image(tmp_path / name), BGR)
    assert read_image_size(tmp_path / name) == (64, 48)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "P"])
def test_gray_alpha_and_palette(tmp_path, mode, name):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / name)
    assert np.array_equal(read_image(tmp_path / name), np.asarray(image.convert("RGB"))[..., ::-1])


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("factor", [257, 256, 16, 1])
def test_sixteen_bit_files_of_any_real_depth(tmp_path, name, factor):
    cv2.imwrite(str(tmp_path / name), BGR.astype(np.uint16) * factor)
    assert np.array_equal(read_image(tmp_path / name), BGR)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_applied_to_pixels_and_size(tmp_path, name, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(RGB, turns)).save(tmp_path / name, exif=exif, lossless=True, **get_jpeg_options(name))
    assert read_image_size(tmp_path / name) == (64, 48)
    assert np.abs(read_image(tmp_path / name).astype(int) - BGR).max() <= 6


def get_jpeg_options(name):
    return {"quality": 100, "subsampling": 0} if name.endswith("jpg") else {}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize(("suffix", "end"), [(".jpg", b""), (".jpg", b"\xff\xd9"), (".png", b""), (".tif", b"")])
def test_a_truncated_file_is_rejected(tmp_path, suffix, end):
    data = cv2.imencode(suffix, BGR)[1].tobytes()
    (tmp_path / f"cut{suffix}").write_bytes(data[: len(data) // 2] + end)
    with pytest.raises(UserError, match=f"cut{suffix}"):
        read_image(tmp_path / f"cut{suffix}")


def test_a_really_gray_corner_is_not_taken_for_truncation(tmp_path):
    cv2.imwrite(str(tmp_path / "a.jpg"), np.vstack([BGR, np.full_like(BGR, 128)]))
    assert read_image(tmp_path / "a.jpg")[-1, -1].tolist() == [128] * 3


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"<html>", "not a JPEG"), (None, "No such file")])
def test_invalid_image(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(UserError, match=rf"a\.jpg: .*{cause}"):
        read_image(tmp_path / "a.jpg")


def write_png_header(path, side):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    path.write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\r" + chunk + struct.pack(">I", zlib.crc32(chunk)) + b"\0\0\0\0IDAT")
    return path


def test_limits_are_applied_before_decoding(tmp_path, monkeypatch):
    assert read_image_size(write_png_header(tmp_path / "dota.png", 20_000)) == (20_000, 20_000)
    with pytest.raises(UserError, match="30000x30000 pixels; the limit"):
        read_image(write_png_header(tmp_path / "huge.png", 30_000))
    monkeypatch.setattr(images, "MAX_BYTES", 10)
    with pytest.raises(UserError, match="bytes; the limit"):
        read_image(tmp_path / "dota.png")


def test_a_complete_jpeg_with_a_gray_corner_is_read_without_warnings(tmp_path, capfd):
    Image.new("RGB", (64, 48), (128, 128, 128)).save(tmp_path / "gray.jpg")
    assert (read_image(tmp_path / "gray.jpg") == 128).all()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("planes", [False, True])
@pytest.mark.parametrize("convert", [lambda x: x, lambda x: x.astype("u2") * 16, lambda x: x.astype("f4") / 255])
@pytest.mark.parametrize(
    ("photometric", "extra"),
    [("rgb", []), ("rgb", [2]), ("rgb", [0, 0]), ("minisblack", [0, 0]), ("minisblack", [0] * 7)],
)
def test_a_tiff_gives_its_first_three_bands(tmp_path, capfd, photometric, extra, convert, planes, compression):
    count = len(extra) + (3 if photometric == "rgb" else 1)
    bands = convert(np.dstack([RGB, np.full((48, 64, count - 3), 40, np.uint8)]))
    tifffile.imwrite(
        tmp_path / "a.tif",
        bands.transpose(2, 0, 1) if planes else bands,
        photometric=photometric,
        extrasamples=extra,
        planarconfig="separate" if planes else "contig",
        compression=compression,
        extratags=[(33550, "d", 3, (0.1, 0.1, 0.0))],  # a GeoTIFF's pixel size
    )
    assert np.array_equal(read_image(tmp_path / "a.tif"), BGR) and read_image_size(tmp_path / "a.tif") == (64, 48)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_alpha_is_not_multiplied_in(tmp_path, name, mode):
    opaque = Image.fromarray(RGB).convert(mode[:-1])
    image = opaque.copy()
    image.putalpha(40)
    image.save(tmp_path / name, lossless=True)
    for source in (tmp_path / name, image):
        assert np.array_equal(to_bgr(source), to_bgr(opaque))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_oriented_as_other_formats_are(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for name in ("a.png", "a.tif"):
        Image.fromarray(RGB).save(tmp_path / name, exif=exif)
    assert np.array_equal(read_image(tmp_path / "a.tif"), read_image(tmp_path / "a.png"))


def test_a_thermal_frame_is_the_same_however_it_is_given(tmp_path, scene):
    counts = scene.astype(np.uint16) * 4 + 29315
    cv2.imwrite(str(tmp_path / "a.png"), counts)
    tifffile.imwrite(tmp_path / "big-endian.tif", counts, byteorder=">", bigtiff=True, tile=(32, 32))
    tifffile.imwrite(tmp_path / "float.tif", counts.astype("f4"), compression="zlib", predictor=True)
    files = list(tmp_path.iterdir())
    arrays = [counts[..., None], np.dstack([counts] * 3), np.dstack([counts] * 5), counts.astype(int)]
    with Image.open(tmp_path / "a.png") as opened:
        for source in [*files, *arrays, opened, Image.fromarray(counts.astype("f4"))]:
            assert np.array_equal(to_bgr(source), to_bgr(counts))
    assert np.ptp(to_bgr(counts)) == 255


@pytest.mark.parametrize("array", [np.zeros((3, 48, 64)), np.zeros((0, 4, 3)), np.zeros(5), np.zeros((4, 4), complex)])
def test_invalid_image_array(array):
    with pytest.raises(UserError, match="an image array must be"):
        to_bgr(array)


def write_with_no_data(path, pixels, no_data):
    pixels = pixels.copy()
    pixels[:, :32] = no_data
    tifffile.imwrite(
        path,
        pixels,
        extratags=[(42113, "s", 0, f"{no_data:.6g}")],
        photometric="rgb" if pixels.ndim == 3 else "minisblack",
    )
    return path


@pytest.mark.parametrize(
    ("dtype", "no_data"),
    [("u2", 0), ("u2", 65535), ("u2", 9999), ("i2", -32768), ("i2", 32767), ("i2", -999), ("f4", 3.4028235e38),
     ("f4", -1), ("f4", np.nan)],
)  # fmt: skip
@pytest.mark.parametrize("band_count", [1, 3])
@pytest.mark.parametrize(("offset", "gain"), [(29315, 4), (20, 15)], ids=["low contrast", "12 bits"])
def test_no_data_does_not_affect_the_other_pixels(tmp_path, scene, dtype, no_data, band_count, offset, gain):
    pixels = (np.dstack([scene, scene[::-1], 255 - scene])[..., :band_count].squeeze() * float(gain) + offset).astype(
        dtype
    )
    image = read_image(write_with_no_data(tmp_path / "a.tif", pixels, no_data))
    expected = to_bgr(pixels[:, 32:, ::-1] if band_count == 3 else pixels[:, 32:])
    assert not image[:, :32].any()
    assert np.abs(image[:, 32:].astype(int) - expected).max() <= 2


@pytest.mark.parametrize("marker", ["alpha", "mask page", "tag, through Pillow"])
def test_other_no_data_markers(tmp_path, scene, marker):
    pixels = scene.astype("u2") * 4 + 29315
    path = write_with_no_data(tmp_path / "a.tif", pixels, 65535)
    filled = tifffile.imread(path)
    valid = filled != 65535
    if marker == "alpha":
        tifffile.imwrite(
            path, np.dstack([filled, valid * np.uint16(65535)]), photometric="minisblack", extrasamples=[2]
        )
    elif marker == "mask page":
        tifffile.imwrite(path, filled)
        tifffile.imwrite(path, valid, append=True, subfiletype=4, photometric="mask")
    with Image.open(write_with_no_data(tmp_path / "b.tif", pixels, 65535)) as opened:
        image = to_bgr(opened if "Pillow" in marker else path)
    assert np.abs(image[:, 32:].astype(int) - to_bgr(pixels[:, 32:])).max() <= 2


@pytest.mark.parametrize("encoding", ["jpeg", "zlib", "palette"])
def test_omitted_tiles_are_black(tmp_path, capfd, encoding):
    if encoding == "palette":
        tile = np.full((16, 16), 7, np.uint8)
        colormap = np.zeros((3, 256), np.uint16)
        colormap[:, 7] = np.array([200, 90, 30]) * 257
        options = {"shape": (16, 32), "photometric": "palette", "colormap": colormap, "compression": "zlib"}
    else:
        tile = np.full((16, 16, 3), (200, 90, 30), np.uint8)
        options = {"shape": (16, 32, 3), "photometric": "rgb", "compression": encoding}
    tifffile.imwrite(tmp_path / "a.tif", iter([tile, None]), dtype=np.uint8, tile=(16, 16), **options)
    image = read_image(tmp_path / "a.tif")
    np.testing.assert_allclose(image[8, [8, 24]].astype(int), [[30, 90, 200], [0, 0, 0]], atol=3)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("min_size", "expected"), [(6, (6, 8)), (7, (12, 16)), (24, (24, 32)), (25, (48, 64))])
def test_a_jpeg_is_decoded_at_reduced_scale_and_still_checked(tmp_path, min_size, expected):
    path = tmp_path / "a.jpg"
    data = cv2.imencode(".jpg", BGR)[1].tobytes()
    path.write_bytes(data)
    assert read_image(path, min_size=min_size).shape[:2] == expected
    for end in (b"", b"\xff\xd9"):
        path.write_bytes(data[: len(data) // 2] + end)
        with pytest.raises(UserError, match="truncated"):
            read_image(path, min_size=min_size)
