#include <ctype.h>

#include "common/text.h"
#include "inference/chat/jinja/builtins-text.h"
#include "inference/chat/jinja/operators.h"
#include "inference/chat/jinja/print.h"

/* What Python's str.isspace() takes. */
#define UNICODE_SPACE                                                                     \
    " \t\n\v\f\r\x1c\x1d\x1e\x1f\xc2\x85\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005" \
    "\u2006\u2007\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000"

static struct string subject_of(const struct call *call) {
    return value_to_string(call->run, call->subject);
}

/* Whether the character at `offset` is among those of `set`. */
static bool is_among(struct run *run, struct string string, size_t offset, struct string set) {
    struct string character = string_part(string, offset, string_next(string, offset));
    return string_find(run, set, 0, character) != SIZE_MAX;
}

static size_t previous_offset(struct string string, size_t offset) {
    size_t start = offset - 1;

    while (start > 0 && offset - start < 4 && (string.bytes[start] & 0xc0) == 0x80)
        start--;
    return string_next(string, start) == offset ? start : offset - 1;
}

static struct value strip(const struct call *call, bool left, bool right) {
    struct value characters = call_argument(call, 0, "chars");
    struct string set =
        (characters.type == VALUE_STRING ? characters : value_text(UNICODE_SPACE)).string;
    struct string string = subject_of(call);

    while (left && string.size > 0 && is_among(call->run, string, 0, set))
        string = string_part(string, string_next(string, 0), string.size);
    while (right && string.size > 0 &&
           is_among(call->run, string, previous_offset(string, string.size), set))
        string.size = previous_offset(string, string.size);
    return value_string(string);
}

struct value builtin_strip(const struct call *call) {
    return strip(call, true, true);
}

struct value builtin_lstrip(const struct call *call) {
    return strip(call, true, false);
}

struct value builtin_rstrip(const struct call *call) {
    return strip(call, false, true);
}

static struct value split(const struct call *call, struct value separator, struct value limit) {
    uint64_t n_splits = value_is_whole(limit) ? (uint64_t)limit.integer : UINT64_MAX;
    struct string string = subject_of(call);
    struct value parts = EMPTY_LIST;
    size_t start = 0, found;

    if (separator.type != VALUE_STRING || separator.string.size == 0)
        return value_fail(call->run, "the text to look for is missing");

    for (; n_splits > 0 &&
           (found = string_find(call->run, string, start, separator.string)) != SIZE_MAX;
         n_splits--) {
        list_append(call->run, &parts, value_string(string_part(string, start, found)));
        start = found + separator.string.size;
    }
    list_append(call->run, &parts, value_string(string_part(string, start, string.size)));
    return parts;
}

struct value builtin_split(const struct call *call) {
    return split(call, call_argument(call, 0, "sep"), call_argument(call, 1, "maxsplit"));
}

struct value builtin_replace(const struct call *call) {
    struct value parts =
        split(call, call_argument(call, 0, "old"), call_argument(call, 2, "count"));

    if (parts.type != VALUE_LIST)
        return UNDEFINED;
    return value_join(call->run, parts.items, parts.count, call_argument(call, 1, "new"));
}

/* The argument is one string or a list of them. */
static struct value has_affix(const struct call *call, bool at_end) {
    struct value argument = call_argument(call, 0, "affix");
    bool several = argument.type == VALUE_LIST;
    struct string string = subject_of(call);

    for (size_t i = 0; i < (several ? argument.count : 1) && run_charge(call->run, 1); i++) {
        struct string affix = value_to_string(call->run, several ? argument.items[i] : argument);

        if (affix.size <= string.size && run_charge(call->run, affix.size) &&
            memcmp(string.bytes + (at_end ? string.size - affix.size : 0), affix.bytes,
                   affix.size) == 0)
            return value_bool(true);
    }
    return value_bool(false);
}

struct value builtin_startswith(const struct call *call) {
    return has_affix(call, false);
}

struct value builtin_endswith(const struct call *call) {
    return has_affix(call, true);
}

/* ASCII only: templates change the case of role and type names. */
static struct value change_case(const struct call *call, size_t n_upper) {
    struct string string = subject_of(call);
    char *bytes = run_alloc(call->run, string.size);
    if (!bytes)
        return UNDEFINED;

    for (size_t i = 0; i < string.size; i++)
        bytes[i] = (char)(i < n_upper ? toupper : tolower)((unsigned char)string.bytes[i]);
    string.bytes = bytes;
    return value_string(string);
}

struct value builtin_upper(const struct call *call) {
    return change_case(call, SIZE_MAX);
}

struct value builtin_lower(const struct call *call) {
    return change_case(call, 0);
}

struct value builtin_capitalize(const struct call *call) {
    return change_case(call, 1);
}
