HANDOFF_STAMP := $(BUILD)/fixtures/handoff-stamp
# HANDOFF_FLAGS='--gpu-backend nvidia' measures on a real card.
HANDOFF_FLAGS ?=

$(HANDOFF_STAMP): $(call objects,tests/bench/handoff/stamp.c fixtures/host/client.c) \
		$(call archives,common)
	$(link)
fixtures: $(HANDOFF_STAMP)

.PHONY: bench bench-handoff
bench: bench-handoff
bench-handoff: all fixtures ## time a handoff beside flock and task-spooler
	$(Q)$(TEST_ENV) PYTHONPATH=tests $(PYTHON) tests/bench/handoff/handoff.py $(HANDOFF_FLAGS)
