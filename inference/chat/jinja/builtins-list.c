#include <ctype.h>

#include "inference/chat/jinja/builtins-list.h"
#include "inference/chat/jinja/builtins-text.h"
#include "inference/chat/jinja/collect.h"
#include "inference/chat/jinja/operators.h"
#include "inference/chat/jinja/sort.h"

static struct value_list items_of(const struct jinja_call *call) {
    return value_items(call->run, call->subject);
}

struct value builtin_range(const struct jinja_call *call) {
    struct value bounds[] = {value_integer(0), UNDEFINED, value_integer(1)};
    struct value_list list = {0};
    size_t count = MIN(call->positional.count, ELEMENTSOF(bounds));

    for (size_t i = 0; i < count; i++)
        bounds[count == 1 ? 1 : i] = call->positional.items[i];
    if (!value_is_whole(bounds[0]) || !value_is_whole(bounds[1]) || !value_is_whole(bounds[2]))
        return value_fail(call->run, "range() takes whole numbers");

    int64_t i = bounds[0].integer, stop = bounds[1].integer, step = bounds[2].integer;
    while (call->run->status == 0 && (step < 0 ? i > stop : i < stop)) {
        list_append(call->run, &list, value_integer(i));
        if (__builtin_add_overflow(i, step, &i))
            break;
    }
    return value_list(call->run, list);
}

/* Takes a dict or a list of pairs, and then named arguments, as Python's dict() does. */
static void update(const struct jinja_call *call, struct value_list *dict) {
    struct value source = call_argument(call, 0, "");
    struct value_list items = value_items(call->run, source);

    for (size_t i = 0; i < items.count; i++) {
        struct value item = items.items[i];

        if (source.type == VALUE_DICT)
            dict_set(call->run, dict, item, value_index(call->run, source, item));
        else if (item.type == VALUE_LIST && item.list->count == 2)
            dict_set(call->run, dict, item.list->items[0], item.list->items[1]);
        else
            run_fail(call->run, "%s is not a key and a value", value_type_name(item));
    }
    for (size_t i = 0; i < call->keywords.count; i += 2)
        dict_set(call->run, dict, call->keywords.items[i], call->keywords.items[i + 1]);
}

static struct value new_with_members(const struct jinja_call *call, enum value_type type) {
    struct value_list members = {0};

    update(call, &members);
    return value_container(call->run, type, members);
}

struct value builtin_namespace(const struct jinja_call *call) {
    return new_with_members(call, VALUE_NAMESPACE);
}

struct value builtin_dict(const struct jinja_call *call) {
    return new_with_members(call, VALUE_DICT);
}

struct value builtin_list(const struct jinja_call *call) {
    return value_list(call->run, items_of(call));
}

struct value builtin_length(const struct jinja_call *call) {
    if (call->subject.type == VALUE_STRING)
        return value_integer((int64_t)string_length(call->run, call->subject.string));
    if (call->subject.type == VALUE_LIST)
        return value_integer((int64_t)call->subject.list->count);
    return value_integer((int64_t)items_of(call).count);
}

struct value builtin_first(const struct jinja_call *call) {
    return value_index(call->run, builtin_list(call), value_integer(0));
}

struct value builtin_last(const struct jinja_call *call) {
    return value_index(call->run, builtin_list(call), value_integer(-1));
}

struct value builtin_reverse(const struct jinja_call *call) {
    struct value sequence = call->subject.type == VALUE_STRING ? call->subject : builtin_list(call);

    return value_slice(call->run, sequence, UNDEFINED, UNDEFINED, value_integer(-1));
}

struct value item_attribute(struct jinja_run *run, struct value item, struct value attribute) {
    if (attribute.type == VALUE_UNDEFINED || attribute.type == VALUE_NONE)
        return item;
    if (attribute.type != VALUE_STRING)
        return value_index(run, item, attribute);

    struct string path = attribute.string;
    for (size_t start = 0, end; start <= path.size && run->status == 0; start = end + 1) {
        end = string_find(run, path, start, value_text(".").string);
        end = MIN(end, path.size);

        bool is_digit = end == start + 1 && isdigit((unsigned char)path.bytes[start]);
        item = value_index(run, item,
                           is_digit ? value_integer(path.bytes[start] - '0')
                                    : value_string(string_part(path, start, end)));
    }
    return item;
}

/* The subject's items, or the members of them that the argument at `position` names. */
static struct value_list attributes_of(const struct jinja_call *call, size_t position) {
    struct value_list list = items_of(call);

    for (size_t i = 0; i < list.count; i++)
        list.items[i] =
            item_attribute(call->run, list.items[i], call_argument(call, position, "attribute"));
    return list;
}

struct value builtin_join(const struct jinja_call *call) {
    struct value_list list = attributes_of(call, 1);

    return value_join(call->run, list.items, list.count, call_argument(call, 0, "d"));
}

struct value builtin_join_with(const struct jinja_call *call) {
    struct value_list list = value_items(call->run, call_argument(call, 0, "iterable"));

    return value_join(call->run, list.items, list.count, call->subject);
}

struct value builtin_sum(const struct jinja_call *call) {
    struct value start = call_argument(call, 1, "start");
    struct value sum = start.type == VALUE_UNDEFINED ? value_integer(0) : start;
    struct value_list list = attributes_of(call, 0);

    for (size_t i = 0; i < list.count; i++)
        sum = value_operate(call->run, "+", sum, list.items[i]);
    return sum;
}

/* Returns each item after the key that it is compared by. The filters ignore case unless their
 * argument at `position` says otherwise. */
static struct value_list with_keys(const struct jinja_call *call, struct value_list items,
                                   size_t position, struct value attribute) {
    bool keeps_case = value_is_true(call_argument(call, position, "case_sensitive"));
    struct value_list pairs = {0};

    for (size_t i = 0; i < items.count; i++) {
        struct value key = item_attribute(call->run, items.items[i], attribute);

        if (key.type == VALUE_STRING && !keeps_case)
            key = builtin_lower(&(struct jinja_call){call->run, key});
        list_extend(call->run, &pairs, (struct value[]){key, items.items[i]}, 2);
    }
    return pairs;
}

static struct value without_keys(struct jinja_run *run, struct value_list pairs) {
    struct value_list values = {0};

    for (size_t i = 1; i < pairs.count; i += 2)
        list_append(run, &values, pairs.items[i]);
    return value_list(run, values);
}

struct value builtin_sort(const struct jinja_call *call) {
    struct value_list pairs =
        with_keys(call, items_of(call), 1, call_argument(call, 2, "attribute"));

    sort_pairs(call->run, &pairs, value_is_true(call_argument(call, 0, "reverse")));
    return without_keys(call->run, pairs);
}

struct value builtin_dictsort(const struct jinja_call *call) {
    bool by_value = value_equal(call->run, call_argument(call, 1, "by"), value_text("value"));
    struct value_list pairs =
        with_keys(call, value_items(call->run, builtin_items(call)), 0, value_integer(by_value));

    sort_pairs(call->run, &pairs, value_is_true(call_argument(call, 2, "reverse")));
    return without_keys(call->run, pairs);
}

struct value builtin_unique(const struct jinja_call *call) {
    struct value_list pairs =
        with_keys(call, items_of(call), 0, call_argument(call, 1, "attribute"));
    struct value_list seen = {0};

    for (size_t i = 0; i < pairs.count; i += 2)
        if (!dict_find(call->run, &seen, pairs.items[i]))
            list_extend(call->run, &seen, &pairs.items[i], 2);
    return without_keys(call->run, seen);
}

static struct value extreme(const struct jinja_call *call, bool highest) {
    struct value_list pairs =
        with_keys(call, items_of(call), 0, call_argument(call, 1, "attribute"));

    sort_pairs(call->run, &pairs, highest);
    return pairs.count > 0 ? pairs.items[1] : UNDEFINED;
}

struct value builtin_min(const struct jinja_call *call) {
    return extreme(call, false);
}

struct value builtin_max(const struct jinja_call *call) {
    return extreme(call, true);
}

struct value builtin_get(const struct jinja_call *call) {
    const struct value *found =
        dict_find(call->run, call->subject.list, call_argument(call, 0, "key"));

    if (found)
        return *found;
    return call->positional.count > 1 ? call->positional.items[1] : NONE;
}

struct value builtin_items(const struct jinja_call *call) {
    struct value_list items = {0};

    if (call->subject.type != VALUE_DICT && call->subject.type != VALUE_UNDEFINED)
        return value_fail(call->run, "%s has no items", value_type_name(call->subject));

    for (size_t i = 0; call->subject.type == VALUE_DICT && i < call->subject.list->count; i += 2) {
        struct value_list pair = {0};

        list_extend(call->run, &pair, &call->subject.list->items[i], 2);
        list_append(call->run, &items, value_list(call->run, pair));
    }
    return value_list(call->run, items);
}

struct value builtin_values(const struct jinja_call *call) {
    return without_keys(call->run, *call->subject.list);
}

static struct value_list *subject_to_change(const struct jinja_call *call) {
    collector_note_change(call->run, call->subject.list);
    return call->subject.list;
}

struct value builtin_append(const struct jinja_call *call) {
    list_append(call->run, subject_to_change(call), call_argument(call, 0, "object"));
    return NONE;
}

struct value builtin_extend(const struct jinja_call *call) {
    struct value_list more = value_items(call->run, call_argument(call, 0, "iterable"));

    list_extend(call->run, subject_to_change(call), more.items, more.count);
    return NONE;
}

struct value builtin_pop(const struct jinja_call *call) {
    struct value index = call_argument(call, 0, "index");
    struct value_list *list = subject_to_change(call);
    int64_t i = value_is_whole(index) ? index.integer : -1;
    size_t position = (size_t)i + (i < 0 ? list->count : 0);

    if (position >= list->count)
        return value_fail(call->run, "pop() has no such item");

    struct value item = list->items[position];
    for (list->count--; position < list->count && run_charge(call->run, 1); position++)
        list->items[position] = list->items[position + 1];
    return item;
}

struct value builtin_update(const struct jinja_call *call) {
    update(call, subject_to_change(call));
    return NONE;
}
