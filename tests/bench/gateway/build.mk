# GATEWAY_FLAGS='--llama-swap PATH' adds that program's row.
GATEWAY_FLAGS ?=

.PHONY: bench-gateway
bench: bench-gateway
bench-gateway: all fixtures ## time swaps and streamed chunks beside the bare engine and llama-swap
	$(Q)$(TEST_ENV) PYTHONPATH=tests $(PYTHON) tests/bench/gateway/swap.py $(GATEWAY_FLAGS)
