#include <ctype.h>
#include <utf8proc.h>

#include "common/text.h"
#include "inference/chat/jinja/builtins-text.h"
#include "inference/chat/jinja/operators.h"
#include "inference/chat/jinja/print.h"

/* What Python's str.isspace() takes. */
#define UNICODE_SPACE                                                                     \
    " \t\n\v\f\r\x1c\x1d\x1e\x1f\xc2\x85\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005" \
    "\u2006\u2007\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000"

static struct string subject_of(const struct jinja_call *call) {
    return value_to_string(call->run, call->subject);
}

/* Whether the character at `offset` is among those of `set`. */
static bool is_among(struct jinja_run *run, struct string string, size_t offset,
                     struct string set) {
    struct string character = string_part(string, offset, string_next(string, offset));
    return string_find(run, set, 0, character) != SIZE_MAX;
}

static size_t previous_offset(struct string string, size_t offset) {
    size_t start = offset - 1;

    while (start > 0 && offset - start < 4 && (string.bytes[start] & 0xc0) == 0x80)
        start--;
    return string_next(string, start) == offset ? start : offset - 1;
}

static struct value strip(const struct jinja_call *call, bool left, bool right) {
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

struct value builtin_strip(const struct jinja_call *call) {
    return strip(call, true, true);
}

struct value builtin_lstrip(const struct jinja_call *call) {
    return strip(call, true, false);
}

struct value builtin_rstrip(const struct jinja_call *call) {
    return strip(call, false, true);
}

static struct value_list split(struct jinja_run *run, struct string string, struct value separator,
                               struct value limit) {
    uint64_t n_splits = value_is_whole(limit) ? (uint64_t)limit.integer : UINT64_MAX;
    struct value_list parts = {0};
    size_t start = 0, found;

    if (separator.type != VALUE_STRING || separator.string.size == 0) {
        run_fail(run, "the text to look for is missing");
        return parts;
    }
    for (; n_splits > 0 && (found = string_find(run, string, start, separator.string)) != SIZE_MAX;
         n_splits--) {
        list_append(run, &parts, value_string(string_part(string, start, found)));
        start = found + separator.string.size;
    }
    list_append(run, &parts, value_string(string_part(string, start, string.size)));
    return parts;
}

/* Returns the first offset from `offset` on whose character is, or is not, white space. */
static size_t skip_until(struct jinja_run *run, struct string string, size_t offset, bool space) {
    while (offset < string.size && run->status == 0 &&
           is_among(run, string, offset, value_text(UNICODE_SPACE).string) != space)
        offset = string_next(string, offset);
    return offset;
}

static struct value_list split_words(struct jinja_run *run, struct string string,
                                     struct value limit) {
    uint64_t n_splits = value_is_whole(limit) ? (uint64_t)limit.integer : UINT64_MAX;
    struct value_list words = {0};

    for (size_t start, end = 0;
         (start = skip_until(run, string, end, false)) < string.size && run->status == 0;) {
        end = words.count < n_splits ? skip_until(run, string, start, true) : string.size;
        list_append(run, &words, value_string(string_part(string, start, end)));
    }
    return words;
}

struct value builtin_split(const struct jinja_call *call) {
    struct value separator = call_argument(call, 0, "sep"),
                 limit = call_argument(call, 1, "maxsplit");
    bool at_spaces = separator.type == VALUE_UNDEFINED || separator.type == VALUE_NONE;

    return value_list(call->run, at_spaces ? split_words(call->run, subject_of(call), limit)
                                           : split(call->run, subject_of(call), separator, limit));
}

/* The last line is empty if the text ends with a line's end. */
static struct value_list split_lines(const struct jinja_call *call) {
    struct value_list lines = split(call->run, subject_of(call), value_text("\n"), UNDEFINED);

    for (size_t i = 0; i < lines.count; i++) {
        struct string *line = &lines.items[i].string;

        line->size -= line->size > 0 && line->bytes[line->size - 1] == '\r';
    }
    return lines;
}

struct value builtin_splitlines(const struct jinja_call *call) {
    struct value_list lines = split_lines(call);

    lines.count -= lines.count > 0 && lines.items[lines.count - 1].string.size == 0;
    return value_list(call->run, lines);
}

struct value builtin_indent(const struct jinja_call *call) {
    struct value width = call_argument(call, 0, "width"), margin = width;
    bool first = value_is_true(call_argument(call, 1, "first"));
    bool blank = value_is_true(call_argument(call, 2, "blank"));
    struct value_list lines = split_lines(call);

    if (width.type != VALUE_STRING)
        margin = value_operate(call->run, "*", value_text(" "),
                               value_is_whole(width) ? width : value_integer(4));
    for (size_t i = 0; i < lines.count; i++)
        if (i == 0 ? first : blank || lines.items[i].string.size > 0)
            lines.items[i] = value_operate(call->run, "~", margin, lines.items[i]);
    return value_join(call->run, lines.items, lines.count, value_text("\n"));
}

static struct value replace(struct jinja_run *run, struct value text, struct value old,
                            struct value new, struct value limit) {
    struct value_list parts = split(run, value_to_string(run, text), old, limit);

    return parts.count == 1 ? parts.items[0] : value_join(run, parts.items, parts.count, new);
}

struct value builtin_replace(const struct jinja_call *call) {
    return replace(call->run, call->subject, call_argument(call, 0, "old"),
                   call_argument(call, 1, "new"), call_argument(call, 2, "count"));
}

struct value builtin_escape(const struct jinja_call *call) {
    static const char *const entities[][2] = {
        {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
    struct value text = call->subject;

    for (size_t i = 0; i < ELEMENTSOF(entities); i++)
        text = replace(call->run, text, value_text(entities[i][0]), value_text(entities[i][1]),
                       UNDEFINED);
    return text;
}

struct value builtin_find(const struct jinja_call *call) {
    struct string string = subject_of(call);
    size_t offset = string_find(call->run, string, 0,
                                value_to_string(call->run, call_argument(call, 0, "sub")));

    if (call->positional.count > 1)
        return value_fail(call->run, "find() takes only one argument here");
    return value_integer(offset == SIZE_MAX
                             ? -1
                             : (int64_t)string_length(call->run, string_part(string, 0, offset)));
}

struct value builtin_count(const struct jinja_call *call) {
    return value_integer(
        (int64_t)split(call->run, subject_of(call), call_argument(call, 0, "sub"), UNDEFINED)
            .count -
        1);
}

struct value builtin_isdigit(const struct jinja_call *call) {
    struct string string = subject_of(call);
    size_t i = 0;

    while (i < string.size && run_charge(call->run, 1) && isdigit((unsigned char)string.bytes[i]))
        i++;
    return value_bool(i > 0 && i == string.size);
}

/* The argument is one string or a list of them. */
static struct value has_affix(const struct jinja_call *call, bool at_end) {
    struct value argument = call_argument(call, 0, "affix");
    bool several = argument.type == VALUE_LIST;
    struct string string = subject_of(call);

    for (size_t i = 0; i < (several ? argument.list->count : 1) && run_charge(call->run, 1); i++) {
        struct string affix =
            value_to_string(call->run, several ? argument.list->items[i] : argument);

        if (affix.size <= string.size && run_charge(call->run, affix.size) &&
            memcmp(string.bytes + (at_end ? string.size - affix.size : 0), affix.bytes,
                   affix.size) == 0)
            return value_bool(true);
    }
    return value_bool(false);
}

struct value builtin_startswith(const struct jinja_call *call) {
    return has_affix(call, false);
}

struct value builtin_endswith(const struct jinja_call *call) {
    return has_affix(call, true);
}

static struct value remove_affix(const struct jinja_call *call, bool at_end) {
    struct string string = subject_of(call);
    struct value affix = call_argument(call, 0, "affix");
    size_t size = affix.type == VALUE_STRING && value_is_true(has_affix(call, at_end))
                      ? affix.string.size
                      : 0;

    return value_string(string_part(string, at_end ? 0 : size, string.size - (at_end ? size : 0)));
}

struct value builtin_removeprefix(const struct jinja_call *call) {
    return remove_affix(call, false);
}

struct value builtin_removesuffix(const struct jinja_call *call) {
    return remove_affix(call, true);
}

enum letter_case {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITAL, /* upper for the first character */
    CASE_TITLE,   /* upper for each letter that follows no letter */
};

/* Each character maps to one other, so ß stays as it is. */
static struct value change_case(const struct jinja_call *call, enum letter_case wanted) {
    _cleanup_prompt_ struct prompt out = {0};
    struct string string = subject_of(call);
    bool in_word = false;

    for (size_t i = 0; i < string.size && run_charge(call->run, 4); i = string_next(string, i)) {
        bool upper = wanted == CASE_UPPER || (wanted == CASE_CAPITAL && i == 0) ||
                     (wanted == CASE_TITLE && !in_word);
        const char flags[4] = {true, true, true, true};
        uint8_t bytes[4];
        uint32_t character;

        if (utf8_decode(string.bytes + i, string.size - i, &character) < 0)
            character = 0xfffd;
        int32_t low = utf8proc_tolower((int32_t)character);
        int32_t high = character == L'ß' ? low : utf8proc_toupper((int32_t)character);
        struct string changed = {(const char *)bytes,
                                 string.is_markup && string.is_markup[i] ? flags : NULL,
                                 (size_t)utf8proc_encode_char(upper ? high : low, bytes)};
        value_print(call->run, value_string(changed), &out);
        in_word = low != high;
    }
    return value_from_prompt(call->run, &out);
}

struct value builtin_upper(const struct jinja_call *call) {
    return change_case(call, CASE_UPPER);
}

struct value builtin_lower(const struct jinja_call *call) {
    return change_case(call, CASE_LOWER);
}

struct value builtin_capitalize(const struct jinja_call *call) {
    return change_case(call, CASE_CAPITAL);
}

struct value builtin_title(const struct jinja_call *call) {
    return change_case(call, CASE_TITLE);
}
