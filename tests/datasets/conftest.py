import zlib

import numpy as np
import pytest
from PIL import Image

from uav_detr.media.images import IMAGE_SUFFIXES


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Write {name: text or bytes} and return the root. An image whose content is None is 100x50 pixels of noise."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    root = tmp_path / "vols d'été"

    def make(files):
        for name, content in files.items():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None and path.suffix.lower() in IMAGE_SUFFIXES:
                noise = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (50, 100, 3), np.uint8)
                Image.fromarray(noise).save(path)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return root

    return make


@pytest.fixture
def make_voc_xml():
    def make(*objects, size=(100, 50)):
        """Return a VOC file with each (name, *box) on its own line, starting at line 3."""
        lines = ["<annotation>", "<size><width>{}</width><height>{}</height></size>".format(*size)]
        box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
        lines += [f"<object><name>{name}</name>{box.format(*sides)}</object>" for name, *sides in objects]
        return "\n".join([*lines, "</annotation>\n"])

    return make
