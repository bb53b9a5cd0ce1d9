# Builds the extension's wheel into ../build/native, with the device library's compilers.
PYTHON ?= python3
RUST := $(abspath ../build/tools/rust)
OUT := $(abspath ../build/native)
export CARGO_TARGET_DIR := $(OUT)/target
export PATH := $(RUST)/bin:$(PATH)

# On Linux that C compiler brings an older C library, so the wheel also loads in the image.
C_COMPILER = $(or $(wildcard $(RUST)/bin/*-conda-linux-gnu-cc),cc)
BUILD = CC=$(C_COMPILER) RUSTFLAGS=-Clinker=$(C_COMPILER)

.PHONY: wheel lint rust

wheel: $(OUT)/.built

# No two builds give the same bytes, and a new wheel costs the image all its cached layers.
$(OUT)/.built: Makefile Cargo.toml Cargo.lock pyproject.toml $(wildcard src/* rrproto_native/*.py*) | rust
	rm -f $(OUT)/*.whl
	$(BUILD) $(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir $(OUT) .
	touch $@

lint: rust
	$(RUST)/bin/cargo fmt --check
	$(BUILD) PYO3_NO_PYTHON=1 PYO3_BUILD_EXTENSION_MODULE=1 \
		$(RUST)/bin/cargo clippy --quiet --locked --release -- --deny warnings

rust:
	@$(MAKE) --silent -C ../device $(RUST)/bin/cargo
