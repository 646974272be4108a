.PHONY: bench-scale
bench: bench-scale
bench-scale: all fixtures ## time the broker under 10,000 processes, and with 10,000 waiters (root)
	$(Q)$(TEST_ENV) PYTHONPATH=tests $(PYTHON) tests/bench/scale/scale.py $(SCALE_FLAGS)
