# LLAMA_BENCH=PATH      a llama-bench to run beside berth-worker, built for the same device
# BENCH_FLAGS='...'     see tests/bench/inference/compare.py --help

.PHONY: bench bench-inference
bench: bench-inference
bench-inference: all fixtures ## time the worker, beside LLAMA_BENCH=PATH if given
	$(Q)$(PYTHON) tests/bench/inference/compare.py --build $(BUILD) \
		$(if $(LLAMA_BENCH),--llama-bench $(LLAMA_BENCH)) $(BENCH_FLAGS)
