#include "inference/chat/jinja/value.h"

#include <math.h>

#include "common/text.h"

struct value value_text(const char *text) {
    return value_string((struct string){text, NULL, strlen(text)});
}

struct value value_markup(struct jinja_run *run, const char *bytes, size_t size) {
    char *flags = run_alloc(run, size);
    return flags ? value_string((struct string){bytes, memset(flags, true, size), size})
                 : UNDEFINED;
}

struct value value_from_prompt(struct jinja_run *run, const struct prompt *prompt) {
    size_t size = prompt->text.size;

    if (prompt->text.failed || prompt->is_markup.failed)
        run_fail_oom(run);
    char *copy = run_alloc(run, 2 * size);
    if (!copy)
        return UNDEFINED;

    run_release(run, 2 * size);
    memcpy(copy, buffer_string(&prompt->text), size);
    memcpy(copy + size, buffer_string(&prompt->is_markup), size);
    return value_string((struct string){copy, copy + size, size});
}

struct value value_container(struct jinja_run *run, enum value_type type,
                             struct value_list contents) {
    struct value_list *list = run_alloc(run, sizeof(*list));
    if (!list)
        return UNDEFINED;

    *list = (struct value_list){contents.items, contents.count, contents.capacity};
    return (struct value){.type = type, .list = list};
}

static bool list_reserve(struct jinja_run *run, struct value_list *list, size_t n_more) {
    if (n_more <= list->capacity - list->count)
        return run->status == 0;

    size_t capacity = MAX(list->count + n_more, 2 * list->count);
    struct value *items = run_alloc(run, capacity * sizeof(*items));
    if (!items)
        return false;
    for (size_t i = 0; i < list->count; i++)
        items[i] = list->items[i];
    list->items = items;
    list->capacity = capacity;
    return true;
}

static struct value container_from_json(struct jinja_run *run, const cJSON *json) {
    bool is_object = cJSON_IsObject(json);
    struct value_list contents = {0};

    (void)list_reserve(run, &contents, (size_t)cJSON_GetArraySize(json) << is_object);
    for (const cJSON *child = json->child; child; child = child->next) {
        if (is_object)
            list_append(run, &contents, value_text(child->string));
        list_append(run, &contents, value_from_json(run, child));
    }
    return value_container(run, is_object ? VALUE_DICT : VALUE_LIST, contents);
}

static struct value number_from_json(const cJSON *json) {
    const char *spelling = json->valuestring;
    double number = json->valuedouble;

    if (fabs(number) >= 0x1p63 || number != trunc(number) || (spelling && strpbrk(spelling, ".eE")))
        return value_float(number);
    return value_integer(spelling ? strtoll(spelling, NULL, 10) : (int64_t)number);
}

struct value value_from_json(struct jinja_run *run, const cJSON *json) {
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

void list_append(struct jinja_run *run, struct value_list *list, struct value item) {
    list_extend(run, list, &item, 1);
}

void list_extend(struct jinja_run *run, struct value_list *list, const struct value *items,
                 size_t count) {
    if (list_reserve(run, list, count))
        for (size_t i = 0; i < count; i++)
            list->items[list->count++] = items[i];
}

struct value *dict_find(struct jinja_run *run, const struct value_list *dict, struct value key) {
    if (!run_charge(run, dict->count / 2))
        return NULL;

    for (size_t i = 0; i + 1 < dict->count; i += 2) {
        const struct value *other = &dict->items[i];

        /* Rendering spends most of its time here, and most keys differ in their size. */
        if (key.type == VALUE_STRING && other->type == VALUE_STRING &&
            key.string.size != other->string.size)
            continue;
        if (value_equal(run, *other, key))
            return &dict->items[i + 1];
    }
    return NULL;
}

void dict_set(struct jinja_run *run, struct value_list *dict, struct value key,
              struct value value) {
    struct value *slot = dict_find(run, dict, key);

    if (slot)
        *slot = value;
    else
        list_extend(run, dict, (struct value[]){key, value}, 2);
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
        [VALUE_NAMESPACE] = "a namespace",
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
    case VALUE_DICT:
        return value.list->count > 0;
    case VALUE_NAMESPACE:
    case VALUE_MACRO:
        return true;
    default:
        return value_is_number(value) && value_number(value) != 0;
    }
}

static bool lists_equal(struct jinja_run *run, const struct value_list *a,
                        const struct value_list *b) {
    if (a->count != b->count || !run_enter(run))
        return false;

    size_t i = 0;
    while (i < a->count && value_equal(run, a->items[i], b->items[i]))
        i++;
    run_leave(run);
    return i == a->count;
}

static bool dicts_equal(struct jinja_run *run, const struct value_list *a,
                        const struct value_list *b) {
    if (a->count != b->count || !run_enter(run))
        return false;

    bool equal = true;
    for (size_t i = 0; equal && i < a->count; i += 2) {
        const struct value *other = dict_find(run, b, a->items[i]);
        equal = other && value_equal(run, a->items[i + 1], *other);
    }
    run_leave(run);
    return equal;
}

bool value_equal(struct jinja_run *run, struct value a, struct value b) {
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
        return lists_equal(run, a.list, b.list);
    case VALUE_DICT:
        return dicts_equal(run, a.list, b.list);
    case VALUE_NAMESPACE:
        return a.list == b.list;
    default:
        return a.type != VALUE_MACRO || a.macro == b.macro;
    }
}

struct value_list value_items(struct jinja_run *run, struct value value) {
    struct value_list items = {0};

    if (value.type == VALUE_LIST)
        list_extend(run, &items, value.list->items, value.list->count);
    else if (value.type == VALUE_DICT)
        for (size_t i = 0; i < value.list->count; i += 2)
            list_append(run, &items, value.list->items[i]);
    else if (value.type == VALUE_STRING)
        for (size_t i = 0, next; i < value.string.size && run->status == 0; i = next) {
            next = string_next(value.string, i);
            list_append(run, &items, value_string(string_part(value.string, i, next)));
        }
    else if (value.type != VALUE_UNDEFINED)
        run_fail(run, "cannot loop over %s", value_type_name(value));
    return run->status == 0 ? items : (struct value_list){0};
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

size_t string_length(struct jinja_run *run, struct string string) {
    size_t length = 0;

    if (run_charge(run, string.size))
        for (size_t i = 0; i < string.size; i = string_next(string, i))
            length++;
    return length;
}

size_t string_find(struct jinja_run *run, struct string string, size_t start,
                   struct string needle) {
    const char *found =
        memmem(string.bytes + start, string.size - start, needle.bytes, needle.size);
    size_t offset = found ? (size_t)(found - string.bytes) : SIZE_MAX;

    return run_charge(run, MIN(offset, string.size) - start + needle.size) ? offset : SIZE_MAX;
}
