# A thin front to CMake. `make help` lists the targets.
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PREFIX ?= /usr/local
# Debian's pytest belongs to Debian's Python, whichever comes first in PATH.
PYTHON ?= /usr/bin/python3
PYTEST = $(PYTHON) -m pytest $(PYTEST_FLAGS)

export KVMSCOPE_BUILD = $(abspath $(BUILD))
MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: all configure deps unit check test demo bench sanitize tsan fuzz lint format
.PHONY: test-slow test-hosts test-guests test-programs test-why test-intel test-arm64 soak install deb static clean help

all: configure ## build an optimised build/kvmscope
	@cmake --build $(BUILD) -j $(JOBS)

configure:
	@scripts/install-packages build
	@cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DCMAKE_INSTALL_PREFIX=$(PREFIX) \
		$(CMAKE_FLAGS) >/dev/null

deps: ## install the packages that the tests and the lab need
	@scripts/install-packages build test lab

unit: all
	@cmake --build $(BUILD) -j $(JOBS) --target unit_tests
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error

check: deps unit ## the quick tests: unit and command line
	$(PYTEST) tests/cli

# The lab often leaves a core idle, so the command-line tests run beside it. The status 5 says that
# PYTEST_FLAGS chose no test, which is no failure for one of the two.
test: deps unit ## the tests, the lab's too
	@scripts/install-packages consumers deb
	nice $(PYTEST) tests/cli >$(BUILD)/cli.log 2>&1 & \
	$(PYTEST) --durations=30 -m "not slow and not programs and not why" tests/consumers tests/lab tests/service; \
	lab=$$?; wait $$!; cli=$$?; cat $(BUILD)/cli.log; \
	case $$lab$$cli in 00|05|50) ;; *) exit 1;; esac

test-slow: deps all ## the lab tests that need a boot or a guest of their own
	@scripts/install-packages consumers
	$(PYTEST) --durations=10 -m "slow and not kernels" tests/lab tests/service

test-hosts: deps all ## exact counts of exits, recorded and live, on the other hosts' kernels
	KVMSCOPE_LAB_KERNEL=6.1 $(PYTEST) tests/lab/test_record_bpf.py
	KVMSCOPE_LAB_KERNEL=7 $(PYTEST) tests/lab/test_record_bpf.py

test-guests: deps all ## looking into guests, with every kernel that the lab has
	@scripts/install-packages kernels
	KVMSCOPE_LAB_GUESTS=5.10,6.1,6.12,7 $(PYTEST) tests/lab/test_guest_kernels.py
	$(PYTEST) -m kernels tests/lab
	$(PYTEST) tests/guests
	$(PYTEST) -rA tests/lab/test_shared_tables.py
	KVMSCOPE_LAB_GUESTS=5.10,6.1,6.12,7 $(PYTEST) tests/lab/test_waiting.py
	$(PYTEST) -rA tests/lab/test_restored_guests.py

test-programs: deps all ## names and stacks of stock programs in a guest, with the figures
	$(PYTEST) -rA --durations=10 -m programs tests/lab

test-why: deps all ## `why` on each planted cause, live and recorded
	@scripts/install-packages libvirt
	$(PYTEST) --durations=10 -m why tests/lab

test-intel: deps all ## tests/intel, on an emulated Intel KVM host
	KVMSCOPE_LAB_CPU=intel KVMSCOPE_LAB_GUESTS=6.12 \
		$(PYTEST) --durations=10 tests/intel tests/lab/test_waiting.py

test-arm64: deps all ## tests/lab/arm64 and the guest tests, on an emulated arm64 KVM host
	@scripts/install-packages cross
	KVMSCOPE_LAB_ARCH=aarch64 $(PYTEST) tests/lab/arm64 tests/lab/test_guest_kernels.py \
		tests/lab/test_stock_programs.py tests/lab/test_waiting.py tests/lab/test_aux_traces.py
	KVMSCOPE_LAB_ARCH=aarch64 $(PYTEST) tests/guests

soak: deps all ## serve and the live views for ten minutes, while VMs and CPUs come and go
	@scripts/install-packages consumers
	$(PYTEST) -s tests/soak

demo: all ## record two real guests in the lab, and report on them
	@scripts/demo

bench: deps all ## time and memory beside perf
	@scripts/install-packages bench
	$(PYTHON) bench/run $(BENCH_FLAGS)

sanitize: ## the quick tests under ASan and UBSan
	$(MAKE) check BUILD=$(BUILD)-asan CMAKE_FLAGS="$(CMAKE_FLAGS) -DKS_SANITIZE=address,undefined"

tsan: deps ## the tests of what uses threads, under ThreadSanitizer
	$(MAKE) all BUILD=$(BUILD)-tsan CMAKE_FLAGS="$(CMAKE_FLAGS) -DKS_SANITIZE=thread"
	KVMSCOPE_BUILD=$(abspath $(BUILD))-tsan $(PYTEST) tests/cli/test_threads.py tests/cli/test_inject.py

fuzz: ## fuzz every parser; FUZZ_FLAGS="SECONDS TARGET..."
	@scripts/install-packages build fuzz
	@fuzz/run $(FUZZ_FLAGS)

lint: deps all ## all linters; FILES="..." names fewer files
	@scripts/install-packages lint
	@scripts/lint $(FILES)

format: ## lay out the C sources
	git ls-files -co --exclude-standard '*.c' '*.h' | xargs clang-format -i

install: all ## install under PREFIX, in DESTDIR
	@cmake --build $(BUILD) -j $(JOBS) --target manual
	@DESTDIR="$(DESTDIR)" cmake --install $(BUILD) >/dev/null

deb: ## build/kvmscope_VERSION_ARCH.deb
	@scripts/install-packages deb
	@rm -rf $(BUILD)/deb
	@$(MAKE) install PREFIX=/usr DESTDIR=$(abspath $(BUILD))/deb
	@packaging/make-deb $(BUILD)/deb $(BUILD)

static: configure ## build/kvmscope-static, which needs no other file
	@cmake --build $(BUILD) -j $(JOBS) --target kvmscope-static

clean: ## remove the build folders
	rm -rf $(BUILD) $(BUILD)-*

help:
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 15
