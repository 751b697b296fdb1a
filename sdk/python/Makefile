# The root Makefile calls these. The tests need the programs that it builds.
MICROMAMBA ?= micromamba
PYTHON_ENVS ?= $(CURDIR)/.envs
langgraph := $(PYTHON_ENVS)/langgraph
agents := $(PYTHON_ENVS)/agents
example := ../../examples/langgraph
with_services := PYTHONPATH='$(CURDIR)/src' '$(CURDIR)/../../examples/with-services.sh' --sidecars

.PHONY: check
check: lint test

.PHONY: environments
environments:
	for name in langgraph agents; do \
		cmp -s environments/$$name.yml '$(PYTHON_ENVS)'/$$name/installed.yml && continue; \
		$(MICROMAMBA) create --yes --quiet --override-channels --channel conda-forge --prefix '$(PYTHON_ENVS)'/$$name --file environments/$$name.yml && \
		cp environments/$$name.yml '$(PYTHON_ENVS)'/$$name/installed.yml || exit; \
	done

.PHONY: types
types: environments
	'$(langgraph)/bin/python' tools/generate_types.py

.PHONY: lint
lint: environments
	'$(langgraph)/bin/python' tools/generate_types.py --check
	cd ../.. && '$(langgraph)/bin/ruff' check --config sdk/python/pyproject.toml .
	cd ../.. && git ls-files -z '*.py' | xargs -0 '$(langgraph)/bin/ruff' format --check --config sdk/python/pyproject.toml
	'$(langgraph)/bin/mypy' --exclude openai_agents src tools $(example)
	'$(agents)/bin/mypy' --exclude langgraph src

.PHONY: test
test: environments
	$(with_services) '$(langgraph)/bin/python' -m pytest --ignore tests/test_openai_agents.py
	WHEEL_BUILDER='$(langgraph)/bin/python' $(with_services) '$(agents)/bin/python' -m pytest --ignore tests/test_langgraph.py

.PHONY: example
example: environments
	$(with_services) '$(langgraph)/bin/python' $(example)/main.py

.PHONY: bench
bench: environments
	$(with_services) '$(langgraph)/bin/python' tools/bench.py
