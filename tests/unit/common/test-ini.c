#include <sys/mman.h>

#include "common/fileio.h"
#include "common/ini.h"
#include "common/text.h"
#include "tests/unit/test.h"

/* Reads the text as a file, and describes each entry and mistake on a line of its own. */
static char *describe(const char *text) {
    _cleanup_(ini_done) struct ini_reader reader = {0};
    _cleanup_close_ int fd = memfd_create("ini", MFD_CLOEXEC);
    _cleanup_free_ char *path = text_format("/proc/self/fd/%d", fd);
    struct buffer out = {0};
    struct ini_entry entry;
    struct error error;

    assert_int_equal(write_all(fd, text, strlen(text)), 0);
    assert_int_equal(ini_open(&reader, path, &error), 0);
    for (int r; (r = ini_next(&reader, &entry, &error)) != 0;)
        if (r < 0)
            buffer_printf(&out, "%u %s\n", reader.line, error.message);
        else if (entry.key)
            buffer_printf(&out, "%u %s/%s=%s\n", reader.line, entry.section, entry.key,
                          entry.value);
        else
            buffer_printf(&out, "%u [%s]\n", reader.line, entry.section);
    return buffer_take(&out);
}

static void expect(const char *text, const char *expected) {
    _cleanup_free_ char *description = describe(text);
    assert_string_equal(description, expected);
}

TEST(entries_have_their_section_and_line) {
    expect("a = 1\n\n# no\n  ; no\n[ one ] # why\n  b: x=y\n[two]\nc = 'p q' r # s\nd=",
           "1 /a=1\n5 [one]\n6 one/b=x=y\n7 [two]\n8 two/c='p q' r # s\n9 two/d=\n");
    expect("", "");
}

TEST(reading_goes_on_after_a_mistake) {
    _cleanup_free_ char *text = text_format("[a\nword\nk = %09000d\nk = v\n", 0);

    expect(text, "1 expected \"[section]\"\n2 expected \"setting = value\"\n"
                 "3 the line is too long\n4 /k=v\n");
}

TEST(the_way_a_file_was_saved_changes_nothing) {
    static const char *const lines[] = {"[s]", "k = v", "k:", "# c", "word", "[", "=", "é = \"\""};
    static const char *const endings[] = {"\n", "\r\n", "\r"}, *const spaces[] = {"", " ", "\t "};
    unsigned seed = 1;

    for (int round = 0; round < 300; round++) {
        _cleanup_buffer_ struct buffer clean = {0}, saved = {0};

        buffer_puts(&saved, round % 2 ? "\xef\xbb\xbf" : "");
        for (int i = 0; i < 8; i++) {
            const char *line = lines[(size_t)rand_r(&seed) % ELEMENTSOF(lines)];
            const char *space = spaces[(size_t)rand_r(&seed) % ELEMENTSOF(spaces)];
            const char *ending = endings[(size_t)rand_r(&seed) % ELEMENTSOF(endings)];

            buffer_printf(&clean, "%s\n", line);
            buffer_printf(&saved, "%s%s%s%s", space, line, space, ending);
        }
        _cleanup_free_ char *expected = describe(clean.data);
        expect(saved.data, expected);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_have_their_section_and_line),
        cmocka_unit_test(reading_goes_on_after_a_mistake),
        cmocka_unit_test(the_way_a_file_was_saved_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
