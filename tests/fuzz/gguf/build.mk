$(call fuzzer,gguf): $(call archives,inference kernels common)
$(call fuzzer,gguf): LIBS += $(INFERENCE_LIBS)

# The seeds are headers: of the tiny model for BPE, and of each architecture for SentencePiece.
FUZZ_SEEDS_gguf := $(BUILD)/tests/fuzz/gguf-seeds
fuzz-gguf: $(addprefix $(FUZZ_SEEDS_gguf)/,tiny llama qwen2 qwen3 qwen3moe)

$(FUZZ_SEEDS_gguf)/tiny: fixtures/models/tiny/tiny.gguf
	@mkdir -p $(@D)
	$(Q)head -c 24000 $< >$@

$(FUZZ_SEEDS_gguf)/%: $(BUILD)/fixtures/random-model
	@mkdir -p $(@D)
	$(Q)$< --arch $* --layers 1 --experts 2 --vocabulary 280 --tokenizer --sparse $@ >/dev/null
	$(Q)truncate --size 9000 $@
