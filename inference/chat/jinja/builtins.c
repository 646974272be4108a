#include "inference/chat/jinja/builtins.h"

#include "common/text.h"
#include "inference/chat/jinja/builtins-text.h"
#include "inference/chat/jinja/operators.h"
#include "inference/chat/jinja/print.h"

#define NAME_MAX_BYTES 128
#define TERMINATED(run, value) terminated(run, value, (char[NAME_MAX_BYTES]){0})

/* The value as a C string, cut to fit. */
static const char *terminated(struct run *run, struct value value,
                              char out[static NAME_MAX_BYTES]) {
    struct string string = value_to_string(run, value);
    return memcpy(out, string.bytes, MIN(string.size, NAME_MAX_BYTES - 1));
}

/* Functions */

static struct value builtin_namespace(const struct call *call) {
    struct value namespace = value_new_dict(call->run);

    if (call->positional.count > 0)
        return value_fail(call->run, "namespace() takes only named arguments here");
    if (namespace.type == VALUE_DICT)
        *namespace.dict = call->keywords;
    return namespace;
}

static struct value builtin_range(const struct call *call) {
    struct value bounds[] = {value_integer(0), UNDEFINED, value_integer(1)}, list = EMPTY_LIST;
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
    return list;
}

static struct value builtin_raise_exception(const struct call *call) {
    struct run *run = call->run;
    struct string message = value_to_string(run, call_argument(call, 0, "message"));

    if (run->status == 0)
        run->status = error_set(run->error, EINVAL, "%.*s", (int)message.size, message.bytes);
    return UNDEFINED;
}

static struct value builtin_strftime_now(const struct call *call) {
    char *text = run_alloc(call->run, NAME_MAX_BYTES);
    time_t now = time(NULL);
    struct tm local;

    if (!text || !localtime_r(&now, &local))
        return UNDEFINED;

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    size_t size = strftime(text, NAME_MAX_BYTES,
                           TERMINATED(call->run, call_argument(call, 0, "format")), &local);
#pragma GCC diagnostic pop
    return value_string((struct string){text, NULL, size});
}

/* Filters and methods */

static struct value builtin_default(const struct call *call) {
    bool missing = value_is_true(call_argument(call, 1, "boolean"))
                       ? !value_is_true(call->subject)
                       : call->subject.type == VALUE_UNDEFINED;
    struct value fallback = call_argument(call, 0, "default_value");

    if (!missing)
        return call->subject;
    return fallback.type == VALUE_UNDEFINED ? value_text("") : fallback;
}

static struct value builtin_string(const struct call *call) {
    return value_string(value_to_string(call->run, call->subject));
}

static struct value builtin_tojson(const struct call *call) {
    static const char *const refused[] = {"ensure_ascii", "separators", "sort_keys"};
    struct value indent = call_argument(call, 1, "indent");

    for (size_t i = 0; i < ELEMENTSOF(refused); i++)
        if (value_is_true(call_argument(call, i == 0 ? 0 : i + 1, refused[i])))
            return value_fail(call->run, "tojson's %s is not supported", refused[i]);
    return value_to_json(call->run, call->subject, value_is_whole(indent) ? indent.integer : -1);
}

static struct value builtin_list(const struct call *call) {
    return value_to_list(call->run, call->subject);
}

static struct value builtin_length(const struct call *call) {
    if (call->subject.type == VALUE_STRING)
        return value_integer((int64_t)string_length(call->run, call->subject.string));
    if (call->subject.type == VALUE_LIST)
        return value_integer((int64_t)call->subject.count);
    return value_integer((int64_t)builtin_list(call).count);
}

static struct value builtin_first(const struct call *call) {
    return value_index(call->run, builtin_list(call), value_integer(0));
}

static struct value builtin_last(const struct call *call) {
    return value_index(call->run, builtin_list(call), value_integer(-1));
}

static struct value builtin_join(const struct call *call) {
    struct value list = builtin_list(call);
    return value_join(call->run, list.items, list.count, call_argument(call, 0, "d"));
}

static struct value builtin_get(const struct call *call) {
    const struct value *found =
        dict_find(call->run, call->subject.dict, call_argument(call, 0, "key"));

    if (found)
        return *found;
    return call->positional.count > 1 ? call->positional.items[1] : NONE;
}

static struct value builtin_items(const struct call *call) {
    struct value items = EMPTY_LIST;

    if (call->subject.type == VALUE_UNDEFINED)
        return items;
    if (call->subject.type != VALUE_DICT)
        return value_fail(call->run, "%s has no items", value_type_name(call->subject));

    const struct dict *dict = call->subject.dict;
    for (size_t i = 0; i < dict->values.count; i++) {
        struct value pair = EMPTY_LIST;

        list_append(call->run, &pair, dict->keys.items[i]);
        list_append(call->run, &pair, dict->values.items[i]);
        list_append(call->run, &items, pair);
    }
    return items;
}

/* Calls the filter or test that the argument at `position` names, with the arguments after it. */
static struct value call_named(const struct call *call, enum node_kind kind, size_t position,
                               struct value subject) {
    struct call inner = {call->run, subject, call->positional, call->keywords};

    if (position >= call->positional.count || !run_enter(call->run))
        return subject;
    inner.positional.items += position + 1;
    inner.positional.count -= position + 1;

    struct value result =
        builtin_call(kind, TERMINATED(call->run, call->positional.items[position]), &inner);
    run_leave(call->run);
    return result;
}

static struct value builtin_map(const struct call *call) {
    struct value attribute = call_argument(call, SIZE_MAX, "attribute");
    struct value list = builtin_list(call), mapped = EMPTY_LIST;

    for (size_t i = 0; i < list.count; i++)
        list_append(call->run, &mapped,
                    attribute.type == VALUE_UNDEFINED
                        ? call_named(call, NODE_FILTER, 0, list.items[i])
                        : value_index(call->run, list.items[i], attribute));
    return mapped;
}

static struct value sift(const struct call *call, bool by_attribute, bool wanted) {
    struct value list = builtin_list(call), kept = EMPTY_LIST;

    for (size_t i = 0; i < list.count; i++) {
        struct value tested = list.items[i];

        if (by_attribute)
            tested = value_index(call->run, tested, call_argument(call, 0, "attribute"));
        if (value_is_true(call_named(call, NODE_TEST, by_attribute, tested)) == wanted)
            list_append(call->run, &kept, list.items[i]);
    }
    return kept;
}

static struct value builtin_select(const struct call *call) {
    return sift(call, false, true);
}

static struct value builtin_reject(const struct call *call) {
    return sift(call, false, false);
}

static struct value builtin_selectattr(const struct call *call) {
    return sift(call, true, true);
}

static struct value builtin_rejectattr(const struct call *call) {
    return sift(call, true, false);
}

static const struct builtin_entry {
    enum node_kind kind;
    enum value_type subject_type; /* of a method */
    const char *name;
    builtin *function;
} builtins[] = {
    {NODE_FUNCTION, 0, "namespace", builtin_namespace},
    {NODE_FUNCTION, 0, "raise_exception", builtin_raise_exception},
    {NODE_FUNCTION, 0, "range", builtin_range},
    {NODE_FUNCTION, 0, "strftime_now", builtin_strftime_now},

    {NODE_METHOD, VALUE_DICT, "get", builtin_get},
    {NODE_METHOD, VALUE_DICT, "items", builtin_items},
    {NODE_METHOD, VALUE_DICT, "keys", builtin_list},
    {NODE_METHOD, VALUE_STRING, "capitalize", builtin_capitalize},
    {NODE_METHOD, VALUE_STRING, "endswith", builtin_endswith},
    {NODE_METHOD, VALUE_STRING, "lower", builtin_lower},
    {NODE_METHOD, VALUE_STRING, "lstrip", builtin_lstrip},
    {NODE_METHOD, VALUE_STRING, "replace", builtin_replace},
    {NODE_METHOD, VALUE_STRING, "rstrip", builtin_rstrip},
    {NODE_METHOD, VALUE_STRING, "split", builtin_split},
    {NODE_METHOD, VALUE_STRING, "startswith", builtin_startswith},
    {NODE_METHOD, VALUE_STRING, "strip", builtin_strip},
    {NODE_METHOD, VALUE_STRING, "upper", builtin_upper},

    {NODE_FILTER, 0, "capitalize", builtin_capitalize},
    {NODE_FILTER, 0, "default", builtin_default},
    {NODE_FILTER, 0, "first", builtin_first},
    {NODE_FILTER, 0, "items", builtin_items},
    {NODE_FILTER, 0, "join", builtin_join},
    {NODE_FILTER, 0, "last", builtin_last},
    {NODE_FILTER, 0, "length", builtin_length},
    {NODE_FILTER, 0, "list", builtin_list},
    {NODE_FILTER, 0, "lower", builtin_lower},
    {NODE_FILTER, 0, "map", builtin_map},
    {NODE_FILTER, 0, "reject", builtin_reject},
    {NODE_FILTER, 0, "rejectattr", builtin_rejectattr},
    {NODE_FILTER, 0, "replace", builtin_replace},
    {NODE_FILTER, 0, "safe", builtin_string},
    {NODE_FILTER, 0, "select", builtin_select},
    {NODE_FILTER, 0, "selectattr", builtin_selectattr},
    {NODE_FILTER, 0, "string", builtin_string},
    {NODE_FILTER, 0, "tojson", builtin_tojson},
    {NODE_FILTER, 0, "trim", builtin_strip},
    {NODE_FILTER, 0, "upper", builtin_upper},
};

static const struct builtin_entry *builtin_find(enum node_kind kind, const char *name) {
    for (size_t i = 0; i < ELEMENTSOF(builtins); i++)
        if (builtins[i].kind == kind && streq(builtins[i].name, name))
            return &builtins[i];
    return NULL;
}

bool builtin_is_function(const char *name) {
    return builtin_find(NODE_FUNCTION, name);
}

#define TYPE(name) (1U << VALUE_##name)
#define SEQUENCES (TYPE(UNDEFINED) | TYPE(STRING) | TYPE(LIST) | TYPE(DICT))

/* A test asks for a type, or applies an operator. */
static const struct {
    const char *name;
    unsigned types;
    const char *symbol;
} tests[] = {
    {"defined", ~TYPE(UNDEFINED), NULL},
    {"undefined", TYPE(UNDEFINED), NULL},
    {"none", TYPE(NONE), NULL},
    {"boolean", TYPE(BOOL), NULL},
    {"integer", TYPE(INTEGER), NULL},
    {"float", TYPE(FLOAT), NULL},
    {"number", TYPE(BOOL) | TYPE(INTEGER) | TYPE(FLOAT), NULL},
    {"string", TYPE(STRING), NULL},
    {"mapping", TYPE(DICT), NULL},
    {"iterable", SEQUENCES, NULL},
    {"sequence", SEQUENCES, NULL},
    {"equalto", 0, "=="},
    {"eq", 0, "=="},
    {"==", 0, "=="},
    {"ne", 0, "!="},
    {"!=", 0, "!="},
    {"in", 0, "in"},
};

static struct value test_call(const char *name, const struct call *call) {
    struct value subject = call->subject;

    if (streq(name, "true") || streq(name, "false"))
        return value_bool(subject.type == VALUE_BOOL && subject.integer == streq(name, "true"));

    for (size_t i = 0; i < ELEMENTSOF(tests); i++) {
        if (!streq(tests[i].name, name))
            continue;
        if (!tests[i].symbol)
            return value_bool(tests[i].types & 1U << subject.type);
        return value_operate(call->run, tests[i].symbol, subject, call_argument(call, 0, "other"));
    }
    return value_fail(call->run, "the test \"%s\" is not supported", name);
}

struct value builtin_call(enum node_kind kind, const char *name, const struct call *call) {
    if (call->run->status < 0)
        return UNDEFINED;
    if (kind == NODE_TEST)
        return test_call(name, call);

    const struct builtin_entry *entry = builtin_find(kind, name);
    if (kind == NODE_METHOD && (!entry || entry->subject_type != call->subject.type))
        return value_fail(call->run, "%s() is not supported on %s", name,
                          value_type_name(call->subject));
    if (!entry)
        return value_fail(call->run, "the %s \"%s\" is not supported",
                          kind == NODE_FILTER ? "filter" : "function", name);
    return entry->function(call);
}
