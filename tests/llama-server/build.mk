LLAMA_SERVER ?= llama-server
OLLAMA ?= ollama

.PHONY: test-llama-server
test-llama-server: all fixtures ## drain a real llama-server and Ollama (LLAMA_SERVER, OLLAMA)
	$(Q)LLAMA_SERVER=$(LLAMA_SERVER) OLLAMA=$(OLLAMA) $(PYTEST) tests/llama-server
