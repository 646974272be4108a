# Debian 13 has gcc 14, and noble is Ubuntu 24.04.
DISTRIBUTIONS ?= trixie noble
DISTRIBUTION_ROOTS ?= $(BUILD)/distributions

.PHONY: test-distributions prepare-distributions
test-distributions: ## build and test on Debian 13 (gcc 14) and Ubuntu 24.04 (root, network)
prepare-distributions: ## make those two root file systems and install their packages

test-distributions prepare-distributions: %-distributions:
	scripts/install-deps git mmdebstrap
	$(Q)for suite in $(DISTRIBUTIONS); do \
		tests/distributions/run $* $$suite $(DISTRIBUTION_ROOTS) $(abspath $(TEST_DATA)) || exit; \
	done
