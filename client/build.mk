$(call archives,client): $(call objects,$(call sources,client))

$(call unit_tests,client): $(call archives,client probe common)
$(call unit_tests,client): LIBS += $(call libs,libcjson)
