# The worker on the real ROCm runtime, over fixtures/kfd. ROCM_PREFIX names a runtime that is
# already installed, such as /opt/rocm. Without it the pinned one is installed into the build folder.
ROCM_PREFIX ?=

.PHONY: test-rocm
test-rocm: all fixtures $(BUILD)/fixtures/kfd/libsimkfd.so ## run the worker on the real ROCm runtime; needs no GPU (downloads)
	$(Q)tests/rocm/with-runtime '$(ROCM_PREFIX)' $(abspath $(BUILD))/rocm \
		env BERTH_HIP_CLANG='$(HIP_CLANG)' $(PYTEST) --numprocesses 2 --timeout 600 tests/rocm
