$(call fuzzer,probe): $(call objects,tests/unit/probe/properties.c) $(call archives,probe common)
