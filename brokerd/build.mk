BROKERD_ARCHIVES := $(call archives,brokerd probe common)
BROKERD_LIBS := $(call libs,libcjson libsystemd libudev)

$(call archives,brokerd): $(call objects,$(call sources,brokerd))

all: $(BUILD)/bin/berthd
$(BUILD)/bin/berthd: $(call objects,brokerd/main.c) $(BROKERD_ARCHIVES)
	$(link)
$(BUILD)/bin/berthd: LIBS += $(BROKERD_LIBS)

$(call unit_tests,brokerd): $(BROKERD_ARCHIVES)
$(call unit_tests,brokerd): LIBS += $(BROKERD_LIBS)
