# Each folder here is a libFuzzer target, made of its C files. Its build.mk adds what it tests to
# $(call fuzzer,NAME). It may have seeds/ and a dictionary, words.dict; FUZZ_SEEDS_NAME names more
# folders of seeds. What a run finds stays under the build folder.
FUZZ_CC ?= clang-19
FUZZ_SECONDS ?= 30
FUZZ_BUILD := $(BUILD)-fuzz
FUZZ_NAMES := $(patsubst tests/fuzz/%/,%,$(wildcard tests/fuzz/*/))
fuzzer = $(patsubst %,$(BUILD)/tests/fuzz/%,$1)

include $(wildcard tests/fuzz/*/build.mk)

.SECONDEXPANSION:
$(call fuzzer,$(FUZZ_NAMES)): $(BUILD)/tests/fuzz/%: $$(call objects,$$(call sources,tests/fuzz/$$*))
	$(link)
$(call fuzzer,$(FUZZ_NAMES)): LIBS += -fsanitize=fuzzer

.PHONY: fuzz fuzzers $(FUZZ_NAMES:%=fuzz-%)
fuzz: $(FUZZ_NAMES:%=fuzz-%) ## run every libFuzzer target for FUZZ_SECONDS; fuzz-NAME runs one

# One make builds all that are wanted, since they share their libraries.
fuzzers:
	$(Q)$(MAKE) BUILD=$(FUZZ_BUILD) CC=$(FUZZ_CC) SANITIZE=address,undefined \
		CFLAGS='-O1 -g -fsanitize=fuzzer-no-link' $(addprefix $(FUZZ_BUILD)/tests/fuzz/,\
		$(if $(filter fuzz,$(MAKECMDGOALS)),$(FUZZ_NAMES),\
			$(patsubst fuzz-%,%,$(filter fuzz-%,$(MAKECMDGOALS)))))

$(FUZZ_NAMES:%=fuzz-%): fuzz-%: fuzzers
	@mkdir -p $(FUZZ_BUILD)/corpus/$*
	$(FUZZ_BUILD)/tests/fuzz/$* -max_total_time=$(FUZZ_SECONDS) -verbosity=0 -print_final_stats=1 \
		-artifact_prefix=$(FUZZ_BUILD)/$*- $(addprefix -dict=,$(wildcard tests/fuzz/$*/words.dict)) \
		$(FUZZ_BUILD)/corpus/$* $(wildcard tests/fuzz/$*/seeds) $(FUZZ_SEEDS_$*)
