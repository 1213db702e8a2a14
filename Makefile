# Pass further arguments to a target in ARGS, as in: make train ARGS="scenario.agents=200 seed=1"
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
FLOCKWISE := $(BIN)/flockwise
INSTALLED := .venv/.installed
CHECK_PYTHON_VERSION := -c 'import sys; sys.exit(sys.version_info < (3, 14))'
NOT_ON_3_15 := onnxruntime|ray
SHIPPED := static mobile collision flocking navigation assignment

.DEFAULT_GOAL := help
.PHONY: help install train train-mobile train-collision train-navigation train-assignment finetune compare report ui bench gpu results pretrained notebooks docs test test-unit lint lock

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(INSTALLED) ## Build .venv from the lock file; the other targets do so when needed

$(INSTALLED): requirements.lock pyproject.toml
	@$(PYTHON) $(CHECK_PYTHON_VERSION) || { echo "flockwise needs Python 3.14 or later; set PYTHON, as in: make install PYTHON=python3.14" >&2; exit 1; }
	@echo "Installing into .venv, which takes a few minutes the first time"
	@$(BIN)/python $(CHECK_PYTHON_VERSION) 2>/dev/null || $(PYTHON) -m venv --clear .venv  # a venv cannot be upgraded to a newer Python
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip uninstall --quiet --quiet --yes hydra-ray-launcher  # installed by 0.2.0; it requires cloudpickle<3
	@$(BIN)/pip install --quiet --requirement requirements.lock
	@$(BIN)/pip install --quiet --no-deps --editable .
	@touch $@

train: install ## Train the lab's GNN on the static scenario
	$(FLOCKWISE) train $(ARGS)

train-mobile: install ## Train the lab's GNN on the mobile scenario
	$(FLOCKWISE) train scenario=mobile $(ARGS)

train-collision: install ## Train a safe policy for the collision scenario
	$(FLOCKWISE) train scenario=collision $(ARGS)

train-navigation: install ## Train a policy that navigates to goals among obstacles
	$(FLOCKWISE) train scenario=navigation $(ARGS)

train-assignment: install ## Train a policy that covers goals which any agent may take
	$(FLOCKWISE) train scenario=assignment $(ARGS)

finetune: install ## Fine-tune the latest static run on the mobile scenario
	$(FLOCKWISE) train scenario=mobile init_from=latest:static $(ARGS)

compare: install ## Train every architecture with three seeds, and rank them
	$(FLOCKWISE) train -m model=filter,gnn,aggregation,grnn,conv,gated,adaptive seed=0,1,2 method=closed_loop \
		trainer.plot_every=4 hydra/launcher=joblib $(ARGS)
	$(FLOCKWISE) compare sweep=latest

report: install ## Write the lab report to report/index.html
	$(FLOCKWISE) report $(ARGS)

ui: install ## Serve the MLflow UI at http://127.0.0.1:5000
	$(FLOCKWISE) ui $(ARGS)

bench: install ## Benchmark against JAX; needs an otherwise idle machine
	$(BIN)/pip install --quiet --constraint requirements.lock jax==0.12.2
	$(BIN)/python -m benchmarks.speed $(ARGS)

gpu: ## Run the CUDA tests and GPU benchmarks with the interpreter in PYTHON
	PYTHONPATH=src:$$PYTHONPATH $(PYTHON) -m pytest tests/integration/test_cuda.py
	PYTHONPATH=src:$$PYTHONPATH $(PYTHON) -m benchmarks.speed gpu gpu_seeds $(ARGS)

results: install ## Reproduce the costs and success rates in docs/, and rewrite those tables
	$(BIN)/pip install --quiet --no-deps pyrvo==0.4.3  # ORCA; it declares a dependency on a simulator that it does not use
	$(BIN)/python -m benchmarks.results $(ARGS)

pretrained: install ## Rebuild the shipped policies; SHIPPED=mobile rebuilds one
	$(BIN)/python -m benchmarks.pretrained $(SHIPPED)

notebooks: install ## Run the notebooks, and store their outputs in them
	$(BIN)/python notebooks/refresh.py $(ARGS)

docs: install ## Build the manual and the API reference into build/docs/index.html
	rm -rf build/docs
	$(BIN)/python -m sphinx --quiet --fail-on-warning --conf-dir docs $(ARGS) . build/docs
	cp build/docs/README.html build/docs/index.html

test: install ## Run all tests
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

test-unit: install ## Run only the unit tests
	$(BIN)/pytest --numprocesses 2 --dist loadgroup tests/unit $(ARGS)

lint: install ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: ## Pin the newest releases that pyproject.toml allows
	rm -rf build/lock && $(PYTHON) -m venv build/lock
	build/lock/bin/pip install --quiet '.[dev,docs,pettingzoo,ray]'
	build/lock/bin/pip freeze --exclude flockwise | grep -viE '^(nvidia|cuda|triton)' \
		| sed -E 's/\+cpu$$//; s/^($(NOT_ON_3_15))==.*/&; python_version < "3.15"/' > requirements.lock
