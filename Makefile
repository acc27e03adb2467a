# make        installs what is missing and builds
# make demo   compiles a GEMM, runs it and prints its error against NumPy
# make test   runs every test
# make quick  runs all but the slow ones
# make docs   builds the manual as a site, in build/site
# make lint   runs clang-format, clang-tidy, ruff and mypy
# make format reformats the sources
# make bench  compares with peers, in all that needs no GPU
# make wheel  fills dist/ with wheels, for machines without LLVM
# make gpu-kit fills gpu-kit/, which checks and times the kernels on a GPU's host

PYTHON ?= python3
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=

VENV := .venv
BIN := $(VENV)/bin
KIT_VENV := .venv-3.12
KIT_PYTHON ?= $(KIT_VENV)/bin/python
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
CXX_SOURCES = $(shell find bench examples include lib python test tools \
                -name '*.cpp' -o -name '*.h' -o -name '*.c' 2>/dev/null)

.PHONY: all bench clean demo docs format gpu-kit lint quick system-packages test \
        test-packages wheel
.NOTPARALLEL:

all: system-packages build/build.ninja
	cmake --build build --parallel $(JOBS)
	@$(BIN)/python -m compileall -q build/python/truchet python/truchet kit
	@ln -sfr build/python/truchet/bin/truchet $(BIN)/truchet
	@echo "$(CURDIR)/build/python" > "$$($(BIN)/python -c \
	  'import sysconfig; print(sysconfig.get_path("purelib"))')/truchet.pth"

demo: all
	$(BIN)/python examples/demo.py

CTEST := ctest --test-dir build --output-on-failure --parallel $(JOBS)
# A file's tests share their kernels, so one worker runs them all. conftest.py orders the files.
PYTEST := $(BIN)/python -m pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder
QUICK_PACKAGES := $(foreach part,test rubin references,$(VENV)/requirements-$(part).stamp)

quick: all $(QUICK_PACKAGES)
	$(CTEST)
	$(PYTEST) -m "not slow"

test: all test-packages
	$(CTEST)
	$(PYTEST) --durations 30 --junitxml build/tests.xml

# The tests build one wheel and pack it in a kit: for WHEEL_TEST_PYTHON, or else for their own.
test-packages: $(QUICK_PACKAGES) $(WHEEL_TEST_PYTHON) \
               $(foreach part,docs bench wheel,$(VENV)/requirements-$(part).stamp)

# The reference imports truchet.torch, and so needs the tests' packages.
docs: all $(VENV)/requirements-test.stamp $(VENV)/requirements-docs.stamp
	$(BIN)/python -m mkdocs build

bench: all $(VENV)/requirements-test.stamp $(VENV)/requirements-bench.stamp
	@status=0; for script in bench/[a-z]*.py; do \
	  echo "$$script"; $(BIN)/python $$script || status=1; echo; \
	done; exit $$status

# One wheel serves every Python from 3.12 on. Python 3.11 needs its own.
WHEEL_PYTHONS ?= $(BIN)/python $(KIT_PYTHON)
WHEEL_PLATFORM ?= manylinux_2_34_$(shell uname -m)

# Without a patcher, auditwheel can neither add a library nor rename a stand-in.
wheel: system-packages $(WHEEL_PYTHONS) $(VENV)/requirements-wheel.stamp
	rm -rf build/wheels
	for python in $(WHEEL_PYTHONS); do \
	  CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $$python -m pip wheel --no-deps -w build/wheels . || exit; \
	done
	$(BIN)/python -m auditwheel repair --patcher none --plat $(WHEEL_PLATFORM) -w dist build/wheels/*

gpu-kit: system-packages $(KIT_PYTHON)
	$(KIT_PYTHON) kit/pack.py $(if $(KIT_WHEEL),--wheel $(KIT_WHEEL)) gpu-kit

lint: all $(VENV)/requirements-test.stamp
	clang-format-22 --dry-run --Werror $(CXX_SOURCES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	cmake --build build --target TidyScope
	run-clang-tidy-22 -quiet -p build -j $(JOBS) -load build/lib/TidyScope.so \
	  '^$(CURDIR)/(lib|python|test|tools)/'

format: $(VENV)/requirements-test.stamp
	clang-format-22 -i $(CXX_SOURCES)
	$(BIN)/ruff format

clean:
	rm -rf build build-cp3*

system-packages:
	@cmake/install-system-packages.sh apt-packages.txt

$(BIN)/python: | system-packages
	$(PYTHON) -m venv $(VENV)

$(KIT_VENV)/bin/python: | $(BIN)/python
	cmake/create-python-3.12.sh $(KIT_VENV) $(BIN)/python

$(VENV)/%.stamp: %.txt | $(BIN)/python
	$(PIP) --requirement $<
	@touch $@

# In a folder of their own, so that they displace none of the wheels that torch pins.
$(VENV)/requirements-rubin.stamp: requirements-rubin.txt | $(BIN)/python
	$(PIP) --no-deps --upgrade --target $(VENV)/rubin --requirement $<
	@touch $@

# Likewise. The tests read single functions from these, and import nothing.
$(VENV)/requirements-references.stamp: requirements-references.txt | $(BIN)/python
	$(PIP) --no-deps --upgrade --target $(VENV)/references --requirement $<
	@touch $@

# Likewise, since CuTe DSL and CUTLASS's headers both install a module called cutlass.
$(VENV)/requirements-bench.stamp: requirements-bench.txt requirements-references.txt | $(BIN)/python
	$(PIP) --no-deps --upgrade --target $(VENV)/peers --requirement $<
	@touch $@

# NVIDIA's wheels stand in for a CUDA 13 toolkit where there is none.
CUDA_HOME ?= /usr/local/cuda
HAS_TOOLKIT := $(shell grep -qs 'define CUDA_VERSION 13' $(CUDA_HOME)/include/cuda.h \
                 && test -x $(CUDA_HOME)/bin/ptxas && echo yes)
TOOLKIT := $(if $(HAS_TOOLKIT),,$(VENV)/requirements-toolkit.stamp)

build/build.ninja: | $(VENV)/requirements.stamp $(TOOLKIT)
	cmake -S . -B build -G Ninja \
	  -DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22 \
	  -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
	  $(foreach kind,EXE SHARED MODULE,-DCMAKE_$(kind)_LINKER_FLAGS=-fuse-ld=lld-22) \
	  -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" $(CMAKE_FLAGS)
