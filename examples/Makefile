# The root Makefile calls these, once it has built the programs.

.PHONY: agents
agents: agents-build
	go build -o ../bin/ ./agents/gosupplier
	go build -o ../bin/example-agents ./agents/run
	@cd agents && ../../bin/example-agents $(FLAGS)

.PHONY: langgraph
langgraph:
	$(MAKE) -C ../sdk/python example

.PHONY: edge
edge: edge-build
	./with-services.sh node edge/dist/main.js

.PHONY: check
check: edge agents-build
	cd edge && npm run --silent lint
	cd agents && npm run --silent lint

.PHONY: edge-build
edge-build: edge/node_modules/.package-lock.json
	$(MAKE) -C .. typescript-build
	cd edge && npm run --silent build

.PHONY: agents-build
agents-build: agents/node_modules/.package-lock.json
	cd agents && npm run --silent build

%/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --ignore-scripts
