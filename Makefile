PYTHON ?= python3
UV := .venv-uv/bin/uv

# langchain-google-genai at its newest needs an SDK that LlamaIndex does not accept yet,
# so there are two environments: both frameworks, and LangChain alone.
BOTH := .venv
NEWEST := .venv-langchain

# The benchmark's peers, with what the simulator needs.
# Their settings in benchmarks/contenders were chosen for these versions.
PEERS := .venv-pydantic-ai/.ready .venv-litellm/.ready
.venv-pydantic-ai/.ready: PACKAGES := 'pydantic-ai-slim[google]==2.82.*'
.venv-litellm/.ready: PACKAGES := 'litellm==1.114.*' redis

.PHONY: demo test lint bench clean

demo: $(BOTH)/.ready
	@$(BOTH)/bin/python cookbook/demo.py

test: $(BOTH)/.ready $(NEWEST)/.ready
	$(BOTH)/bin/pytest -q -n auto
	$(NEWEST)/bin/pytest -q -n auto tests/langchain tests/genai tests/simulator tests/classify --ignore tests/simulator/test_trials.py
	$(NEWEST)/bin/pytest -q -n auto tests/guard/test_call_paths.py tests/guard/test_remedies.py -k Genai

lint: $(BOTH)/.ready
	$(BOTH)/bin/ruff check .
	$(BOTH)/bin/ruff format --check .
	$(BOTH)/bin/mypy
	$(BOTH)/bin/lint-imports

bench: $(BOTH)/.ready $(NEWEST)/.ready $(PEERS)
	$(BOTH)/bin/python -m benchmarks
	$(BOTH)/bin/python -m benchmarks.trimming

clean:
	rm -rf .venv*

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv

$(BOTH)/.ready: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python .venv-uv/bin/python $(BOTH)
	$(UV) pip install --quiet --compile-bytecode --python $(BOTH) --group test --group lint -e '.[genai,langchain,llamaindex,otel,plot,redis]'
	@touch $@

$(NEWEST)/.ready: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python .venv-uv/bin/python $(NEWEST)
	$(UV) pip install --quiet --compile-bytecode --python $(NEWEST) --group test -e '.[langchain]' 'langchain-google-genai>=4.6'
	@touch $@

$(PEERS): Makefile | $(UV)
	$(UV) venv --quiet --allow-existing --python .venv-uv/bin/python $(@D)
	$(UV) pip install --quiet --compile-bytecode --python $(@D) $(PACKAGES) msgspec tzdata
	@touch $@
