$(call fuzzer,schema): $(call objects,tests/unit/grammar/walk.c) $(call archives,inference common)
$(call fuzzer,schema): LIBS += $(INFERENCE_LIBS)
