# The recipes of docs/jobs.md, with the real programs. tmux comes from PATH.
JOBS_VENV := $(BUILD)/jobs-venv
# Set this to use an environment that already has requirements.txt.
JOBS_PYTHON ?= $(JOBS_VENV)/bin/python

$(JOBS_VENV)/bin/python: tests/jobs/requirements.txt
	$(PYTHON) -m venv --clear --copies $(JOBS_VENV)
	$(JOBS_VENV)/bin/pip install --quiet --requirement $<

.PHONY: test-jobs
test-jobs: ## drain real PyTorch, and lease from a Jupyter kernel and from tmux (downloads)
test-jobs: all fixtures $(filter $(JOBS_VENV)/%,$(JOBS_PYTHON))
	$(Q)command -v tmux >/dev/null || scripts/install-deps tmux
	$(Q)$(TEST_ENV) $(JOBS_PYTHON) -m pytest --timeout 3600 $(PYTEST_FLAGS) tests/jobs
