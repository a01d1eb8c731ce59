PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test test-deploy chaos chaos-ledger bench docs lint constraints

# make demo STAY=1 keeps it running, so that you can look around the dashboard.
demo: .venv/product
	cd examples && ../$(BIN)/python -m shop.demo $(if $(STAY),--stay)

# make test SLOW=1 adds the longest tests, as CI does, and OPTIONS=--cov reports coverage.
# The tests start hundreds of processes, so the source is compiled once beforehand.
test: .venv/tools
	$(BIN)/python -m compileall -q platform workers beat console testkit tests/support
	$(BIN)/python -m pytest --numprocesses 4 --dist worksteal --quiet $(if $(SLOW),,-m "not slow") $(OPTIONS)

# Builds the image, and installs the chart on an API server. As root on Debian, with micromamba.
test-deploy: .venv/tools .tools/chart .tools/deploy
	$(BIN)/python -m pytest --quiet tests/real_tools/test_*.py $(OPTIONS)

# make chaos SECONDS=600 SEED=2, and with OPTIONS=--cluster on a Redis Cluster
SECONDS ?= 120
SEED ?= 1
chaos: .venv/tools
	$(BIN)/python -m tests.chaos --seconds $(SECONDS) --seed $(SEED) $(OPTIONS)

# The same for guarantee 8. It needs PostgreSQL: make chaos-ledger ADAPTER=django FAULTS=100
ADAPTER ?= sqlalchemy
FAULTS ?= 1000
chaos-ledger: .venv/tools
	$(BIN)/python -m tests.chaos.ledger $(ADAPTER) --faults $(FAULTS) --seed $(SEED)

# make bench ONLY="fires batch"
bench: .venv/peers
	$(BIN)/python -m benchmarks $(ONLY)

# Generates docs/reference from the source, and builds the site. A broken link fails it.
docs: .venv/docs
	$(BIN)/python -m manual
	$(BIN)/zensical build --clean --strict
	@echo "To read it: $(BIN)/python -m http.server --bind 127.0.0.1 --directory build/site"

# Needs luacheck, which Debian has as lua-check.
lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	luacheck --quiet platform

# Pins every package to its newest version.
constraints:
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --group bench --universal --python-version 3.11 \
		--upgrade --quiet --no-header --no-annotate --output-file constraints.txt

.tools/%: .ci/install-tools
	.ci/install-tools $*

.venv/product: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "apexq needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	$(INSTALL) 'pip>=25.1'
	$(INSTALL) --editable '.[dashboard,embedded,sqlalchemy]'
	touch $@

.venv/tools: .venv/product
	$(INSTALL) --editable '.[django,opentelemetry,sentry]' --group dev
	touch $@

.venv/docs: .venv/product
	$(INSTALL) --group docs
	touch $@

.venv/peers: .venv/product
	$(INSTALL) --group bench
	touch $@
