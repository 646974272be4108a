# Outside test data, never copied into the project. A test that needs it is a named skip without.
TEST_DATA ?= ../shared/data
TEST_ENV = BERTH_BUILD=$(abspath $(BUILD)) BERTH_TEST_DATA=$(abspath $(TEST_DATA))
# PYTEST_FLAGS='-k name' picks system tests.
PYTEST = $(TEST_ENV) $(PYTHON) -m pytest $(PYTEST_FLAGS)

# Each tests/unit/FOLDER/test-*.c is a cmocka program. It is linked with the other C files beside
# it, and with what FOLDER/build.mk adds to $(call unit_tests,FOLDER).
UNIT_TESTS := $(call unit_tests,*)
unit_helpers = $(filter-out $(wildcard $1test-*.c),$(wildcard $1*.c))

.SECONDEXPANSION:
$(UNIT_TESTS): $(BUILD)/tests/unit/%: $(BUILD)/obj/tests/unit/%.o \
		$$(call objects,$$(call unit_helpers,tests/unit/$$(dir $$*)))
	$(link)
$(UNIT_TESTS): LIBS += $(call libs,cmocka)

.PHONY: fixtures test test-unit test-system
fixtures: ## build the simulated host, the simulated HIP runtime and the model generators

test: all fixtures $(UNIT_TESTS) ## run the offline tests
	$(Q)$(MAKE) test-unit
	$(Q)$(MAKE) test-system

test-unit: fixtures $(UNIT_TESTS)
	$(Q)$(TEST_ENV) tests/run-unit $(UNIT_TESTS)

test-system: all fixtures
	$(Q)$(PYTEST) --quiet --numprocesses 4 tests/system
