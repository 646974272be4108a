# STREAM_FLAGS='--gpu-backend nvidia --device cuda' measures on a real card.
STREAM_FLAGS ?=

.PHONY: bench-stream
bench: bench-stream
bench-stream: all fixtures ## time streaming through HTTP beside `berth-worker bench`
	$(Q)$(TEST_ENV) PYTHONPATH=tests $(PYTHON) tests/bench/stream/stream.py $(STREAM_FLAGS)
