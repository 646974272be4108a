# The gateway's long checks. The clients are those of tests/clients.
OPEN_WEBUI ?= open-webui
SOAK_FLAGS ?= --requests 10000

.PHONY: test-gateway test-soak
test-gateway: ## talk through the gateway with real clients (downloads; LLAMA_SERVER, OPEN_WEBUI)
test-gateway: all fixtures $(filter $(CLIENTS_VENV)/%,$(CLIENTS_PYTHON))
	$(Q)LLAMA_SERVER=$(LLAMA_SERVER) OPEN_WEBUI=$(OPEN_WEBUI) $(TEST_ENV) $(CLIENTS_PYTHON) \
		-m pytest --timeout 900 $(PYTEST_FLAGS) tests/gateway

test-soak: all fixtures ## send the gateway 10,000 requests amid swaps, hang-ups and killed engines
	$(Q)$(TEST_ENV) PYTHONPATH=tests $(PYTHON) tests/gateway/soak.py $(SOAK_FLAGS)
