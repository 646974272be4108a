$(call archives,probe): $(call objects,$(call sources,probe))

$(call unit_tests,probe): $(call archives,probe common)
$(call unit_tests,probe): LIBS += $(call libs,libcjson)
