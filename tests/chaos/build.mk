CHAOS_FLAGS ?= --leases 2000

.PHONY: test-chaos
test-chaos: all fixtures ## run 2,000 leases through kills, suspensions and lost state
	$(Q)$(TEST_ENV) PYTHONPATH=tests $(PYTHON) -m chaos.run $(CHAOS_FLAGS)
