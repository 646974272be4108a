.PHONY: bench
bench: ## run every benchmark beside its peer; bench-NAME runs the one in tests/bench/NAME

include $(wildcard tests/bench/*/build.mk)
