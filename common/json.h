/* Building and reading JSON objects, over cJSON. */
#pragma once

#include <cjson/cJSON.h>

#include "common/error.h"
#include "common/units.h"

DEFINE_CLEANUP(cJSON *, cJSON_Delete);
#define _cleanup_json_ _cleanup_(cJSON_Deletep)

/* The setters add to an object, or with a NULL key append to an array. They report nothing: a
 * failed allocation spoils the container, a NULL container is ignored, and json_format() then
 * fails. So a message is checked once, and is never sent with a field missing. */
void json_set(cJSON *container, const char *key, cJSON *item); /* takes the item */
/* Leaves a NULL string out. Bytes that are not UTF-8 become U+FFFD. */
void json_set_string(cJSON *container, const char *key, const char *value);
void json_set_bool(cJSON *container, const char *key, bool value);
void json_set_int(cJSON *container, const char *key, int64_t value);
void json_set_double(cJSON *container, const char *key, double value); /* NAN is null */
void json_set_u64(cJSON *container, const char *key, uint64_t value);  /* BYTES_UNKNOWN is null */
void json_set_seconds(cJSON *container, const char *key, usec_t usec); /* infinity is -1 */
/* These two borrow the key and the value, and leave a NULL value out. A string is copied only if it
 * is not UTF-8. */
void json_borrow(cJSON *container, const char *key, const cJSON *value);
void json_borrow_string(cJSON *container, const char *key, const char *value);
/* These return the new child, which the container owns. */
cJSON *json_set_object(cJSON *container, const char *key);
cJSON *json_set_array(cJSON *container, const char *key);

/* One line with no newline, or NULL. */
char *json_format(const cJSON *json);
/* Writes the line and a newline, and flushes. */
int json_print(FILE *file, const cJSON *json);

#define JSON_DEPTH_MAX 64
/* Parses exactly one object. -ELOOP if it nests deeper than JSON_DEPTH_MAX, else -EBADMSG. */
int json_parse_object(const char *text, size_t size, cJSON **ret);

/* For what Berth's own programs wrote: a missing or mistyped value gives the fallback. */
cJSON *json_get(const cJSON *object, const char *key); /* NULL for null too */
const char *json_get_string(const cJSON *object, const char *key, const char *fallback);
bool json_get_bool(const cJSON *object, const char *key);
double json_get_double(const cJSON *object, const char *key, double fallback);
uint64_t json_get_u64(const cJSON *object, const char *key, uint64_t fallback);
usec_t json_get_seconds(const cJSON *object, const char *key, usec_t fallback);

/* For what others wrote: fills a struct through a table, and names the field that is wrong. */
enum json_field_type {
    JSON_FIELD_STRING,  /* const char *, borrowed from the object */
    JSON_FIELD_BOOL,    /* bool */
    JSON_FIELD_INT,     /* int */
    JSON_FIELD_U64,     /* uint64_t */
    JSON_FIELD_DOUBLE,  /* double */
    JSON_FIELD_SECONDS, /* usec_t; a negative number is USEC_INFINITY */
    JSON_FIELD_OBJECT,  /* const cJSON *, borrowed */
    JSON_FIELD_ARRAY,   /* const cJSON *, borrowed */
};

struct json_field {
    const char *key; /* NULL ends the table */
    enum json_field_type type;
    size_t offset;
    bool required;
};

/* Unknown keys are ignored. A missing or null value leaves its member as it was. */
int json_read_fields(const cJSON *object, const struct json_field *fields, void *target,
                     struct error *error);
