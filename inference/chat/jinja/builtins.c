#include "inference/chat/jinja/builtins.h"

#include <math.h>

#include "common/text.h"
#include "inference/chat/jinja/builtins-list.h"
#include "inference/chat/jinja/builtins-text.h"
#include "inference/chat/jinja/format.h"
#include "inference/chat/jinja/operators.h"
#include "inference/chat/jinja/print.h"

#define NAME_MAX_BYTES 128
#define TERMINATED(run, value) terminated(run, value, (char[NAME_MAX_BYTES]){0})

/* The value as a C string, cut to fit. */
static const char *terminated(struct jinja_run *run, struct value value,
                              char out[static NAME_MAX_BYTES]) {
    struct string string = value_to_string(run, value);
    return memcpy(out, string.bytes, MIN(string.size, NAME_MAX_BYTES - 1));
}

/* Functions */

static struct value builtin_raise_exception(const struct jinja_call *call) {
    struct jinja_run *run = call->run;
    struct string message = value_to_string(run, call_argument(call, 0, "message"));

    if (run->status == 0)
        run->status = error_set(run->error, EINVAL, "%.*s", (int)message.size, message.bytes);
    return UNDEFINED;
}

static struct value builtin_strftime_now(const struct jinja_call *call) {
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

static struct value builtin_default(const struct jinja_call *call) {
    bool missing = value_is_true(call_argument(call, 1, "boolean"))
                       ? !value_is_true(call->subject)
                       : call->subject.type == VALUE_UNDEFINED;
    struct value fallback = call_argument(call, 0, "default_value");

    if (!missing)
        return call->subject;
    return fallback.type == VALUE_UNDEFINED ? value_text("") : fallback;
}

static struct value builtin_string(const struct jinja_call *call) {
    return value_string(value_to_string(call->run, call->subject));
}

static struct value builtin_tojson(const struct jinja_call *call) {
    struct value indent = call_argument(call, 1, "indent");
    struct value separators = call_argument(call, 2, "separators");
    struct json_style style = {
        .indent = value_is_whole(indent) ? MAX(indent.integer, 0) : -1,
        .item_separator = value_text(value_is_whole(indent) ? "," : ", ").string,
        .key_separator = value_text(": ").string,
        .ensure_ascii = value_is_true(call_argument(call, 0, "ensure_ascii")),
        .sort_keys = value_is_true(call_argument(call, 3, "sort_keys")),
    };

    if (separators.type == VALUE_LIST && separators.list->count == 2) {
        style.item_separator = value_to_string(call->run, separators.list->items[0]);
        style.key_separator = value_to_string(call->run, separators.list->items[1]);
    }
    return value_to_json(call->run, call->subject, style);
}

static struct value builtin_format(const struct jinja_call *call) {
    return format_percent(call->run, value_to_string(call->run, call->subject), call->positional);
}

/* Returns false for a value that is no number, and does not spell one. */
static bool read_number(const struct jinja_call *call, double *ret) {
    if (value_is_number(call->subject)) {
        *ret = value_number(call->subject);
        return true;
    }
    if (call->subject.type != VALUE_STRING || call->subject.string.size >= NAME_MAX_BYTES)
        return false;

    const char *text = TERMINATED(call->run, call->subject);
    char *end;
    *ret = strtod(text, &end);
    return end > text && !end[strspn(end, " \t\n\r")] && !strpbrk(text, "xX");
}

static struct value default_or(const struct jinja_call *call, struct value fallback) {
    struct value given = call_argument(call, 0, "default");

    return given.type == VALUE_UNDEFINED ? fallback : given;
}

static struct value builtin_int(const struct jinja_call *call) {
    double number;

    if (value_is_whole(call->subject))
        return value_integer(call->subject.integer);
    if (read_number(call, &number) && fabs(number) < 0x1p63)
        return value_integer((int64_t)number);
    return default_or(call, value_integer(0));
}

static struct value builtin_float(const struct jinja_call *call) {
    double number;

    return read_number(call, &number) ? value_float(number) : default_or(call, value_float(0));
}

static struct value builtin_abs(const struct jinja_call *call) {
    bool is_negative = value_is_number(call->subject) && value_number(call->subject) < 0;

    return value_operate(call->run, is_negative ? "-" : "+", value_integer(0), call->subject);
}

static struct value builtin_round(const struct jinja_call *call) {
    struct value precision = call_argument(call, 0, "precision");
    const char *method = TERMINATED(call->run, call_argument(call, 1, "method"));
    double scale = value_is_whole(precision) ? pow(10, value_number(precision)) : 1;
    double (*to_whole)(double) = streq(method, "ceil")    ? ceil
                                 : streq(method, "floor") ? floor
                                                          : rint;

    if (!value_is_number(call->subject))
        return value_fail(call->run, "cannot round %s", value_type_name(call->subject));
    if (value_is_whole(call->subject) && to_whole == rint && scale >= 1)
        return call->subject;
    return value_float(to_whole(value_number(call->subject) * scale) / scale);
}

/* Calls the filter or test that the argument at `position` names, with the arguments after it. */
static struct value call_named(const struct jinja_call *call, enum node_kind kind, size_t position,
                               struct value subject) {
    struct jinja_call inner = {call->run, subject, call->positional, call->keywords};

    if (position >= call->positional.count || !run_enter(call->run))
        return subject;
    inner.positional.items += position + 1;
    inner.positional.count -= position + 1;

    struct value result =
        builtin_call(kind, TERMINATED(call->run, call->positional.items[position]), &inner);
    run_leave(call->run);
    return result;
}

/* These filters take whatever is false, such as none, for an empty list. */
static struct value_list items_if_any(const struct jinja_call *call) {
    return value_items(call->run, value_is_true(call->subject) ? call->subject : UNDEFINED);
}

static struct value builtin_map(const struct jinja_call *call) {
    struct value attribute = call_argument(call, SIZE_MAX, "attribute");
    struct value_list list = items_if_any(call);

    for (size_t i = 0; i < list.count; i++) {
        struct value *item = &list.items[i];

        *item = attribute.type == VALUE_UNDEFINED ? call_named(call, NODE_FILTER, 0, *item)
                                                  : item_attribute(call->run, *item, attribute);
        if (item->type == VALUE_UNDEFINED)
            *item = call_argument(call, SIZE_MAX, "default");
    }
    return value_list(call->run, list);
}

static struct value sift(const struct jinja_call *call, bool by_attribute, bool wanted) {
    struct value attribute = by_attribute ? call_argument(call, 0, "attribute") : UNDEFINED;
    struct value_list list = items_if_any(call), kept = {0};

    for (size_t i = 0; i < list.count; i++) {
        struct value tested = item_attribute(call->run, list.items[i], attribute);

        if (value_is_true(call_named(call, NODE_TEST, by_attribute, tested)) == wanted)
            list_append(call->run, &kept, list.items[i]);
    }
    return value_list(call->run, kept);
}

static struct value builtin_select(const struct jinja_call *call) {
    return sift(call, false, true);
}

static struct value builtin_reject(const struct jinja_call *call) {
    return sift(call, false, false);
}

static struct value builtin_selectattr(const struct jinja_call *call) {
    return sift(call, true, true);
}

static struct value builtin_rejectattr(const struct jinja_call *call) {
    return sift(call, true, false);
}

static const struct builtin_entry {
    enum node_kind kind;
    enum value_type subject_type; /* of a method */
    const char *name;
    builtin *function;
} builtins[] = {
    {NODE_FUNCTION, 0, "dict", builtin_dict},
    {NODE_FUNCTION, 0, "namespace", builtin_namespace},
    {NODE_FUNCTION, 0, "raise_exception", builtin_raise_exception},
    {NODE_FUNCTION, 0, "range", builtin_range},
    {NODE_FUNCTION, 0, "strftime_now", builtin_strftime_now},

    {NODE_METHOD, VALUE_DICT, "get", builtin_get},
    {NODE_METHOD, VALUE_DICT, "items", builtin_items},
    {NODE_METHOD, VALUE_DICT, "keys", builtin_list},
    {NODE_METHOD, VALUE_DICT, "update", builtin_update},
    {NODE_METHOD, VALUE_DICT, "values", builtin_values},
    {NODE_METHOD, VALUE_LIST, "append", builtin_append},
    {NODE_METHOD, VALUE_LIST, "extend", builtin_extend},
    {NODE_METHOD, VALUE_LIST, "pop", builtin_pop},
    {NODE_METHOD, VALUE_STRING, "capitalize", builtin_capitalize},
    {NODE_METHOD, VALUE_STRING, "count", builtin_count},
    {NODE_METHOD, VALUE_STRING, "endswith", builtin_endswith},
    {NODE_METHOD, VALUE_STRING, "find", builtin_find},
    {NODE_METHOD, VALUE_STRING, "format", format_braces},
    {NODE_METHOD, VALUE_STRING, "isdigit", builtin_isdigit},
    {NODE_METHOD, VALUE_STRING, "join", builtin_join_with},
    {NODE_METHOD, VALUE_STRING, "lower", builtin_lower},
    {NODE_METHOD, VALUE_STRING, "lstrip", builtin_lstrip},
    {NODE_METHOD, VALUE_STRING, "removeprefix", builtin_removeprefix},
    {NODE_METHOD, VALUE_STRING, "removesuffix", builtin_removesuffix},
    {NODE_METHOD, VALUE_STRING, "replace", builtin_replace},
    {NODE_METHOD, VALUE_STRING, "rstrip", builtin_rstrip},
    {NODE_METHOD, VALUE_STRING, "split", builtin_split},
    {NODE_METHOD, VALUE_STRING, "splitlines", builtin_splitlines},
    {NODE_METHOD, VALUE_STRING, "startswith", builtin_startswith},
    {NODE_METHOD, VALUE_STRING, "strip", builtin_strip},
    {NODE_METHOD, VALUE_STRING, "title", builtin_title},
    {NODE_METHOD, VALUE_STRING, "upper", builtin_upper},

    {NODE_FILTER, 0, "abs", builtin_abs},
    {NODE_FILTER, 0, "capitalize", builtin_capitalize},
    {NODE_FILTER, 0, "count", builtin_length},
    {NODE_FILTER, 0, "d", builtin_default},
    {NODE_FILTER, 0, "default", builtin_default},
    {NODE_FILTER, 0, "dictsort", builtin_dictsort},
    {NODE_FILTER, 0, "e", builtin_escape},
    {NODE_FILTER, 0, "escape", builtin_escape},
    {NODE_FILTER, 0, "first", builtin_first},
    {NODE_FILTER, 0, "float", builtin_float},
    {NODE_FILTER, 0, "format", builtin_format},
    {NODE_FILTER, 0, "indent", builtin_indent},
    {NODE_FILTER, 0, "int", builtin_int},
    {NODE_FILTER, 0, "items", builtin_items},
    {NODE_FILTER, 0, "join", builtin_join},
    {NODE_FILTER, 0, "last", builtin_last},
    {NODE_FILTER, 0, "length", builtin_length},
    {NODE_FILTER, 0, "list", builtin_list},
    {NODE_FILTER, 0, "lower", builtin_lower},
    {NODE_FILTER, 0, "map", builtin_map},
    {NODE_FILTER, 0, "max", builtin_max},
    {NODE_FILTER, 0, "min", builtin_min},
    {NODE_FILTER, 0, "reject", builtin_reject},
    {NODE_FILTER, 0, "rejectattr", builtin_rejectattr},
    {NODE_FILTER, 0, "replace", builtin_replace},
    {NODE_FILTER, 0, "reverse", builtin_reverse},
    {NODE_FILTER, 0, "round", builtin_round},
    {NODE_FILTER, 0, "safe", builtin_string},
    {NODE_FILTER, 0, "select", builtin_select},
    {NODE_FILTER, 0, "selectattr", builtin_selectattr},
    {NODE_FILTER, 0, "sort", builtin_sort},
    {NODE_FILTER, 0, "string", builtin_string},
    {NODE_FILTER, 0, "sum", builtin_sum},
    {NODE_FILTER, 0, "title", builtin_title},
    {NODE_FILTER, 0, "tojson", builtin_tojson},
    {NODE_FILTER, 0, "trim", builtin_strip},
    {NODE_FILTER, 0, "unique", builtin_unique},
    {NODE_FILTER, 0, "upper", builtin_upper},
};

static const struct builtin_entry *find_entry(enum node_kind kind, const char *name) {
    for (size_t i = 0; i < ELEMENTSOF(builtins); i++)
        if (builtins[i].kind == kind && streq(builtins[i].name, name))
            return &builtins[i];
    return NULL;
}

bool builtin_is_function(const char *name) {
    return find_entry(NODE_FUNCTION, name);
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
    {"callable", TYPE(MACRO), NULL},
    {"equalto", 0, "=="},
    {"eq", 0, "=="},
    {"==", 0, "=="},
    {"ne", 0, "!="},
    {"!=", 0, "!="},
    {"lt", 0, "<"},
    {"lessthan", 0, "<"},
    {"<", 0, "<"},
    {"le", 0, "<="},
    {"<=", 0, "<="},
    {"gt", 0, ">"},
    {"greaterthan", 0, ">"},
    {">", 0, ">"},
    {"ge", 0, ">="},
    {">=", 0, ">="},
    {"in", 0, "in"},
};

static bool is_same(struct jinja_run *run, struct value a, struct value b) {
    return a.type == b.type && (value_has_list(a) ? a.list == b.list : value_equal(run, a, b));
}

static bool is_divisible(struct jinja_run *run, struct value number, struct value divisor) {
    return !value_is_true(value_operate(run, "%", number, divisor));
}

static struct value test_call(const char *name, const struct jinja_call *call) {
    struct value subject = call->subject;

    if (streq(name, "true") || streq(name, "false"))
        return value_bool(subject.type == VALUE_BOOL && subject.integer == streq(name, "true"));
    if (streq(name, "sameas"))
        return value_bool(is_same(call->run, subject, call_argument(call, 0, "other")));
    if (streq(name, "even") || streq(name, "odd"))
        return value_bool(is_divisible(call->run, subject, value_integer(2)) ==
                          streq(name, "even"));
    if (streq(name, "divisibleby"))
        return value_bool(is_divisible(call->run, subject, call_argument(call, 0, "num")));

    for (size_t i = 0; i < ELEMENTSOF(tests); i++) {
        if (!streq(tests[i].name, name))
            continue;
        if (!tests[i].symbol)
            return value_bool(tests[i].types & 1U << subject.type);
        return value_operate(call->run, tests[i].symbol, subject, call_argument(call, 0, "other"));
    }
    return value_fail(call->run, "the test \"%s\" is not supported", name);
}

struct value builtin_call(enum node_kind kind, const char *name, const struct jinja_call *call) {
    if (call->run->status < 0)
        return UNDEFINED;
    if (kind == NODE_TEST)
        return test_call(name, call);

    const struct builtin_entry *entry = find_entry(kind, name);
    if (kind == NODE_METHOD && (!entry || entry->subject_type != call->subject.type))
        return value_fail(call->run, "%s() is not supported on %s", name,
                          value_type_name(call->subject));
    if (!entry)
        return value_fail(call->run, "the %s \"%s\" is not supported",
                          kind == NODE_FILTER ? "filter" : "function", name);
    return entry->function(call);
}
