# The root Makefile calls these, once it has built the programs.
MICROMAMBA ?= micromamba
venv := $(CURDIR)/langgraph/.venv
python_packages := langgraph/.venv/.installed

.PHONY: agents
agents: agents-build
	go build -o ../bin/ ./agents/gosupplier
	go build -o ../bin/example-agents ./agents/run
	@cd agents && ../../bin/example-agents $(FLAGS)

.PHONY: langgraph
langgraph: $(python_packages)
	cd langgraph && ../with-services.sh --sidecars .venv/bin/python main.py

.PHONY: edge
edge: edge-build
	./with-services.sh node edge/dist/main.js

.PHONY: check
check: langgraph edge agents-build
	cd langgraph && ../with-services.sh --sidecars .venv/bin/python -m unittest
	cd langgraph && .venv/bin/ruff check && .venv/bin/ruff format --check && .venv/bin/mypy
	cd edge && npm run --silent lint
	cd agents && npm run --silent lint

.PHONY: edge-build
edge-build: edge/node_modules/.package-lock.json
	$(MAKE) -C .. typescript-build
	cd edge && npm run --silent build

.PHONY: agents-build
agents-build: agents/node_modules/.package-lock.json
	cd agents && npm run --silent build

$(python_packages): langgraph/environment.yml
	$(MICROMAMBA) create --yes --quiet --override-channels --channel conda-forge --prefix "$(venv)" --file $<
	touch $@

%/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --ignore-scripts
