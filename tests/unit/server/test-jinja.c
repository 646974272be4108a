#include "common/fileio.h"
#include "common/text.h"
#include "inference/chat/jinja/jinja.h"
#include "tests/unit/test.h"

static int render(const char *source, const cJSON *variables, struct prompt *out,
                  struct error *error) {
    _cleanup_(jinja_freep) struct jinja *jinja = NULL;

    return jinja_new(source, &jinja, error) ?: jinja_render(jinja, variables, out, error);
}

static void assert_fails(const char *source, int code, const char *words) {
    _cleanup_json_ cJSON *variables = cJSON_CreateObject();
    _cleanup_prompt_ struct prompt prompt = {0};
    struct error error;

    assert_int_equal(render(source, variables, &prompt, &error), code);
    if (!strstr(error.message, words))
        fail_msg("\"%s\" lacks \"%s\"", error.message, words);
}

TEST(renders_as_jinja2_does) {
    _cleanup_buffer_ struct buffer file = {0};
    _cleanup_json_ cJSON *json = NULL;
    const cJSON *pair;

    assert_int_equal(read_file(AT_FDCWD, "tests/unit/server/jinja-cases.json", MIB, &file), 0);
    assert_int_equal(json_parse_object(file.data, file.size, &json), 0);
    assert_true(cJSON_GetArraySize(json_get(json, "cases")) > 0);

    cJSON_ArrayForEach(pair, json_get(json, "cases")) {
        _cleanup_prompt_ struct prompt prompt = {0};
        struct error error;

        if (render(pair->child->valuestring, json_get(json, "variables"), &prompt, &error) < 0)
            fail_msg("%s: %s", pair->child->valuestring, error.message);
        assert_string_equal(buffer_string(&prompt.text), pair->child->next->valuestring);
    }
}

/* The template's own letters are capitals here, and the user's are not. */
TEST(markup_survives_string_operations_and_text_never_becomes_it) {
    static const char *const sources[] = {
        "A{{ text }}B{{ 'C' + text + role }}",
        "{{ ('A' ~ text ~ 'B')[1:] }}{{ ('A' + text)[::-1] }}",
        "{{ (' A' + text + ' ') | trim }}{{ text.replace('y', 'Y') }}",
        "{{ ('A,' + text).split(',') | join('B') }}",
        "{% macro f(x) %}A{{ x }}{% endmacro %}{% set y %}{{ f(text) }}B{% endset %}{{ y * 2 }}",
        "{{ 'A{}B'.format(text) }}{{ 'A%sB' % text }}",
        "{{ ['A', text] | sort | join }}{{ 'B' | title }}",
        "{{ [text] | tojson }}{{ {text: 1} }}A",
    };
    _cleanup_json_ cJSON *variables = cJSON_CreateObject();

    json_set_string(variables, "text", "xyz");
    json_set(variables, "role", jinja_markup("ROLE"));
    for (size_t i = 0; i < ELEMENTSOF(sources); i++) {
        _cleanup_prompt_ struct prompt prompt = {0};

        assert_int_equal(render(sources[i], variables, &prompt, NULL), 0);
        assert_true(prompt.text.size > 0);
        assert_int_equal(prompt.text.size, prompt.is_markup.size);
        for (size_t k = 0; k < prompt.text.size; k++)
            assert_int_equal(prompt.is_markup.data[k],
                             prompt.text.data[k] >= 'A' && prompt.text.data[k] <= 'Z');
    }
}

TEST(what_is_not_understood_is_named) {
    assert_fails("a\n\n{% include 'b' %}", -EOPNOTSUPP, "line 3: the tag \"include\"");
    assert_fails("\n{{ 1 | wordwrap }}", -EOPNOTSUPP, "line 2: the filter \"wordwrap\"");
    assert_fails("{{ [].insert(0, 1) }}", -EOPNOTSUPP, "insert() is not supported on a list");
    assert_fails("{{ 1 < 2 < 3 }}", -EOPNOTSUPP, "expected }}");
    assert_fails("{% for a in b %}", -EOPNOTSUPP, "expected endfor before the end");
    assert_fails("{{ 'a }}", -EOPNOTSUPP, "a string does not end");
    assert_fails("{{ a.b }}", -EOPNOTSUPP, "undefined");
    assert_fails("{{ 'a' + none }}", -EOPNOTSUPP, "a string and none");
    assert_fails("{{ 1 // 0 }}", -EOPNOTSUPP, "out of range");
}

TEST(a_template_may_refuse_in_its_own_words) {
    assert_fails("{{ raise_exception('roles must alternate') }}", -EINVAL, "roles must alternate");
}

TEST(time_memory_and_depth_are_bounded) {
    char deep[4096] = "{{ ";

    assert_fails("{{ range(9999999999) }}", -EOPNOTSUPP, "too much");
    assert_fails("{{ '' * 9999999999 }}", -EOPNOTSUPP, "too much");
    assert_fails("{% set n = namespace(s='a') %}{% for i in range(99) %}{% set n.s = n.s + n.s "
                 "%}{% endfor %}",
                 -EOPNOTSUPP, "too much");
    assert_fails("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", -EOPNOTSUPP, "too deeply");
    assert_fails("{% set n = namespace() %}{% set n.n = n %}{{ n }}", -EOPNOTSUPP, "too deeply");
    memset(deep + 3, '(', sizeof(deep) - 4);
    assert_fails(deep, -EOPNOTSUPP, "too deeply");
}

/* Each template leaves a few hundred MiB behind, of which it may hold 32. */
TEST(loops_free_what_they_no_longer_need_and_keep_the_rest) {
    static const char *const cases[][2] = {
        {"{% set ns = namespace(s='') %}{% for i in range(3000) %}"
         "{% set ns.s = i ~ ' ' * 60 ~ ns.s %}{% endfor %}{{ ns.s.split() | map('int') | sum }}",
         "4498500"},
        {"{% set all = range(1500) %}{% for i in all %}{% for j in all[i:] + all + all %}{% break "
         "%}"
         "{% endfor %}{% endfor %}done",
         "done"},
        /* A macro's loop runs while its caller holds values, and lists stay shared when they move.
         */
        {"{% macro fill(ns) %}{% for i in range(200) %}{% set junk = range(9000) %}"
         "{% set l = [i ~ '!'] %}{% set _ = ns.pairs.append({'a': l, 'b': l}) %}{% endfor %}{% "
         "endmacro %}"
         "{% set ns = namespace() %}{% for round in 'xy' %}{% set ns.pairs = [] %}"
         "{{ [round ~ 1, fill(ns), ns.pairs[7].a[0]] | join }}{% endfor %}"
         "{% set _ = ns.pairs[0].a.append(5) %}{{ ns.pairs[0].b }}",
         "x17!y17!['0!', 5]"},
    };
    _cleanup_json_ cJSON *variables = cJSON_CreateObject();

    for (cJSON *messages = json_set_array(variables, "messages");
         cJSON_GetArraySize(messages) < 500;)
        json_set_int(messages, NULL, 0);
    for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
        _cleanup_prompt_ struct prompt prompt = {0};
        struct error error;

        if (render(cases[i][0], variables, &prompt, &error) < 0)
            fail_msg("%s: %s", cases[i][0], error.message);
        assert_string_equal(buffer_string(&prompt.text), cases[i][1]);
    }
    assert_fails("{% set l = [] %}{% for i in range(999) %}{{ l.append(range(9999)) }}{% endfor %}",
                 -EOPNOTSUPP, "too much memory");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(renders_as_jinja2_does),
        cmocka_unit_test(markup_survives_string_operations_and_text_never_becomes_it),
        cmocka_unit_test(what_is_not_understood_is_named),
        cmocka_unit_test(a_template_may_refuse_in_its_own_words),
        cmocka_unit_test(time_memory_and_depth_are_bounded),
        cmocka_unit_test(loops_free_what_they_no_longer_need_and_keep_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
