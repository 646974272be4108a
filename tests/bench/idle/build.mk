.PHONY: bench-idle
bench: bench-idle
bench-idle: all fixtures ## measure an idle broker among 1,000 and 10,000 processes
	$(Q)$(TEST_ENV) PYTHONPATH=tests $(PYTHON) tests/bench/idle/idle.py
