# How C is compiled and linked. CFLAGS, CPPFLAGS and LDFLAGS stay the user's.
#   V=1                          show the commands
#   WERROR=1                     make warnings errors
#   SANITIZE=address,undefined   build with those sanitizers; give it a BUILD of its own

PACKAGES := libcjson libsystemd libudev libdrm libmicrohttpd libcurl libpcre2-8 libutf8proc

WARNINGS := -Wall -Wextra -Wformat=2 -Wshadow -Wundef -Wvla -Wwrite-strings \
	-Wstrict-prototypes -Wmissing-prototypes -Wno-missing-field-initializers \
	$(if $(WERROR),-Werror)
SANITIZE_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)

BERTH_CPPFLAGS := -I. -D_GNU_SOURCE \
	$(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --silence-errors --cflags $(PACKAGES)))
BERTH_CFLAGS := -std=gnu11 -pthread -fPIC -fvisibility=hidden -ffunction-sections \
	-fdata-sections -fstack-protector-strong $(WARNINGS) $(SANITIZE_FLAGS)
BERTH_LDFLAGS := -pthread -Wl,--as-needed,--gc-sections,-z,relro,-z,now $(SANITIZE_FLAGS)

Q := $(if $(V),,@)
say = $(if $(V),,@printf '  %-6s %s\n' $1 $(patsubst $(BUILD)/%,%,$@))

# $(call sources,FOLDER): its C files, less the one that holds main().
sources = $(sort $(shell find $1 -name '*.c' ! -name main.c))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$1)
# $(call archives,FOLDERS): a folder is a static library, which the program and its tests share.
archives = $(patsubst %,$(BUILD)/lib/lib%.a,$1)
unit_tests = $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/$1/test-*.c))
libs = $(shell $(PKG_CONFIG) --libs $1)

# The recipe for any program: objects first, then archives, then its own LIBS.
define link
$(call say,LINK)
@mkdir -p $(@D)
$(Q)$(CC) $(BERTH_LDFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) \
	-Wl,--start-group $(filter %.a,$^) -Wl,--end-group $(LIBS) -ldl -lm
endef

$(BUILD)/obj/%.o: %.c
	$(call say,CC)
	@mkdir -p $(@D)
	$(Q)$(CC) $(BERTH_CPPFLAGS) $(CPPFLAGS) $(BERTH_CFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/lib/%.a:
	$(call say,AR)
	@mkdir -p $(@D)
	$(Q)rm -f $@ && $(AR) qcs $@ $(filter %.o,$^)

-include $(shell find $(BUILD) -type f -name '*.d' 2>/dev/null)
