PYTHON ?= python3
# The versions that CI passed with, on Python 3.11. Other versions of Python take the package's own ranges.
CONSTRAINTS ?= $(shell $(PYTHON) -c 'import sys; print("-c requirements/constraints.txt" * (sys.version_info[:2] == (3, 11)))')
BIN := .venv/bin
TEST_EXTRAS := dev,matlab,onnx,openvino
PIP := $(BIN)/python -m pip --disable-pip-version-check
PIP_INSTALL = $(PIP) install --quiet $(CONSTRAINTS) $(INSTALL_OPTIONS)
# Reuse freed memory and ask for huge pages. Otherwise page faults take a tenth of the tests' time.
MALLOC_TUNABLES := glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=2000000000
REQUIREMENTS := setup.py pyproject.toml $(wildcard requirements/*.txt requirements/extras/*.txt)

# mmcv-lite asks for the OpenCV build that needs libGL, which a server lacks. Both builds install the same files.
define install
	$(PIP_INSTALL) --editable "$(1)"
	$(PIP) uninstall --quiet --yes opencv-python
	$(PIP_INSTALL) --force-reinstall --no-deps opencv-python-headless
endef

.PHONY: setup demo test lint installs installs-stacks installs-bounds

demo: setup
	$(BIN)/uav-detr demo

setup: .venv/.runtime

test installs-stacks installs-bounds: export GLIBC_TUNABLES = $(MALLOC_TUNABLES)

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

installs: installs-stacks installs-bounds

installs-stacks: .venv/.dev
	$(BIN)/python tools/checks/installs.py wheel --stacks

# These environments share no package with .venv, so `make --jobs` checks them while pip is still filling it.
installs-bounds: .venv/.build
	$(BIN)/python tools/checks/installs.py --lowest --board

$(BIN)/python:
	$(PYTHON) -m venv .venv

# A recent pip resolves and unpacks the requirements much faster than the one that Python bundles.
.venv/.build: $(REQUIREMENTS) | $(BIN)/python
	$(PIP_INSTALL) --upgrade pip
	$(PIP_INSTALL) build uv
	touch $@

.venv/.runtime: $(REQUIREMENTS) | $(BIN)/python
	$(call install,.)
	touch $@

# After --no-compile, the import writes the bytecode once for all processes that follow.
.venv/.dev: .venv/.build
	$(call install,.[$(TEST_EXTRAS)])
	$(BIN)/python -c "import uav_detr.register"
	touch .venv/.runtime $@
