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

# The tests whose outcome depends on the version of the SDK or of langchain-google-genai.
SDK_TESTS := tests/genai tests/langchain tests/batch/test_frameworks.py \
	tests/classify/test_exceptions.py tests/classify/test_stock_models.py \
	tests/simulator/test_frameworks.py tests/simulator/test_batch_routes.py \
	tests/guard/test_call_paths.py -k 'Genai or not test_call_paths.py'

# `make test` has all of LangChain's tests with its newest release, and these with the older one too.
OLDER_LANGCHAIN := $(patsubst %,tests/langchain/test_%.py,\
	embeddings errors parity private_names standard tiers transport)

# `make test-more` has the others, runs the cookbook and the manual's examples as programs,
# and takes fleets of workers through outages and failovers.
MORE := $(filter-out $(OLDER_LANGCHAIN),$(wildcard tests/langchain/test_*.py)) \
	tests/cookbook tests/test_docs.py tests/stores/test_redis.py tests/stores/test_budgets.py

# Without cached bytecode, every process of the tests would compile the package and the tests again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-both test-newest test-more lint bench clean

demo: $(BOTH)/.ready
	@$(BOTH)/bin/python cookbook/demo.py

# The two suites run at once, so that the processor is busy while a test waits.
test: $(BOTH)/.ready $(NEWEST)/.ready
	@$(MAKE) --no-print-directory --keep-going --jobs 2 test-both test-newest

test-both: $(BOTH)/.ready
	$(BOTH)/bin/pytest -q -n auto --dist worksteal $(MORE:%=--ignore %)

test-newest: $(NEWEST)/.ready
	$(NEWEST)/bin/pytest -q -o cache_dir=$(NEWEST)/.pytest_cache $(SDK_TESTS)

test-more: $(BOTH)/.ready
	$(BOTH)/bin/pytest -q -n auto --dist worksteal $(MORE)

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
	$(UV) pip install --quiet --compile-bytecode --python $(@D) $(PACKAGES) genai-prices lazy-loader msgspec tzdata
	@touch $@
