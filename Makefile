# Every target first installs what it needs, through scripts/setup.sh.
#
#   make demo      build the command and run its demo
#   make build     everything, in place, with the test packages in .venv
#   make test      the C++ and Python tests
#   make lint      clang-format, clang-tidy, ruff, import-linter and mypy
#   make sanitize  the C++ tests under AddressSanitizer and UBSan
#   make fuzz      libFuzzer on every parser, or on TARGETS, for FUZZ_SECONDS each
#   make format    rewrite the sources in the project's style
#   make bench     time voxlace and its peers; ARGS='--help' lists the options

# GPU architectures to compile for, as in CUDA=90a, or nothing for none. By default, those of this
# machine's GPUs that can be used, found once and only by the targets that compile.
CUDA ?= $(eval CUDA := $$(shell scripts/gpu-architectures.sh))$(CUDA)
CMAKE_FLAGS ?=
FUZZ_SECONDS ?= 600
CLANG ?= clang-19

PYTHON := $(CURDIR)/.venv/bin/python
CONFIGURE = cmake -S . -B build -G Ninja $(CMAKE_FLAGS) \
  $(if $(CUDA),-DVOXLACE_CUDA=ON '-DCMAKE_CUDA_ARCHITECTURES=$(CUDA)',-DVOXLACE_CUDA=OFF)
CONFIGURE_ALL = $(CONFIGURE) -DVOXLACE_TESTS=ON -DVOXLACE_PYTHON=ON '-DPython_EXECUTABLE=$(PYTHON)'
CONFIGURE_CHECKED = cmake -S . -G Ninja -DCMAKE_BUILD_TYPE=None -DVOXLACE_CUDA=OFF
CORES = $(shell getconf _NPROCESSORS_ONLN)
BUILD = cmake --build build --parallel $(CORES)
CXX_FILES = $(shell find cli examples fuzz include python src tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

# .conda exists only where the system's packages could not be installed. `env` makes old versions
# of make search this PATH too.
SHELL := env bash
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.conda/bin:$(PATH)
export CMAKE_PREFIX_PATH := $(CURDIR)/.conda$(if $(CMAKE_PREFIX_PATH),:$(CMAKE_PREFIX_PATH))
export PYTHONPATH := $(CURDIR)/python$(if $(PYTHONPATH),:$(PYTHONPATH))

.PHONY: demo build test lint sanitize fuzz format bench
.NOTPARALLEL:

demo:
	scripts/setup.sh
	$(CONFIGURE) -DVOXLACE_TESTS=OFF -DVOXLACE_PYTHON=OFF
	$(BUILD) --target cli/voxlace
	build/cli/voxlace demo

build:
	scripts/setup.sh test
	$(CONFIGURE_ALL)
	$(BUILD)

test: build
	ctest --test-dir build --output-on-failure --no-tests=error
	python -m pytest

# mypy reads the stub of the compiled module, and clang-tidy the compiler's command lines.
lint: build
	scripts/setup.sh lint
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff format --check
	ruff check
	lint-imports --no-cache --no-logo
	mypy
	run-clang-tidy.py -quiet -p build $(filter %.cpp,$(CXX_FILES))

sanitize:
	scripts/setup.sh
	$(CONFIGURE_CHECKED) -B build-sanitize -DVOXLACE_SANITIZE=ON -DVOXLACE_TESTS=ON
	cmake --build build-sanitize --parallel $(CORES) --target voxlace_tests
	ctest --test-dir build-sanitize --output-on-failure --no-tests=error

# The ordinary build writes the files that fuzzing starts from.
fuzz: build
	scripts/setup.sh fuzz
	CC=$(CLANG) CXX=$(subst clang,clang++,$(CLANG)) $(CONFIGURE_CHECKED) -B build-fuzz -DVOXLACE_FUZZ=ON
	cmake --build build-fuzz --parallel $(CORES) --target voxlace_fuzz
	python fuzz/seeds.py build-fuzz/corpus
	fuzz/run.sh build-fuzz $(FUZZ_SECONDS) $(TARGETS)

format:
	scripts/setup.sh lint
	clang-format -i $(CXX_FILES)
	ruff check --fix-only
	ruff format

bench: build
	scripts/setup.sh bench
	python -m bench $(ARGS)
