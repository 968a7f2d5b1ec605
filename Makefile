PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= 4
# The tests start many Python processes, which should not each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo image push test test-fast e2e bench chaos fuzz mutation lint format generate samples lock programs clean

demo: .venv/.installed
	$(BIN)/kuik demo $(ARGS)

# BUILDER is docker where its engine runs, else podman, else buildah.
BUILDER ?= $(shell docker info >/dev/null 2>&1 && echo docker || command -v podman || command -v buildah)
IMAGE ?= localhost/kuik:$(shell sed -n 's/^appVersion: //p' charts/kube-image-keeper/Chart.yaml)
image:
	$(if $(BUILDER),,$(error Found no running Docker, podman or buildah: install one, or name it in BUILDER))
	$(BUILDER) build --build-arg REVISION=$$(git rev-parse HEAD 2>/dev/null || echo unknown) -t $(IMAGE) $(ARGS) .

push: image
	$(BUILDER) push $(IMAGE)

# The tests with a cluster mostly wait for pacing windows, so more workers than cores pay off.
test: test-fast
	$(BIN)/pytest -m cluster -n $(WORKERS) --dist loadfile --no-loadscope-reorder $(ARGS)

test-fast: programs
	$(BIN)/pytest -m "not cluster" -n 3 --dist worksteal $(ARGS)

# CLUSTER is kind, two-nodes, one-node, or given: the cluster of KUBECONFIG. Unset, it is kind where Docker runs,
# else two-nodes. For two-nodes and one-node, CONTAINERD is 2, 1.7 or 1.6, and KUBE_PROXY is nftables or iptables.
e2e: programs
	$(BIN)/python -m e2e $(CLUSTER) $(ARGS)

bench: programs
	$(BIN)/python -m benchmarks $(ARGS)

chaos: programs
	$(BIN)/python -u -m tests.chaos $(ARGS)

# atheris has wheels for few platforms, so it is no part of the lock.
fuzz: .venv/.installed
	$(BIN)/pip install --disable-pip-version-check -q atheris
	$(BIN)/python -m tests.fuzz $(ARGS)

mutation: .venv/.installed
	$(BIN)/pip install --disable-pip-version-check -q -c requirements.lock cosmic-ray
	$(BIN)/python -u -m tests.mutation $(ARGS)

lint: .venv/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

generate: .venv/.installed
	$(BIN)/python -m scripts.generate

samples: programs
	$(BIN)/python -m tests.samples

lock: .venv/.installed
	$(BIN)/uv pip compile -q pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate -o requirements.lock
	$(BIN)/uv pip compile -q pyproject.toml --extra clouds -c requirements.lock --universal --python-version 3.11 --no-header --no-annotate -o requirements-image.lock

programs: .venv/.installed
	$(BIN)/python -m tests.support.programs

.venv/.installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kuik needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --disable-pip-version-check -q -r requirements.lock
	$(BIN)/pip install --disable-pip-version-check -q --no-deps -e .
	touch $@

clean:
	rm -rf .venv dist
