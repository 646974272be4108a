#include "common/json.h"

#include <limits.h>
#include <math.h>

#include "common/text.h"

/* Beyond this a double no longer holds every integer. */
#define EXACT_INTEGER_MAX 0x1p53

static cJSON *add(cJSON *container, const char *key, cJSON *item) {
    if (key ? cJSON_AddItemToObject(container, key, item) : cJSON_AddItemToArray(container, item))
        return item;

    cJSON_Delete(item);
    if (container)
        container->type = cJSON_Invalid;
    return NULL;
}

void json_set(cJSON *container, const char *key, cJSON *item) {
    (void)add(container, key, item);
}

void json_set_string(cJSON *container, const char *key, const char *value) {
    _cleanup_buffer_ struct buffer valid = {0};

    if (!value)
        return;
    text_append_valid(&valid, value, strlen(value));
    json_set(container, key, valid.failed ? NULL : cJSON_CreateString(valid.data));
}

void json_borrow(cJSON *container, const char *key, const cJSON *value) {
    if (!value)
        return;

    cJSON *reference = add(container, NULL, cJSON_CreateNull());
    if (!reference)
        return;
    *reference = (cJSON){
        .prev = reference->prev,
        .child = value->child,
        .type = value->type | cJSON_IsReference | cJSON_StringIsConst,
        .valuestring = value->valuestring,
        .valueint = value->valueint,
        .valuedouble = value->valuedouble,
        .string = (char *)key,
    };
}

void json_borrow_string(cJSON *container, const char *key, const char *value) {
    if (value && text_is_valid(value, strlen(value)))
        json_borrow(container, key, &(cJSON){.type = cJSON_String, .valuestring = (char *)value});
    else
        json_set_string(container, key, value);
}

void json_set_bool(cJSON *container, const char *key, bool value) {
    json_set(container, key, cJSON_CreateBool(value));
}

void json_set_int(cJSON *container, const char *key, int64_t value) {
    json_set_double(container, key, (double)value);
}

void json_set_double(cJSON *container, const char *key, double value) {
    json_set(container, key, isfinite(value) ? cJSON_CreateNumber(value) : cJSON_CreateNull());
}

void json_set_u64(cJSON *container, const char *key, uint64_t value) {
    json_set_double(container, key, value == BYTES_UNKNOWN ? NAN : (double)value);
}

void json_set_seconds(cJSON *container, const char *key, usec_t usec) {
    json_set_double(container, key, usec == USEC_INFINITY ? -1 : usec_to_seconds(usec));
}

cJSON *json_set_object(cJSON *container, const char *key) {
    return add(container, key, cJSON_CreateObject());
}

cJSON *json_set_array(cJSON *container, const char *key) {
    return add(container, key, cJSON_CreateArray());
}

char *json_format(const cJSON *json) {
    return cJSON_PrintUnformatted(json);
}

int json_print(FILE *file, const cJSON *json) {
    _cleanup_free_ char *line = json_format(json);
    if (!line)
        return -ENOMEM;
    return fprintf(file, "%s\n", line) < 0 || fflush(file) != 0 ? negative_errno() : 0;
}

static bool nests_deeper_than(const cJSON *json, unsigned levels) {
    if (!cJSON_IsObject(json) && !cJSON_IsArray(json))
        return false;
    if (levels == 0)
        return true;
    for (const cJSON *child = json->child; child; child = child->next)
        if (nests_deeper_than(child, levels - 1))
            return true;
    return false;
}

int json_parse_object(const char *text, size_t size, cJSON **ret) {
    const char *end;

    _cleanup_json_ cJSON *json = cJSON_ParseWithLengthOpts(text, size, &end, false);
    if (!cJSON_IsObject(json))
        return -EBADMSG;
    for (; end < text + size; end++)
        if (!*end || !strchr(" \t\r\n", *end))
            return -EBADMSG;
    if (nests_deeper_than(json, JSON_DEPTH_MAX))
        return -ELOOP;

    *ret = TAKE_PTR(json);
    return 0;
}

cJSON *json_get(const cJSON *object, const char *key) {
    cJSON *item = cJSON_GetObjectItemCaseSensitive(object, key);
    return cJSON_IsNull(item) ? NULL : item;
}

const char *json_get_string(const cJSON *object, const char *key, const char *fallback) {
    return cJSON_GetStringValue(json_get(object, key)) ?: fallback;
}

bool json_get_bool(const cJSON *object, const char *key) {
    return cJSON_IsTrue(json_get(object, key));
}

static bool is_number(const cJSON *item) {
    return item && cJSON_IsNumber(item) && isfinite(item->valuedouble);
}

static bool is_integer_within(const cJSON *item, double min, double max) {
    return is_number(item) && item->valuedouble >= min && item->valuedouble <= max &&
           item->valuedouble == (double)(int64_t)item->valuedouble;
}

static usec_t seconds_to_usec(double seconds) {
    double usec = seconds * USEC_PER_SEC + 0.5;
    return seconds < 0 || usec > EXACT_INTEGER_MAX ? USEC_INFINITY : (usec_t)usec;
}

double json_get_double(const cJSON *object, const char *key, double fallback) {
    const cJSON *item = json_get(object, key);
    return is_number(item) ? item->valuedouble : fallback;
}

uint64_t json_get_u64(const cJSON *object, const char *key, uint64_t fallback) {
    const cJSON *item = json_get(object, key);
    return is_integer_within(item, 0, EXACT_INTEGER_MAX) ? (uint64_t)item->valuedouble : fallback;
}

usec_t json_get_seconds(const cJSON *object, const char *key, usec_t fallback) {
    const cJSON *item = json_get(object, key);
    return is_number(item) ? seconds_to_usec(item->valuedouble) : fallback;
}

/* Returns NULL on success, or else a description of the value that was expected. */
static const char *read_field(const cJSON *item, enum json_field_type type, void *member) {
    switch (type) {
    case JSON_FIELD_STRING:
        if (!cJSON_IsString(item))
            return "a string";
        *(const char **)member = item->valuestring;
        break;
    case JSON_FIELD_BOOL:
        if (!cJSON_IsBool(item))
            return "true or false";
        *(bool *)member = cJSON_IsTrue(item);
        break;
    case JSON_FIELD_INT:
        if (!is_integer_within(item, INT_MIN, INT_MAX))
            return "a 32-bit integer";
        *(int *)member = (int)item->valuedouble;
        break;
    case JSON_FIELD_U64:
        if (!is_integer_within(item, 0, EXACT_INTEGER_MAX))
            return "a whole number from 0 to 2^53";
        *(uint64_t *)member = (uint64_t)item->valuedouble;
        break;
    case JSON_FIELD_DOUBLE:
        if (!is_number(item))
            return "a number";
        *(double *)member = item->valuedouble;
        break;
    case JSON_FIELD_SECONDS:
        if (!is_number(item))
            return "a number of seconds";
        *(usec_t *)member = seconds_to_usec(item->valuedouble);
        break;
    case JSON_FIELD_OBJECT:
        if (!cJSON_IsObject(item))
            return "an object";
        *(const cJSON **)member = item;
        break;
    case JSON_FIELD_ARRAY:
        if (!cJSON_IsArray(item))
            return "an array";
        *(const cJSON **)member = item;
        break;
    }
    return NULL;
}

int json_read_fields(const cJSON *object, const struct json_field *fields, void *target,
                     struct error *error) {
    for (const struct json_field *field = fields; field->key; field++) {
        const cJSON *item = json_get(object, field->key);
        if (!item && field->required)
            return error_set(error, EINVAL, "\"%s\" is required", field->key);
        if (!item)
            continue;

        const char *expected = read_field(item, field->type, (char *)target + field->offset);
        if (expected)
            return error_set(error, EINVAL, "\"%s\" must be %s", field->key, expected);
    }
    return 0;
}
