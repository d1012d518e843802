import pytest

from uav_detr.utils.atomic_io import atomic_write


def test_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), atomic_write(path) as file:
        file.write(b"new")
        raise OSError("full")
    assert [child.read_text() for child in tmp_path.iterdir()] == ["old"]


def test_concurrent_writers_of_a_shared_file_do_not_interleave(tmp_path):
    with atomic_write(tmp_path / "file", shared=True) as first:
        with atomic_write(tmp_path / "file", shared=True) as second:
            second.write(b"the second")
        first.write(b"first")
    assert [child.read_text() for child in tmp_path.iterdir()] == ["first"]
