#include "inference/chat/jinja/operators.h"

#include <math.h>

#include "common/text.h"
#include "inference/chat/jinja/format.h"
#include "inference/chat/jinja/print.h"
#include "inference/chat/jinja/sort.h"

/* Arithmetic is done in doubles, which hold every integer up to this. */
#define EXACT_MAX 0x1p53

static void place(struct string string, char *bytes, char *is_markup, size_t *offset) {
    memcpy(bytes + *offset, string.bytes, string.size);
    if (string.is_markup)
        memcpy(is_markup + *offset, string.is_markup, string.size);
    *offset += string.size;
}

struct value value_join(struct jinja_run *run, const struct value *items, size_t count,
                        struct value separator) {
    struct string between = value_to_string(run, separator);
    struct value_list parts = {0};
    size_t size = 0, offset = 0;

    for (size_t i = 0; i < count && run_charge(run, 1); i++) {
        struct string part = value_to_string(run, items[i]);

        list_append(run, &parts, value_string(part));
        size += part.size + (i > 0 ? between.size : 0);
    }

    char *bytes = run_alloc(run, 2 * size);
    if (!bytes)
        return UNDEFINED;
    for (size_t i = 0; i < parts.count; i++) {
        if (i > 0)
            place(between, bytes, bytes + size, &offset);
        place(parts.items[i].string, bytes, bytes + size, &offset);
    }
    return value_string((struct string){bytes, bytes + size, size});
}

static struct value mismatch(struct jinja_run *run, const char *name, struct value a,
                             struct value b) {
    return value_fail(run, "cannot apply \"%s\" to %s and %s", name, value_type_name(a),
                      value_type_name(b));
}

static struct value calculate(struct jinja_run *run, const char *name, struct value a,
                              struct value b) {
    double x = value_number(a), y = value_number(b), result;

    if (streq(name, "+"))
        result = x + y;
    else if (streq(name, "-"))
        result = x - y;
    else if (streq(name, "*"))
        result = x * y;
    else if (streq(name, "**"))
        result = pow(x, y);
    else if (streq(name, "/"))
        result = x / y;
    else
        result = streq(name, "//") ? floor(x / y) : x - y * floor(x / y);

    if (!(fabs(result) <= EXACT_MAX))
        return value_fail(run, "the result of \"%s\" is out of range", name);
    bool whole =
        value_is_whole(a) && value_is_whole(b) && !streq(name, "/") && result == trunc(result);
    return whole ? value_integer((int64_t)result) : value_float(result);
}

static struct value compare(struct jinja_run *run, const char *name, struct value a,
                            struct value b) {
    int order = value_order(run, a, b);

    return value_bool(order == 0 ? name[1] == '=' : (order < 0) == (name[0] == '<'));
}

static struct value contains(struct jinja_run *run, struct value container, struct value item) {
    if (container.type == VALUE_DICT)
        return value_bool(dict_find(run, container.list, item));
    if (container.type == VALUE_STRING)
        return item.type == VALUE_STRING
                   ? value_bool(string_find(run, container.string, 0, item.string) != SIZE_MAX)
                   : mismatch(run, "in", item, container);

    struct value_list list =
        container.type == VALUE_LIST ? *container.list : value_items(run, container);
    for (size_t i = 0; i < list.count; i++)
        if (value_equal(run, list.items[i], item))
            return value_bool(true);
    return value_bool(false);
}

static struct value concatenate_lists(struct jinja_run *run, struct value a, struct value b) {
    struct value_list list = value_items(run, a);

    list_extend(run, &list, b.list->items, b.list->count);
    return value_list(run, list);
}

static struct value repeat(struct jinja_run *run, struct value sequence, int64_t count) {
    bool is_list = sequence.type == VALUE_LIST;
    struct value_list items = {0};

    for (; count > 0 && run_charge(run, 1); count--)
        list_extend(run, &items, is_list ? sequence.list->items : &sequence,
                    is_list ? sequence.list->count : 1);
    return is_list ? value_list(run, items) : value_join(run, items.items, items.count, UNDEFINED);
}

static bool is_sequence(struct value value) {
    return value.type == VALUE_STRING || value.type == VALUE_LIST;
}

struct value value_operate(struct jinja_run *run, const char *name, struct value a,
                           struct value b) {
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
    if (streq(name, "*") && is_sequence(a) && value_is_whole(b))
        return repeat(run, a, b.integer);
    if (streq(name, "*") && is_sequence(b) && value_is_whole(a))
        return repeat(run, b, a.integer);
    if (streq(name, "%") && a.type == VALUE_STRING)
        return format_percent(run, a.string,
                              b.type == VALUE_LIST ? *b.list : (struct value_list){&b, 1});
    if (value_is_number(a) && value_is_number(b))
        return calculate(run, name, a, b);
    return mismatch(run, name, a, b);
}

static int64_t sequence_length(struct jinja_run *run, struct value sequence) {
    return (int64_t)(sequence.type == VALUE_LIST ? sequence.list->count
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

/* Python's dicts have methods, which Jinja finds as well as their items. So a schema's "items" is
 * never undefined, and published templates have been written around that. */
static bool names_method(struct jinja_run *run, struct value container, struct value name) {
    return container.type == VALUE_DICT && (value_equal(run, name, value_text("items")) ||
                                            value_equal(run, name, value_text("keys")) ||
                                            value_equal(run, name, value_text("values")));
}

struct value value_index(struct jinja_run *run, struct value container, struct value key) {
    if (container.type == VALUE_UNDEFINED)
        return value_fail(run, "cannot look inside an undefined value");
    if (container.type == VALUE_DICT || container.type == VALUE_NAMESPACE) {
        const struct value *found = dict_find(run, container.list, key);
        return found ? *found : names_method(run, container, key) ? BUILT_IN : UNDEFINED;
    }
    if (!is_sequence(container) || !value_is_whole(key))
        return UNDEFINED;

    int64_t length = sequence_length(run, container);
    int64_t i = key.integer < 0 ? key.integer + length : key.integer;
    if (i < 0 || i >= length)
        return UNDEFINED;
    return container.type == VALUE_LIST ? container.list->items[i]
                                        : substring(container.string, i, 1);
}

struct value value_attribute(struct jinja_run *run, struct value container, struct value name) {
    return names_method(run, container, name) ? BUILT_IN : value_index(run, container, name);
}

/* Going backwards, the far end is -1. */
static int64_t slice_bound(struct value bound, int64_t length, bool backwards, bool high) {
    int64_t lowest = -backwards, highest = length - backwards;

    if (!value_is_whole(bound))
        return high ? highest : lowest;
    return bound.integer < 0 ? MAX(bound.integer + length, lowest) : MIN(bound.integer, highest);
}

struct value value_slice(struct jinja_run *run, struct value container, struct value start,
                         struct value stop, struct value step) {
    int64_t stride = value_is_whole(step) ? step.integer : 1;

    if (!is_sequence(container))
        return value_fail(run, "cannot slice %s", value_type_name(container));
    if (stride == 0 || fabs((double)stride) > EXACT_MAX)
        return value_fail(run, "the step of a slice is out of range");

    bool backwards = stride < 0;
    int64_t length = sequence_length(run, container);
    int64_t first = slice_bound(start, length, backwards, backwards);
    int64_t end = slice_bound(stop, length, backwards, !backwards);
    if (container.type == VALUE_STRING && stride == 1)
        return substring(container.string, first, end - first);

    struct value_list all =
        container.type == VALUE_LIST ? *container.list : value_items(run, container);
    struct value_list picked = {0};
    if (stride == 1 && first < end)
        list_extend(run, &picked, all.items + first, (size_t)(end - first));
    else
        for (int64_t i = first; run->status == 0 && (backwards ? i > end : i < end); i += stride)
            list_append(run, &picked, all.items[i]);
    return container.type == VALUE_LIST ? value_list(run, picked)
                                        : value_join(run, picked.items, picked.count, UNDEFINED);
}
