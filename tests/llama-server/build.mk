LLAMA_SERVER ?= llama-server

.PHONY: test-llama-server
test-llama-server: all fixtures ## drain a real llama-server (LLAMA_SERVER=PATH)
	$(Q)LLAMA_SERVER=$(LLAMA_SERVER) $(PYTEST) tests/llama-server
