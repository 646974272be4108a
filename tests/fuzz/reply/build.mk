$(call fuzzer,reply): $(call objects,tests/unit/server/reply-properties.c) \
	$(call archives,inference common)
$(call fuzzer,reply): LIBS += $(INFERENCE_LIBS)
