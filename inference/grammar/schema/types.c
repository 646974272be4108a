#include "inference/grammar/schema/types.h"

#include <ctype.h>
#include <math.h>

#include "common/text.h"

#define WALK_DEPTH_MAX 16
#define WALK_STEPS_MAX 20000

unsigned type_of_value(const cJSON *value) {
    if (cJSON_IsNumber(value))
        return value->valuedouble == trunc(value->valuedouble) ? TYPE_INTEGER : TYPE_FRACTION;
    if (cJSON_IsBool(value))
        return cJSON_IsTrue(value) ? TYPE_TRUE : TYPE_FALSE;
    if (cJSON_IsString(value))
        return TYPE_STRING;
    return cJSON_IsArray(value) ? TYPE_ARRAY : cJSON_IsObject(value) ? TYPE_OBJECT : TYPE_NULL;
}

static unsigned type_named(const cJSON *name) {
    static const char *const names[] = {"null",   "boolean", "integer", "number",
                                        "string", "array",   "object"};
    static const unsigned types[] = {TYPE_NULL,   TYPES_BOOLEAN, TYPE_INTEGER, TYPES_NUMBER,
                                     TYPE_STRING, TYPE_ARRAY,    TYPE_OBJECT};

    int i = TEXT_LOOKUP(names, cJSON_GetStringValue(name) ?: "");
    return i < 0 ? 0 : types[i];
}

unsigned types_named(const cJSON *type) {
    unsigned types = type_named(type);
    const cJSON *name;

    cJSON_ArrayForEach(name, type) {
        if (!type_named(name))
            return 0;
        types |= type_named(name);
    }
    return types;
}

/* Reads one step of a JSON pointer in a URL, and returns what follows it. */
static const char *read_step(const char *p, struct buffer *step) {
    buffer_truncate(step, 0);
    for (; *p && *p != '/'; p++)
        if (*p == '~' && (p[1] == '0' || p[1] == '1')) {
            buffer_putc(step, *++p == '0' ? '~' : '/');
        } else if (*p == '%' && isxdigit((unsigned char)p[1]) && isxdigit((unsigned char)p[2])) {
            buffer_putc(step, (char)strtol((char[]){p[1], p[2], '\0'}, NULL, 16));
            p += 2;
        } else {
            buffer_putc(step, *p);
        }
    return p;
}

const cJSON *schema_resolve(const cJSON *root, const char *reference,
                            struct work_allowance *allowance, bool *passed_id) {
    _cleanup_buffer_ struct buffer step = {0};
    const char *p = startswith(reference, "#");
    const cJSON *part = root;

    if (allowance_spend(allowance, strlen(reference)) < 0)
        return NULL;
    while (part && p && *p == '/') {
        const cJSON *child = part->child;
        uint64_t index = UINT64_MAX;

        *passed_id |= part != root && json_get_string(part, "$id", NULL);
        p = read_step(p + 1, &step);
        if (cJSON_IsArray(part))
            (void)parse_u64(buffer_string(&step), &index);
        for (; child && (child->string ? !streq(child->string, buffer_string(&step)) : index-- > 0);
             child = child->next)
            if (allowance_spend(allowance, 1) < 0)
                return NULL;
        part = child;
    }
    return p && !*p ? part : NULL;
}

struct type_walk {
    const cJSON *root;
    struct work_allowance allowance;
};

static const cJSON *referred(struct type_walk *walk, const cJSON *schema) {
    bool passed_id = false;
    return schema_resolve(walk->root, json_get_string(schema, "$ref", ""), &walk->allowance,
                          &passed_id);
}

static bool may_descend(struct type_walk *walk, const cJSON *schema, unsigned depth) {
    return cJSON_IsObject(schema) && depth < WALK_DEPTH_MAX &&
           allowance_spend(&walk->allowance, 1 + (size_t)cJSON_GetArraySize(schema)) == 0;
}

static unsigned types_of(struct type_walk *walk, const cJSON *schema, unsigned depth) {
    const cJSON *item;
    unsigned any = 0, listed = 0;

    if (!may_descend(walk, schema, depth))
        return TYPES_ALL;

    unsigned types = types_named(json_get(schema, "type")) ?: TYPES_ALL;
    types &= types_of(walk, referred(walk, schema), depth + 1);
    cJSON_ArrayForEach(item, json_get(schema, "allOf"))
        types &= types_of(walk, item, depth + 1);
    cJSON_ArrayForEach(item, (json_get(schema, "anyOf") ?: json_get(schema, "oneOf")))
        any |= types_of(walk, item, depth + 1);
    cJSON_ArrayForEach(item, json_get(schema, "enum"))
        listed |= type_of_value(item);
    if ((item = cJSON_GetObjectItemCaseSensitive(schema, "const")))
        listed = type_of_value(item);
    return types & (any ?: TYPES_ALL) & (listed ?: TYPES_ALL);
}

static unsigned member_types(struct type_walk *walk, const cJSON *schema, const char *key,
                             unsigned depth) {
    static const char *const lists[] = {"allOf", "anyOf", "oneOf"};
    const cJSON *item;

    if (!may_descend(walk, schema, depth))
        return 0;
    if ((item = json_get(json_get(schema, "properties"), key)))
        return types_of(walk, item, depth + 1);

    unsigned types = member_types(walk, referred(walk, schema), key, depth + 1);
    for (size_t i = 0; i < ELEMENTSOF(lists); i++)
        cJSON_ArrayForEach(item, json_get(schema, lists[i]))
            types |= member_types(walk, item, key, depth + 1);
    return types;
}

unsigned schema_member_types(const cJSON *root, const char *key) {
    struct type_walk walk = {root, {WALK_STEPS_MAX}};
    return member_types(&walk, root, key, 0) ?: TYPE_STRING;
}
