import gc
import json
import logging
import os
import runpy
import sys
import threading
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from socketserver import ThreadingTCPServer
from types import ModuleType
from unittest import mock

import pytest
from hypothesis import settings

from uav_detr.cli import main
from uav_detr.datasets.synthetic.scenes import write_scenes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
gc.set_threshold(50_000)  # with the default of 700 allocations, building and tracing networks triggers many collections

# Tests under one of these paths share expensive fixtures, so one xdist worker runs them. Others are grouped by file.
# They start in this order, longest first, so that the workers end together.
LONG_GROUPS = (
    "tests/inference/runtimes/",
    "tests/engine/",
    "tests/models/",
    "tests/docs/test_tutorials.py",
    "tests/configs/",
    "tests/tables/",
    "tests/test_weights.py",
    "tests/test_extending.py",
    "tests/evaluation/test_complexity.py",
)
# Only tests and extras need these, but MMEngine and MMDetection import them if they can, which takes 4 seconds.
HIDDEN_PACKAGES = ("transformers", "sklearn")


def get_group_index(item):
    matches = (index for index, prefix in enumerate(LONG_GROUPS) if item.nodeid.startswith(prefix))
    return next(matches, len(LONG_GROUPS))


@pytest.hookimpl(tryfirst=True)  # before xdist reads the marks
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        items.sort(key=get_group_index)
        for item in items:
            group_names = (*LONG_GROUPS, item.nodeid.partition("::")[0])
            item.add_marker(pytest.mark.xdist_group(group_names[get_group_index(item)]))


def pytest_collection_finish():
    """Exclude the imported modules, which are permanent, from later garbage collections."""
    gc.freeze()
    # pytest attaches its handlers to loggers that do not propagate, and a handler enables PyTorch's slow tracing log.
    logging.getLogger("torch.__trace").propagate = True


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(scope="session", autouse=True)
def isolated_cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def hide_packages_from_subprocesses(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hidden_packages")
    for name in HIDDEN_PACKAGES:
        (directory / f"{name}.py").write_text(f"raise ModuleNotFoundError({name!r}, name={name!r})")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session", autouse=True)
def skip_config_formatting():
    """MMEngine runs yapf over the config several times in a run, which takes longer than a small run's steps.

    The tests that start `uav-detr` as a subprocess still run yapf.
    """
    with mock.patch("yapf.yapflib.yapf_api.FormatCode", lambda text, **_: (text, False)):
        yield


@pytest.fixture(autouse=True)
def clear_lazy_exports():
    """lazy_loader caches an export on first use, which would hide a test's patch or leak it into later tests."""
    for package in vars(sys.modules["uav_detr"]).values():
        if isinstance(package, ModuleType) and "lazy_loader" in vars(package):
            for name in package.__all__:
                vars(package).pop(name, None)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return pytest.importorskip("torch").device(request.param)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("UAV_DETR_DATA"):
        pytest.skip("UAV_DETR_DATA does not name a directory of real data")
    return Path(os.environ["UAV_DETR_DATA"]).resolve()


@pytest.fixture(scope="session")
def small_scenes(tmp_path_factory):
    """Ten training and seven validation scenes, in a directory whose name needs quoting."""
    directory = tmp_path_factory.mktemp("scenes") / "Zoë's scenes"
    write_scenes(directory, {"train": 10, "val": 7}, 72, 96, (16, 40))
    return directory


@pytest.fixture(scope="session")
def tiny_config():
    """The path of a config whose detector has four convolutions."""
    import_module("uav_detr.register")
    directory = Path(__file__).with_name("engine")
    runpy.run_path(str(directory / "tiny_detector.py"))
    return directory / "tiny_config.py"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """A function that runs a command in `tmp_path`, and returns its exit status, its JSON and its stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        status = main([*map(str, arguments), "--json"])
        out, err = capsys.readouterr()
        return status, json.loads(out or "null"), err

    return run_command


@pytest.fixture
def run_cli(cli):
    """Like `cli`, but the function returns only the JSON or, if the command fails, its stderr."""

    def run_cli(*arguments):
        status, result, err = cli(*arguments)
        return err if status else result

    return run_cli


@pytest.fixture
def skip_html_report(monkeypatch):
    """Skip the report, whose charts take longer than the rest of a small test."""
    for module in ("train", "report"):
        monkeypatch.setattr(import_module(f"uav_detr.api.{module}"), "write_report", lambda directory: directory)


@pytest.fixture
def start_server(monkeypatch):
    """A function that serves a handler class on a free loopback port, and returns the server with its `port`."""
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("http_proxy", raising=False)
    with ExitStack() as stack:

        def start_server(handler):
            server = stack.enter_context(ThreadingTCPServer(("127.0.0.1", 0), handler))
            server.daemon_threads = True
            server.port = server.server_address[1]
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            return server

        yield start_server
