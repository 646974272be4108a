#include "inference/chat/jinja/value.h"

#include <math.h>

#include "common/text.h"

struct value value_text(const char *text) {
    return value_string((struct string){text, NULL, strlen(text)});
}

struct value value_markup(struct run *run, const char *bytes, size_t size) {
    char *flags = run_alloc(run, size);
    return flags ? value_string((struct string){bytes, memset(flags, true, size), size})
                 : UNDEFINED;
}

struct value value_from_prompt(struct run *run, const struct prompt *prompt) {
    size_t size = prompt->text.size;

    if (prompt->text.failed || prompt->is_markup.failed)
        run_fail_oom(run);
    char *copy = run_alloc(run, 2 * size);
    if (!copy)
        return UNDEFINED;

    memcpy(copy, buffer_string(&prompt->text), size);
    memcpy(copy + size, buffer_string(&prompt->is_markup), size);
    return value_string((struct string){copy, copy + size, size});
}

struct value value_new_dict(struct run *run) {
    struct dict *dict = run_alloc(run, sizeof(*dict));
    if (!dict)
        return UNDEFINED;

    *dict = EMPTY_DICT;
    return (struct value){.type = VALUE_DICT, .dict = dict};
}

static struct value container_from_json(struct run *run, const cJSON *json) {
    struct value keys = EMPTY_LIST, values = EMPTY_LIST;

    for (const cJSON *child = json->child; child; child = child->next) {
        list_append(run, &values, value_from_json(run, child));
        if (cJSON_IsObject(json))
            list_append(run, &keys, value_text(child->string));
    }
    if (cJSON_IsArray(json))
        return values;

    struct value object = value_new_dict(run);
    if (object.type == VALUE_DICT)
        *object.dict = (struct dict){keys, values};
    return object;
}

static struct value number_from_json(const cJSON *json) {
    const char *spelling = json->valuestring;
    double number = json->valuedouble;

    if (fabs(number) >= 0x1p63 || number != trunc(number) || (spelling && strpbrk(spelling, ".eE")))
        return value_float(number);
    return value_integer(spelling ? strtoll(spelling, NULL, 10) : (int64_t)number);
}

struct value value_from_json(struct run *run, const cJSON *json) {
    if (cJSON_IsBool(json))
        return value_bool(cJSON_IsTrue(json));
    if (cJSON_IsNumber(json))
        return number_from_json(json);
    if (cJSON_IsString(json))
        return value_text(json->valuestring);
    if (cJSON_IsRaw(json))
        return value_markup(run, json->valuestring, strlen(json->valuestring));
    return cJSON_IsArray(json) || cJSON_IsObject(json) ? container_from_json(run, json) : NONE;
}

void list_append(struct run *run, struct value *list, struct value item) {
    /* The capacity is the next power of two. */
    if ((list->count & (list->count - 1)) == 0) {
        struct value *items = run_alloc(run, MAX(2 * list->count, 1) * sizeof(*items));
        if (!items)
            return;
        for (size_t i = 0; i < list->count; i++)
            items[i] = list->items[i];
        list->items = items;
    }
    list->items[list->count++] = item;
}

struct value *dict_find(struct run *run, const struct dict *dict, struct value key) {
    for (size_t i = 0; i < dict->values.count && run->status == 0; i++)
        if (value_equal(run, dict->keys.items[i], key))
            return &dict->values.items[i];
    return NULL;
}

void dict_set(struct run *run, struct dict *dict, struct value key, struct value value) {
    struct value *slot = dict_find(run, dict, key);
    if (slot) {
        *slot = value;
        return;
    }

    list_append(run, &dict->keys, key);
    if (run->status == 0)
        list_append(run, &dict->values, value);
}

const char *value_type_name(struct value value) {
    static const char *const names[] = {
        [VALUE_UNDEFINED] = "an undefined value",
        [VALUE_NONE] = "none",
        [VALUE_BOOL] = "a boolean",
        [VALUE_INTEGER] = "an integer",
        [VALUE_FLOAT] = "a number",
        [VALUE_STRING] = "a string",
        [VALUE_LIST] = "a list",
        [VALUE_DICT] = "an object",
        [VALUE_MACRO] = "a macro",
    };
    return names[value.type];
}

bool value_is_whole(struct value value) {
    return value.type == VALUE_BOOL || value.type == VALUE_INTEGER;
}

bool value_is_number(struct value value) {
    return value_is_whole(value) || value.type == VALUE_FLOAT;
}

double value_number(struct value value) {
    return value.type == VALUE_FLOAT ? value.number : (double)value.integer;
}

bool value_is_true(struct value value) {
    switch (value.type) {
    case VALUE_STRING:
        return value.string.size > 0;
    case VALUE_LIST:
        return value.count > 0;
    case VALUE_DICT:
        return value.dict->values.count > 0;
    default:
        return value_is_number(value) ? value_number(value) != 0 : value.type == VALUE_MACRO;
    }
}

static bool lists_equal(struct run *run, struct value a, struct value b) {
    if (a.count != b.count || !run_enter(run))
        return false;

    size_t i = 0;
    while (i < a.count && value_equal(run, a.items[i], b.items[i]))
        i++;
    run_leave(run);
    return i == a.count;
}

static bool dicts_equal(struct run *run, const struct dict *a, const struct dict *b) {
    if (a->values.count != b->values.count || !run_enter(run))
        return false;

    bool equal = true;
    for (size_t i = 0; equal && i < a->values.count; i++) {
        const struct value *other = dict_find(run, b, a->keys.items[i]);
        equal = other && value_equal(run, a->values.items[i], *other);
    }
    run_leave(run);
    return equal;
}

bool value_equal(struct run *run, struct value a, struct value b) {
    if (!run_charge(run, 1))
        return false;
    if (value_is_number(a) && value_is_number(b))
        return value_number(a) == value_number(b);
    if (a.type != b.type)
        return false;

    switch (a.type) {
    case VALUE_STRING:
        return a.string.size == b.string.size && run_charge(run, a.string.size) &&
               memcmp(a.string.bytes, b.string.bytes, a.string.size) == 0;
    case VALUE_LIST:
        return lists_equal(run, a, b);
    case VALUE_DICT:
        return dicts_equal(run, a.dict, b.dict);
    default:
        return a.type != VALUE_MACRO || a.macro == b.macro;
    }
}

struct value value_to_list(struct run *run, struct value value) {
    struct value list = EMPTY_LIST;

    if (value.type == VALUE_LIST)
        list = value;
    else if (value.type == VALUE_DICT)
        list = value.dict->keys;
    else if (value.type == VALUE_STRING)
        for (size_t i = 0, next; i < value.string.size && run->status == 0; i = next) {
            next = string_next(value.string, i);
            list_append(run, &list, value_string(string_part(value.string, i, next)));
        }
    else if (value.type != VALUE_UNDEFINED)
        run_fail(run, "cannot loop over %s", value_type_name(value));
    return run_charge(run, list.count) ? list : EMPTY_LIST;
}

struct string string_part(struct string string, size_t start, size_t end) {
    return (struct string){string.bytes + start, string.is_markup ? string.is_markup + start : NULL,
                           end - start};
}

size_t string_next(struct string string, size_t offset) {
    uint32_t codepoint;

    int size = utf8_decode(string.bytes + offset, string.size - offset, &codepoint);
    return offset + (size_t)MAX(size, 1);
}

size_t string_length(struct run *run, struct string string) {
    size_t length = 0;

    if (run_charge(run, string.size))
        for (size_t i = 0; i < string.size; i = string_next(string, i))
            length++;
    return length;
}

size_t string_find(struct run *run, struct string string, size_t start, struct string needle) {
    const char *found =
        memmem(string.bytes + start, string.size - start, needle.bytes, needle.size);
    size_t offset = found ? (size_t)(found - string.bytes) : SIZE_MAX;

    return run_charge(run, MIN(offset, string.size) - start + needle.size) ? offset : SIZE_MAX;
}
