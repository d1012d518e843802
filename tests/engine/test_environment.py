"""Clusters, containers and GPUs, simulated by their files and environment variables."""

import multiprocessing
import os
import signal
import sys
import time

import pytest
import torch

from uav_detr.engine.distributed import export_as_torchrun
from uav_detr.engine.interrupts import StopRequest
from uav_detr.errors import UserError
from uav_detr.utils import device, memory

MIB = 2**20
SLURM = {"SLURM_PROCID": "6", "SLURM_NTASKS": "8", "SLURM_LOCALID": "2", "MASTER_ADDR": "first"}
MPI = {"OMPI_COMM_WORLD_RANK": "6", "OMPI_COMM_WORLD_SIZE": "8", "OMPI_COMM_WORLD_LOCAL_RANK": "2"}


@pytest.mark.parametrize(
    ("launcher", "variables", "gpus", "index"),
    [("slurm", SLURM, 4, 2), ("slurm", SLURM, 1, 0), ("mpi", MPI | {"MASTER_ADDR": "first"}, 4, 2)],
)
def test_each_rank_selects_its_gpu(launcher, variables, gpus, index, monkeypatch):
    monkeypatch.setattr(os, "environ", variables | {"LOCAL_RANK": "0"})  # as MMDetection's scripts preset it
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    export_as_torchrun(launcher)
    assert device.choose_device("cuda").index == index
    assert (os.environ["RANK"], os.environ["WORLD_SIZE"]) == ("6", "8")


def test_a_launcher_that_did_not_start_the_process_is_named(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(MPI))
    with pytest.raises(UserError, match="SLURM_PROCID is not set"):
        export_as_torchrun("slurm")
    with pytest.raises(UserError, match="set MASTER_ADDR"):
        export_as_torchrun("mpi")


@pytest.mark.parametrize(
    ("line", "files"), [("0::/job/step", memory.VERSION_2), ("4:memory:/job/step", memory.VERSION_1)]
)
def test_the_tightest_control_group_limits_the_cache(line, files, tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text(f"5:cpu:/other\n{line}\n")
    job = tmp_path / files.directory / "job"
    (job / "step").mkdir(parents=True)
    (job / "step" / files.limit).write_text("max\n" if files is memory.VERSION_2 else f"{2**63 - 4096}\n")
    (job / files.limit).write_text(f"{100 * MIB}\n")
    (job / files.usage).write_text(f"{90 * MIB}\n")
    (job / "memory.stat").write_text(f"anon 1\n{files.reclaimable[0]} {50 * MIB}\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "PROCESS_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert memory.get_free_bytes_per_rank() == 15 * MIB


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /dev/shm")
def test_shared_memory_is_measured():
    assert memory.has_shared_memory(1) and not memory.has_shared_memory(2**60)


@pytest.mark.parametrize(
    ("cuda", "cause"), [(None, "built without CUDA"), ("13.0", "driver on your system is too old")]
)
def test_a_gpu_that_cannot_be_used_is_an_error_with_its_cause(cuda, cause, tmp_path, monkeypatch):
    def start():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(device, "DEVICE_FILES", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", start)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(UserError, match=f"{cause}.*--device cpu"):
        device.choose_training_device()
    assert device.choose_training_device("cpu").type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert device.choose_training_device().type == "cpu"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="nothing is forked here")
def test_a_child_forked_during_training_ends_when_it_is_told_to():
    with StopRequest().listen():
        for _ in range(10):
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(30,))
            child.start()
            child.terminate()
            child.join()
            assert child.exitcode == -signal.SIGTERM
