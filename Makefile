PYTHON ?= python3.15
BIN := .venv/bin

.PHONY: demo test test-slow lint bench samples

demo: .venv/.product
	$(BIN)/icasep separate samples/voices_hum_noise.wav --force

test: MARKERS = not slow
test-slow: MARKERS = slow
test test-slow: .venv/.dev
	$(BIN)/python -m compileall -q icasep
	$(BIN)/pytest -q -n 2 --dist worksteal -m '$(MARKERS)'

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports --no-logo

# make bench RECORDINGS=directory OPTIONS=--all
bench: .venv/.bench
	$(BIN)/python -m compileall -q icasep
	PYTHONPATH=samples $(BIN)/python benchmarks/run.py $(RECORDINGS) $(OPTIONS)

samples: .venv/.product
	$(BIN)/python samples/make_samples.py

# Recreate .venv if its interpreter is missing or too old.
ifneq ($(shell $(BIN)/python -c 'import sys; print(sys.version_info >= (3, 15))' 2>/dev/null),True)
.PHONY: .venv/pyvenv.cfg
endif
.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' || \
		{ echo "icasep needs Python 3.15 or later. Use: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/.product: .venv/pyvenv.cfg pyproject.toml
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q icasep
	touch $@

.venv/.dev .venv/.bench: .venv/.%: .venv/.product
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
