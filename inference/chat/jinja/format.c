#include "inference/chat/jinja/format.h"

#include <ctype.h>
#include <string.h>

#include "inference/chat/jinja/print.h"

static void print_part(struct jinja_run *run, struct string string, size_t start, size_t end,
                       struct prompt *out) {
    value_print(run, value_string(string_part(string, start, end)), out);
}

struct value format_percent(struct jinja_run *run, struct string pattern,
                            struct value_list values) {
    _cleanup_prompt_ struct prompt out = {0};
    size_t start = 0, n_used = 0;

    for (size_t i = 0; i + 1 < pattern.size && run_charge(run, 1); i++) {
        char letter = pattern.bytes[i + 1];

        if (pattern.bytes[i] != '%')
            continue;
        print_part(run, pattern, start, i + (letter == '%'), &out);
        start = ++i + 1;
        if (letter == '%')
            continue;
        if (n_used == values.count)
            return value_fail(run, "a format has too few values");
        if (letter != 's' && (letter != 'd' || values.items[n_used].type != VALUE_INTEGER))
            return value_fail(run, "only %%s, and %%d of an integer, are supported in a format");
        value_print(run, values.items[n_used++], &out);
    }
    if (n_used < values.count)
        return value_fail(run, "a format has too many values");
    print_part(run, pattern, start, pattern.size, &out);
    return value_from_prompt(run, &out);
}

static struct value field_value(const struct jinja_call *call, struct string field,
                                size_t *n_automatic) {
    size_t position = field.size == 0 ? (*n_automatic)++ : SIZE_MAX;

    if (field.size == 1 && isdigit((unsigned char)field.bytes[0]))
        position = (size_t)(field.bytes[0] - '0');
    if (position < call->positional.count)
        return call->positional.items[position];

    const struct value *named = dict_find(call->run, &call->keywords, value_string(field));
    return named ? *named
                 : value_fail(call->run, "the field {%.*s} has no value, or is not supported",
                              (int)MIN(field.size, (size_t)40), field.bytes);
}

struct value format_braces(const struct jinja_call *call) {
    _cleanup_prompt_ struct prompt out = {0};
    struct string pattern = call->subject.string;
    struct jinja_run *run = call->run;
    size_t start = 0, n_automatic = 0;

    for (size_t i = 0; i < pattern.size && run_charge(run, 1); i++) {
        char brace = pattern.bytes[i];

        if (brace != '{' && brace != '}')
            continue;
        bool is_doubled = i + 1 < pattern.size && pattern.bytes[i + 1] == brace;
        size_t end = is_doubled ? i + 1 : string_find(run, pattern, i, value_text("}").string);
        if (end == SIZE_MAX || end == i)
            return value_fail(run, "a format has a single %c", brace);

        print_part(run, pattern, start, i + is_doubled, &out);
        if (!is_doubled)
            value_print(run, field_value(call, string_part(pattern, i + 1, end), &n_automatic),
                        &out);
        i = end;
        start = end + 1;
    }
    print_part(run, pattern, start, pattern.size, &out);
    return value_from_prompt(run, &out);
}
