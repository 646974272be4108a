GUARD_HOG := $(BUILD)/fixtures/guard-hog
# GUARD_FLAGS='--kernel VMLINUZ' uses real memory instead, in a virtual machine.
GUARD_FLAGS ?=

$(GUARD_HOG): $(call objects,tests/bench/guard/hog.c fixtures/host/client.c) \
		$(call archives,probe common)
	$(link)
fixtures: $(GUARD_HOG)

.PHONY: bench bench-guard
bench: bench-guard
bench-guard: all fixtures ## measure how much RAM the guard saves from a runaway job, and its cost
	$(Q)$(TEST_ENV) PYTHONPATH=tests $(PYTHON) tests/bench/guard/guard.py $(GUARD_FLAGS)
