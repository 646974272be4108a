#include "inference/chat/jinja/operators.h"

#include <math.h>

#include "common/text.h"
#include "inference/chat/jinja/print.h"

/* Arithmetic is done in doubles, which hold every integer up to this. */
#define EXACT_MAX 0x1p53

struct value value_join(struct run *run, const struct value *items, size_t count,
                        struct value separator) {
    _cleanup_prompt_ struct prompt joined = {0};

    for (size_t i = 0; i < count && run->status == 0; i++) {
        if (i > 0)
            value_print(run, separator, &joined);
        value_print(run, items[i], &joined);
    }
    return value_from_prompt(run, &joined);
}

static struct value mismatch(struct run *run, const char *name, struct value a, struct value b) {
    return value_fail(run, "cannot apply \"%s\" to %s and %s", name, value_type_name(a),
                      value_type_name(b));
}

static struct value calculate(struct run *run, const char *name, struct value a, struct value b) {
    double x = value_number(a), y = value_number(b), result;

    if (streq(name, "+"))
        result = x + y;
    else if (streq(name, "-"))
        result = x - y;
    else if (streq(name, "*"))
        result = x * y;
    else if (streq(name, "/"))
        result = x / y;
    else
        result = streq(name, "//") ? floor(x / y) : x - y * floor(x / y);

    if (!(fabs(result) <= EXACT_MAX))
        return value_fail(run, "the result of \"%s\" is out of range", name);
    bool whole = value_is_whole(a) && value_is_whole(b) && !streq(name, "/");
    return whole ? value_integer((int64_t)result) : value_float(result);
}

static struct value compare(struct run *run, const char *name, struct value a, struct value b) {
    int order;

    if (value_is_number(a) && value_is_number(b)) {
        order = (value_number(a) > value_number(b)) - (value_number(a) < value_number(b));
    } else if (a.type == VALUE_STRING && b.type == VALUE_STRING && run_charge(run, a.string.size)) {
        order = memcmp(a.string.bytes, b.string.bytes, MIN(a.string.size, b.string.size));
        order = order ?: (a.string.size > b.string.size) - (a.string.size < b.string.size);
    } else {
        return mismatch(run, name, a, b);
    }
    return value_bool(order == 0 ? name[1] == '=' : (order < 0) == (name[0] == '<'));
}

static struct value contains(struct run *run, struct value container, struct value item) {
    if (container.type == VALUE_STRING)
        return item.type == VALUE_STRING
                   ? value_bool(string_find(run, container.string, 0, item.string) != SIZE_MAX)
                   : mismatch(run, "in", item, container);

    struct value list = value_to_list(run, container);
    for (size_t i = 0; i < list.count; i++)
        if (value_equal(run, list.items[i], item))
            return value_bool(true);
    return value_bool(false);
}

static struct value concatenate_lists(struct run *run, struct value a, struct value b) {
    struct value list = EMPTY_LIST;

    for (size_t i = 0; i < a.count + b.count; i++)
        list_append(run, &list, i < a.count ? a.items[i] : b.items[i - a.count]);
    return list;
}

static struct value repeat(struct run *run, struct value string, int64_t count) {
    _cleanup_prompt_ struct prompt repeated = {0};

    for (; count > 0 && run_charge(run, sizeof(string)); count--)
        value_print(run, string, &repeated);
    return value_from_prompt(run, &repeated);
}

struct value value_operate(struct run *run, const char *name, struct value a, struct value b) {
    if (streq(name, "==") || streq(name, "!="))
        return value_bool(value_equal(run, a, b) == (name[0] == '='));
    if (name[0] == '<' || name[0] == '>')
        return compare(run, name, a, b);
    if (streq(name, "in"))
        return contains(run, b, a);
    if (streq(name, "~") || (streq(name, "+") && a.type == VALUE_STRING && b.type == a.type))
        return value_join(run, (struct value[]){a, b}, 2, UNDEFINED);
    if (streq(name, "+") && a.type == VALUE_LIST && b.type == a.type)
        return concatenate_lists(run, a, b);
    if (streq(name, "*") && a.type == VALUE_STRING && value_is_whole(b))
        return repeat(run, a, b.integer);
    if (value_is_number(a) && value_is_number(b))
        return calculate(run, name, a, b);
    return mismatch(run, name, a, b);
}

static int64_t sequence_length(struct run *run, struct value sequence) {
    return (int64_t)(sequence.type == VALUE_LIST ? sequence.count
                                                 : string_length(run, sequence.string));
}

/* `count` characters, from the one numbered `first`. */
static struct value substring(struct string string, int64_t first, int64_t count) {
    size_t start = 0;

    for (; first > 0 && start < string.size; first--)
        start = string_next(string, start);
    size_t end = start;
    for (; count > 0 && end < string.size; count--)
        end = string_next(string, end);
    return value_string(string_part(string, start, end));
}

struct value value_index(struct run *run, struct value container, struct value key) {
    if (container.type == VALUE_UNDEFINED)
        return value_fail(run, "cannot look inside an undefined value");
    if (container.type == VALUE_DICT) {
        const struct value *found = dict_find(run, container.dict, key);
        return found ? *found : UNDEFINED;
    }
    if ((container.type != VALUE_LIST && container.type != VALUE_STRING) || !value_is_whole(key))
        return UNDEFINED;

    int64_t length = sequence_length(run, container);
    int64_t i = key.integer < 0 ? key.integer + length : key.integer;
    if (i < 0 || i >= length)
        return UNDEFINED;
    return container.type == VALUE_LIST ? container.items[i] : substring(container.string, i, 1);
}

/* Going backwards, the far end is -1. */
static int64_t slice_bound(struct value bound, int64_t length, bool backwards, bool high) {
    int64_t lowest = -backwards, highest = length - backwards;

    if (!value_is_whole(bound))
        return high ? highest : lowest;
    return bound.integer < 0 ? MAX(bound.integer + length, lowest) : MIN(bound.integer, highest);
}

struct value value_slice(struct run *run, struct value container, struct value start,
                         struct value stop, struct value step) {
    int64_t stride = value_is_whole(step) ? step.integer : 1;

    if (container.type != VALUE_LIST && container.type != VALUE_STRING)
        return value_fail(run, "cannot slice %s", value_type_name(container));
    if (stride == 0 || fabs((double)stride) > EXACT_MAX)
        return value_fail(run, "the step of a slice is out of range");

    bool backwards = stride < 0;
    int64_t length = sequence_length(run, container);
    int64_t first = slice_bound(start, length, backwards, backwards);
    int64_t end = slice_bound(stop, length, backwards, !backwards);
    if (container.type == VALUE_STRING && stride == 1)
        return substring(container.string, first, end - first);

    struct value all = value_to_list(run, container), picked = EMPTY_LIST;
    for (int64_t i = first; run->status == 0 && (backwards ? i > end : i < end); i += stride)
        list_append(run, &picked, all.items[i]);
    return container.type == VALUE_LIST ? picked
                                        : value_join(run, picked.items, picked.count, UNDEFINED);
}
