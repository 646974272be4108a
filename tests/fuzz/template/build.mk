$(call fuzzer,template): $(call archives,inference common)
$(call fuzzer,template): LIBS += $(INFERENCE_LIBS)
