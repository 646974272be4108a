# Where to look for vendors' headers and libraries: each may have include/, lib/ or both.
RUNTIME_PREFIXES ?= /usr $(or $(ROCM_PATH),/opt/rocm) $(or $(CUDA_PATH),/usr/local/cuda)

.PHONY: test-runtimes
test-runtimes: all ## hold the HIP and CUDA call tables against the real ones; needs no GPU
	$(Q)BERTH_RUNTIME_PREFIXES='$(RUNTIME_PREFIXES)' $(PYTEST) --verbose tests/runtimes
