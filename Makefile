# A thin front to CMake. docs/testing.md describes each target.
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
BENCH_FLAGS ?=

configure = cmake -S . -B $(BUILD) --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF $(CMAKE_FLAGS)
compile = cmake --build $(BUILD) -j $(JOBS)
python = python="$$(scripts/setup python)" && ULLAGE_BUILD="$(BUILD)" "$$python"
MAKEFLAGS += --no-print-directory

.PHONY: all demo test test-c test-all peer bench lint clean

all:
	@scripts/setup build
	@$(configure)
	@$(compile)

demo: all
	@echo
	@echo "A simulated job: PyTorch's real allocator and GPT-2's code, on a stand-in for the GPU."
	$(BUILD)/ullage replay examples/oom-fragmentation.pickle.gz

test-c:
	@scripts/setup build test
	@$(configure)
	@$(compile) --target all c_tests
	cd $(BUILD) && ctest --output-on-failure --no-tests=error -j $(JOBS)

test: test-c
	@$(python) -m pytest --ignore tests/pytorch

peer:
	@scripts/setup build peer
	@packages="$$(scripts/setup pytorch)" && $(configure) -DULLAGE_PEER_PACKAGES="$$packages"
	@$(compile)

test-all: peer test-c
	@$(python) -m pytest

bench: peer
	@scripts/setup bench
	@$(python) -m bench --build $(BUILD) $(BENCH_FLAGS)

lint: peer
	@scripts/lint $(BUILD)

clean:
	rm -rf $(BUILD)
