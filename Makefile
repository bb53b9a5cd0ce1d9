PYTHON ?= python3
VENV := .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
INSTALLED := $(VENV)/.installed
DEV_INSTALLED := $(VENV)/.dev-installed
PROTOC := build/tools/protoc/bin/protoc-gen-mypy
UV := build/tools/uv/bin/uv
# A file's tests share running services, so each file goes to one worker.
PARALLEL := --numprocesses auto --dist loadfile --no-loadscope-reorder
# The tests start many processes, which should neither compile their imports nor spin threads.
PYTEST := env -u PYTHONDONTWRITEBYTECODE OPENBLAS_NUM_THREADS=1 $(VENV)/bin/pytest

.PHONY: demo install native test test-quick test-postgres native-test device-test simulate install-test bench bench-against lint api proto

demo: $(INSTALLED)
	$(VENV)/bin/rrproto demo

install: $(INSTALLED)

# From then on, all that runs in .venv seals and opens with the extension.
native: $(INSTALLED)
	$(MAKE) -C native wheel PYTHON=$(abspath $(VENV))/bin/python
	$(VENV)/bin/pip install --quiet --force-reinstall --no-index --find-links build/native rrproto-native

test: $(DEV_INSTALLED)
	$(PYTEST) $(PARALLEL) $(PYTEST_ARGS)

test-quick: $(DEV_INSTALLED)
	$(PYTEST) $(PARALLEL) @tests/quick.txt $(PYTEST_ARGS)

# The tests never crash the server, and each database that they drop would wait for the disk.
test-postgres: $(DEV_INSTALLED)
	POSTGRES_OPTIONS='-c fsync=off' scripts/with-postgres $(PYTEST) $(PARALLEL) \
		tests/services tests/released tests/export tests/results/test_listener.py \
		tests/relay/test_replicas.py tests/relay/test_public_releases.py $(PYTEST_ARGS)
	POSTGRES_OPTIONS='-c fsync=off' scripts/with-postgres $(PYTEST) $(PARALLEL) \
		tests/client tests/relay/test_public.py -k postgres $(PYTEST_ARGS)

native-test: $(DEV_INSTALLED) native
	$(MAKE) -C native lint
	$(PYTEST) native/tests tests/protocol/test_encryption.py tests/vectors/test_protocol.py \
		tests/client/test_processes.py tests/client/test_faults.py $(PYTEST_ARGS)

device-test: $(DEV_INSTALLED)
	$(MAKE) -C device test
	$(PYTEST) device/tests $(PYTEST_ARGS)

SCHEDULES ?= 1000
simulate: $(DEV_INSTALLED)
	$(VENV)/bin/python -m tests.simulation.run --schedules $(SCHEDULES) $(SIMULATE_ARGS)

install-test: $(UV)
	for source in wheel git; do \
		PATH="$(abspath $(dir $(UV))):$$PATH" PYTHON=$(PYTHON) scripts/check-install $$source || exit; done

$(UV):
	$(PYTHON) -m venv build/tools/uv
	build/tools/uv/bin/pip install --quiet uv

REPORTS ?= 1000000
bench: $(DEV_INSTALLED) native
	$(VENV)/bin/python -m benchmarks.services.submit --reports $(REPORTS)
	$(VENV)/bin/python -m benchmarks.services --reports $(REPORTS)
	$(VENV)/bin/python -m benchmarks.services.decoys --decoys $(REPORTS)
	$(VENV)/bin/python -m benchmarks.services.relay
	$(VENV)/bin/python -m benchmarks.events --users $(REPORTS)
	scripts/with-postgres $(VENV)/bin/python -m benchmarks.services pipeline --reports $(REPORTS)
	scripts/with-postgres $(VENV)/bin/python -m benchmarks.services.large_round --reports $(REPORTS)
	$(VENV)/bin/python -m benchmarks.planning --long-lists
	$(VENV)/bin/python -m benchmarks.many_questions
	$(VENV)/bin/python -m benchmarks.signatures
	$(MAKE) -C device bench
	$(VENV)/bin/python -m benchmarks.services.relay_public

COMMIT ?= HEAD
TURNS ?= 2
bench-against: $(DEV_INSTALLED)
	$(VENV)/bin/python -m benchmarks.services.against $(COMMIT) $(PARTS) \
		--reports $(REPORTS) --turns $(TURNS)

lint: $(DEV_INSTALLED) $(PROTOC)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	PYTHONPATH=native $(VENV)/bin/lint-imports
	$(VENV)/bin/python -m scripts.import_cycles
	$(VENV)/bin/buf lint proto
	for contract in tests/released/v*/contract.binpb; do \
		$(VENV)/bin/buf breaking proto --against "$$contract" || exit; done
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && scripts/generate-proto "$$fresh" && \
		diff -r -x __init__.py -x __pycache__ "$$fresh/rrproto/v1" rrproto/v1

api: $(DEV_INSTALLED)
	$(VENV)/bin/python -m scripts.api_reference > docs/reference/api.md

proto: $(PROTOC)
	scripts/generate-proto .

# Generated code needs a runtime at least as new as its generator, so this is the oldest that we
# support. It has an environment of its own, so that the tests can use the newest runtime.
$(PROTOC):
	$(PYTHON) -m venv build/tools/protoc
	build/tools/protoc/bin/pip install --quiet grpcio-tools==1.66.2 mypy-protobuf==3.6.0

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(DEV_INSTALLED): pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/pip install --quiet --editable '.[dev]'
	touch $@ $(INSTALLED)

# Containers and clusters; see docs/guides/deploy.md. STACK=replicas selects the larger Compose stack.
TOOLS := $(abspath build/tools)
.PHONY: image postgres-image up down docker-test chaos-test kubernetes-test alerts-test

image:
	PYTHON=$(PYTHON) deploy/docker/build-image rrproto

# After the other, since both may need the one base image.
postgres-image: | image
	deploy/docker/build-image postgres

up: image $(if $(filter replicas,$(STACK)),postgres-image)
	deploy/compose/stack up

down:
	deploy/compose/stack down

docker-test: image $(DEV_INSTALLED)
	$(PYTEST) deploy/tests/test_compose.py

chaos-test: image postgres-image $(DEV_INSTALLED)
	$(PYTEST) deploy/tests/test_chaos.py

kubernetes-test: $(TOOLS)/kubernetes/bin/kubectl $(DEV_INSTALLED)
	PATH="$(TOOLS)/kubernetes/bin:$$PATH" $(PYTEST) deploy/tests/test_kubernetes.py

alerts-test: $(TOOLS)/prometheus/usr/bin/promtool
	$< check rules deploy/prometheus/alerts.yaml
	$< test rules deploy/prometheus/alerts-test.yaml

$(TOOLS)/kubernetes/bin/kubectl:
	micromamba create -qy -p $(TOOLS)/kubernetes -c conda-forge kubernetes-server kubernetes-client etcd

# Unpacked from Debian's package, since installing that would start a server.
$(TOOLS)/prometheus/usr/bin/promtool:
	mkdir -p $(TOOLS)
	cd $(TOOLS) && apt-get download -qq prometheus && dpkg -x prometheus_*.deb prometheus
