# CONSTRAINED_FLAGS='--device cuda' measures on a real card. It takes no lease.
CONSTRAINED_FLAGS ?=

.PHONY: bench-constrained
bench: bench-constrained
bench-constrained: all fixtures ## time decoding under a JSON schema beside free decoding
	$(Q)$(TEST_ENV) PYTHONPATH=tests $(PYTHON) tests/bench/constrained/constrained.py \
		$(CONSTRAINED_FLAGS)
