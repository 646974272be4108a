# Checks against real clients and a real JSON Schema validator. They download what they need.
CLIENTS_VENV := $(BUILD)/clients-venv
# Set this to use an environment that already has requirements.txt.
CLIENTS_PYTHON ?= $(CLIENTS_VENV)/bin/python

$(CLIENTS_VENV)/bin/python: tests/clients/requirements.txt
	$(PYTHON) -m venv --clear --copies $(CLIENTS_VENV)
	$(CLIENTS_VENV)/bin/pip install --quiet --requirement $<

$(BUILD)/tests/schema-tool: $(call objects,tests/clients/schema-tool.c tests/unit/grammar/walk.c) \
		$(INFERENCE_ARCHIVES)
	$(link)
$(BUILD)/tests/schema-tool: LIBS += $(INFERENCE_LIBS)

.PHONY: test-clients
test-clients: ## check the API against real clients and a JSON Schema validator (downloads)
test-clients: all fixtures $(BUILD)/tests/schema-tool $(filter $(CLIENTS_VENV)/%,$(CLIENTS_PYTHON))
	$(Q)$(TEST_ENV) $(CLIENTS_PYTHON) -m pytest --timeout 900 $(PYTEST_FLAGS) tests/clients
