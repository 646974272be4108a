# Formatters and linters. FILES="a.c b.h" narrows `format` and `lint-tidy`.

CLANG_FORMAT ?= clang-format-19
CLANG_TIDY ?= clang-tidy-19
RUFF ?= ruff
MYPY ?= mypy

FILES = $(wildcard $(shell git ls-files --cached --others --exclude-standard))
C_FILES = $(filter %.c %.h %.hip,$(FILES))
SHELL_FILES = $(shell grep -lE '^\#!.*[/ ](ba)?sh$$|^\# shellcheck shell=' $(FILES))
TYPED_PYTHON_FILES = $(filter-out tests/%,$(filter %.py,$(FILES)))

.PHONY: format lint lint-format lint-tidy lint-layers lint-shell lint-python
format: ## rewrite C, HIP and Python in the project's style
	$(Q)$(if $(C_FILES),$(CLANG_FORMAT) -i $(C_FILES))
	$(Q)$(if $(filter %.py,$(FILES)),$(RUFF) format --quiet $(filter %.py,$(FILES)))

lint: lint-format lint-layers lint-shell lint-python lint-tidy ## run every format check and linter

lint-format:
	$(Q)$(CLANG_FORMAT) --dry-run --Werror $(C_FILES)

# A target a file, so that -j helps. A folder may set TIDY_FLAGS for its own files.
TIDY_FLAGS = $(BERTH_CPPFLAGS) -std=gnu11 $(WARNINGS)
lint-tidy:
	$(Q)$(MAKE) --keep-going $(addprefix tidy/,$(filter %.c %.hip,$(FILES)))
tidy/%:
	$(call say,TIDY)
	$(Q)$(CLANG_TIDY) --quiet $* -- -fno-caret-diagnostics $(TIDY_FLAGS)

lint-layers: all
	$(Q)$(PYTHON) scripts/check_layers.py $(BUILD)/obj

lint-shell:
	$(Q)shellcheck --external-sources $(SHELL_FILES)

lint-python:
	$(Q)$(RUFF) check --quiet
	$(Q)$(RUFF) format --quiet --check
	$(Q)$(if $(TYPED_PYTHON_FILES),$(MYPY) $(TYPED_PYTHON_FILES))
