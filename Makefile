PYTHON ?= python3
BIN := .venv/bin

OLDEST := .venv-oldest
# It requires torch-scatter, which pip cannot build in isolation.
TGP := --no-deps torch-geometric-pool==1.0.2

.PHONY: setup demo docs test test-oldest

setup: .venv/installed

.venv/installed: requirements-dev.txt pyproject.toml Makefile
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	$(BIN)/pip install --quiet $(TGP)
	touch $@

demo: setup
	$(BIN)/python examples/image_segmentation.py

docs: setup
	$(BIN)/python docs/build_api.py

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --quiet --numprocesses 2

# The oldest supported Python, torch, PyG and Numba, with the real torch-scatter and torch-sparse,
# which pip cannot build in isolation. It needs micromamba.
test-oldest: $(OLDEST)/installed
	$(OLDEST)/bin/python -m pytest --quiet --numprocesses 2 $(PYTEST_ARGS)

$(OLDEST)/installed: pyproject.toml
	micromamba create --yes --quiet --prefix ./$(OLDEST) --channel conda-forge --override-channels \
		python=3.10 pip "pytorch=2.8=cpu*" pytorch_scatter pytorch_sparse timm
	$(OLDEST)/bin/python -m pip install --quiet -e ".[sparse,examples,outlines,points,volumes]" hypothesis pytest \
		pytest-xdist pyogrio scikit-learn shapely torch-geometric==2.6.0 numba==0.61.0
	$(OLDEST)/bin/python -m pip install --quiet --force-reinstall --no-deps pillow==11.3.0
	$(OLDEST)/bin/python -m pip install --quiet $(TGP)
	touch $@
