$(call fuzzer,template): $(call archives,inference common)
$(call fuzzer,template): LIBS += $(call libs,libcjson libpcre2-8)
