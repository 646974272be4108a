# `make help` lists the targets. A folder's own rules are in its build.mk.

# Not from the environment, where the name is common: `make clean` removes it.
BUILD = build
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config
PYTHON ?= /usr/bin/python3

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
MAKEFLAGS += --no-builtin-rules --no-print-directory

ifneq ($(filter deps,$(MAKECMDGOALS)),)

# What is installed decides what gets built, so the other goals go to a fresh make afterwards.
LATER_GOALS := $(filter-out deps,$(MAKECMDGOALS))
.PHONY: $(MAKECMDGOALS)
deps: ## install the Debian or Ubuntu packages that the build and the tests need
	scripts/install-deps
	$(if $(LATER_GOALS),$(MAKE) -j$$(nproc) $(LATER_GOALS))
$(LATER_GOALS): deps
	@:

else

include scripts/compile.mk
include $(sort $(wildcard */build.mk */*/build.mk))
include scripts/lint.mk

.PHONY: all clean help
all: ## build the programs into build/bin

clean: ## remove the build folder
	rm -rf $(BUILD)

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(filter-out %.d,$(MAKEFILE_LIST)) | sort | expand -t 18

endif
