$(call archives,inference): $(call objects,$(call sources,inference))

INFERENCE_ARCHIVES := $(call archives,inference kernels common)
INFERENCE_LIBS = $(call libs,libcjson libpcre2-8 libutf8proc)

INFERENCE_PROGRAMS := $(BUILD)/bin/berth-worker \
	$(foreach folder,gguf tokenizer grammar engine device gpu server,$(call unit_tests,$(folder)))
$(INFERENCE_PROGRAMS): $(INFERENCE_ARCHIVES)
$(INFERENCE_PROGRAMS): LIBS += $(INFERENCE_LIBS)
$(call unit_tests,server): $(call objects,tests/unit/grammar/walk.c)

all: $(BUILD)/bin/berth-worker
$(BUILD)/bin/berth-worker: $(call objects,inference/main.c)
	$(link)
