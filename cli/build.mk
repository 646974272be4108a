# berthctl stands before every job, so it links cJSON alone and opens heavier libraries on demand.
$(call archives,cli): $(call objects,$(call sources,cli))

$(BUILD)/bin/berthctl: $(call objects,cli/main.c)
	$(link)
all: $(BUILD)/bin/berthctl

$(BUILD)/bin/berthctl $(call unit_tests,cli): $(call archives,cli client probe common)
$(BUILD)/bin/berthctl $(call unit_tests,cli): LIBS += $(call libs,libcjson)
