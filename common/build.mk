$(call archives,common): $(call objects,$(call sources,common))

$(call unit_tests,common): $(call archives,common)
$(call unit_tests,common): LIBS += $(call libs,libcjson)
