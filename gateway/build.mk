$(call archives,gateway): $(call objects,$(call sources,gateway))

$(BUILD)/bin/berth-gateway: $(call objects,gateway/main.c)
	$(link)
all: $(BUILD)/bin/berth-gateway

$(BUILD)/bin/berth-gateway: $(call archives,gateway client probe common)
$(BUILD)/bin/berth-gateway: LIBS += $(call libs,libcjson) -lm

$(call unit_tests,gateway): $(call archives,gateway client probe common)
$(call unit_tests,gateway): LIBS += $(call libs,libcjson) -lm
