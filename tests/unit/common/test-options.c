#include "common/options.h"
#include "common/units.h"
#include "tests/unit/test.h"

struct settings {
    bool json;
    uint64_t headroom_bytes;
    const char *priority;
};

static const struct option_spec specs[] = {
    {"json", NULL, option_bool, offsetof(struct settings, json), "print JSON"},
    {"headroom-mib", "N", option_mib, offsetof(struct settings, headroom_bytes), "the floor"},
    {"priority", "P", option_keyword, offsetof(struct settings, priority), "who goes first",
     (const char *const[]){"batch", "hold", NULL}},
    {0},
};

struct parsed {
    struct settings settings;
    char *argv[16];
    int result;
};

static struct parsed parse(bool operands_are_command, const char *const *words) {
    struct parsed parsed = {0};
    const struct command_line command = {
        .name = "test",
        .operands = "WORD...",
        .groups = (const struct option_group[]){{NULL, specs, &parsed.settings}, {0}},
        .operands_are_command = operands_are_command,
    };
    int argc = 0;

    for (; words[argc]; argc++)
        parsed.argv[argc] = (char *)words[argc];
    parsed.result = options_parse(&command, argc, parsed.argv);
    return parsed;
}
#define PARSE(is_command, ...) parse(is_command, (const char *[]){"test", __VA_ARGS__, NULL})

TEST(options_and_operands_mix) {
    struct parsed p = PARSE(false, "a", "--headroom-mib=2G", "--priority", "HOLD", "--", "--json");

    assert_int_equal(p.result, 2);
    assert_string_equal(p.argv[0], "a");
    assert_string_equal(p.argv[1], "--json");
    assert_null(p.argv[2]);
    assert_int_equal(p.settings.headroom_bytes, 2 * GIB);
    assert_string_equal(p.settings.priority, "hold");
    assert_false(p.settings.json);
}

TEST(a_command_keeps_its_own_options) {
    struct parsed p = PARSE(true, "--json", "train", "--help");

    assert_int_equal(p.result, 2);
    assert_string_equal(p.argv[1], "--help");
    assert_true(p.settings.json);
}

TEST(mistakes_are_refused) {
    assert_int_equal(PARSE(false, "--js").result, -EINVAL);
    assert_int_equal(PARSE(false, "--priority").result, -EINVAL);
    assert_int_equal(PARSE(false, "--priority", "bath").result, -EINVAL);
    assert_int_equal(PARSE(false, "--headroom-mib", "-1").result, -EINVAL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_and_operands_mix),
        cmocka_unit_test(a_command_keeps_its_own_options),
        cmocka_unit_test(mistakes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
