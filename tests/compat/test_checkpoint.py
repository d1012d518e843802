import multiprocessing
import os
import resource
import time

import numpy as np
import pytest
import torch
from mmengine.logging import HistoryBuffer

from uav_detr.compat.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from uav_detr.errors import UserError


def make_checkpoint(value):
    return Checkpoint({"w": torch.from_numpy(np.full(1_000_000, value, np.float32))}, ("UAV",), {"a": (1, [2])})


def test_it_is_plain_data_in_mmdetection_s_layout(tmp_path):
    write_checkpoint(make_checkpoint(1), tmp_path / "a.pth")
    content = torch.load(tmp_path / "a.pth", weights_only=True)
    assert content["format_version"] == 2 and content["meta"]["dataset_meta"]["classes"] == ("UAV",)
    assert content["state_dict"]["w"][0] == 1
    assert read_checkpoint(tmp_path / "a.pth").config == {"a": (1, [2])}


def save_repeatedly(path, ready):
    for value in range(2, 100_000):
        ready.set()
        write_checkpoint(make_checkpoint(value), path)


def test_kills_during_saving_lose_no_checkpoint(tmp_path):
    path, context = tmp_path / "last.pth", multiprocessing.get_context("fork")
    write_checkpoint(make_checkpoint(1), path)
    for delay in np.random.default_rng(0).uniform(0, 0.05, 15):
        ready = context.Event()
        saver = context.Process(target=save_repeatedly, args=(path, ready))
        saver.start()
        assert ready.wait(60)
        time.sleep(delay)
        saver.kill()
        saver.join()
        assert saver.exitcode == -9
        assert len(read_checkpoint(path).state_dict["w"].unique()) == 1


def test_a_failed_write_keeps_the_earlier_file_and_reports_the_cause(tmp_path):
    path, limits = tmp_path / "best.pth", resource.getrlimit(resource.RLIMIT_FSIZE)
    write_checkpoint(make_checkpoint(1), path)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"best\.pth: cannot be written \(File too large\)"):
            write_checkpoint(make_checkpoint(2), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_checkpoint(path).state_dict["w"][0] == 1 and list(tmp_path.iterdir()) == [path]


def test_a_stock_checkpoint_loads_without_its_objects(tmp_path):
    meta = {"dataset_meta": {"classes": ("a", "b")}, "cfg": "raise SystemExit", "seed": np.int64(3)}
    hub = {"log_scalars": {"loss": HistoryBuffer([1.0], [1])}}
    torch.save({"meta": meta, "message_hub": hub, "state_dict": {"module.w": torch.ones(2)}}, tmp_path / "stock.pth")
    checkpoint = read_checkpoint(tmp_path / "stock.pth")
    assert checkpoint.classes == ("a", "b") and checkpoint.state_dict["w"].tolist() == [1, 1] and not checkpoint.config


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("function", [os.mkdir, os.makedirs, open])
def test_reading_runs_no_code(function, zipped, tmp_path):
    marker = tmp_path / "ran"

    class Call:
        def __reduce__(self):
            return function, (str(marker), *["w"] * (function is open))

    content = {"state_dict": {"w": torch.ones(1)}, "extra": Call()}
    torch.save(content, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    try:
        assert list(read_checkpoint(tmp_path / "a.pth").state_dict) == ["w"]
    except UserError as error:
        assert "cannot be read safely" in str(error)
    assert not marker.exists()


def test_damaged_foreign_and_later_files_are_rejected_by_name(tmp_path):
    write_checkpoint(make_checkpoint(1), tmp_path / "whole.pth")
    (tmp_path / "cut.pth").write_bytes((tmp_path / "whole.pth").read_bytes()[:100_000])
    (tmp_path / "empty.pth").touch()
    torch.save([1, 2], tmp_path / "list.pth")
    torch.save({"format_version": 3, "state_dict": {"w": torch.ones(1)}}, tmp_path / "later.pth")
    for name, cause in {
        "cut": "damaged",
        "empty": "damaged",
        "list": "holds no weights",
        "later": "written in",
    }.items():
        with pytest.raises(UserError, match=f"{name}.pth: {cause}"):
            read_checkpoint(tmp_path / f"{name}.pth")


def test_one_changed_byte_among_the_weights_is_noticed(tmp_path):
    write_checkpoint(make_checkpoint(1), path := tmp_path / "a.pth")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match=r"a\.pth: damaged: the checksum"):
        read_checkpoint(path)


def test_a_file_saved_without_checksums_loads(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"w": torch.ones(3)}, tmp_path / "a.pth")
    finally:
        torch.serialization.set_crc32_options(True)
    assert read_checkpoint(tmp_path / "a.pth").state_dict["w"].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        ({"format_version": "1"}, "format_version"),
        ({"meta": [1]}, "meta"),
        ({"meta": {"dataset_meta": 3}}, "dataset_meta"),
        ({"meta": {"dataset_meta": {"classes": (1, 2)}}}, "classes"),
        ({"meta": {"scores": {"threshold": "high"}}}, "threshold"),
        ({"meta": {"scores": {"threshold": float("nan")}}}, "threshold"),
        ({"resolved_config": "model = 1"}, "resolved_config"),
        ({"training": 1}, "training"),
        ({"meta": {"private_values": "../other"}}, "private_values"),
    ],
)
def test_a_field_of_the_wrong_type_is_named(fields, key, tmp_path):
    torch.save({"state_dict": {"w": torch.ones(1)}, **fields}, tmp_path / "a.pth")
    with pytest.raises(UserError, match=rf"a\.pth: damaged.*{key}"):
        read_checkpoint(tmp_path / "a.pth")


@pytest.mark.parametrize(
    ("meta", "classes"), [(None, ()), ({"dataset_meta": None}, ()), ({"CLASSES": "drone"}, ("drone",))]
)
def test_the_meta_of_other_tools_is_read(meta, classes, tmp_path):
    torch.save({"state_dict": {"w": torch.ones(1), 3: torch.ones(1)}, "meta": meta}, tmp_path / "a.pth")
    checkpoint = read_checkpoint(tmp_path / "a.pth")
    assert checkpoint.classes == classes and list(checkpoint.state_dict) == ["w"]
