/* This file walks the objects and arrays. cJSON parses the strings and numbers in them. */

#include "common/api/body.h"

#include <ctype.h>
#include <math.h>

#include "common/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define ESCAPE_SIZE 6 /* \u and four digits */
#define HIGH_DIGITS "89abAB"
#define LOW_DIGITS "cdefCDEF"

/* Whether `p` starts with the escape of a surrogate whose second digit is one of `digits`. */
static bool is_surrogate(const char *p, const char *digits) {
    return (startswith(p, "\\ud") || startswith(p, "\\uD")) &&
           strnlen(p, ESCAPE_SIZE) == ESCAPE_SIZE && strchr(digits, p[3]);
}

/* Replaces an escaped NUL, at which cJSON silently ends the string, and half a surrogate pair,
 * which it refuses. Coding agents get both in the output of their tools, and resend them in every
 * later request, so a refusal would end the conversation. */
static void replace_bad_escapes(struct buffer *body) {
    for (char *p = body->data; p && (p = strchr(p, '\\')) && p[1]; p += 2)
        if (is_surrogate(p, HIGH_DIGITS) && is_surrogate(p + ESCAPE_SIZE, LOW_DIGITS))
            p += ESCAPE_SIZE;
        else if (startswith(p, "\\u0000") || is_surrogate(p, HIGH_DIGITS LOW_DIGITS))
            memcpy(p + 2, (char[]){'f', 'f', 'f', 'd'}, 4);
}

struct body_reader {
    const char *cursor, *end; /* the text has a NUL at its end */
    size_t n_values;
    bool in_tokens; /* inside a member of the body that may hold token ids */
};

/* Like cJSON, this takes any control character for white space. */
static void skip_space(struct body_reader *reader) {
    while (reader->cursor < reader->end && (unsigned char)*reader->cursor <= ' ')
        reader->cursor++;
}

static bool accept_character(struct body_reader *reader, char c) {
    skip_space(reader);
    if (*reader->cursor != c)
        return false;
    reader->cursor++;
    return true;
}

static int read_scalar(struct body_reader *reader, cJSON **ret) {
    skip_space(reader);
    if (!strchr("\"-0123456789tfn", *reader->cursor))
        return -EBADMSG;

    const char *start = reader->cursor;
    _cleanup_json_ cJSON *json =
        cJSON_ParseWithLengthOpts(start, (size_t)(reader->end - start), &reader->cursor, false);
    if (!json)
        return -EBADMSG;

    /* JSON allows no bare NUL, and one would cut a string short. */
    size_t size = (size_t)(reader->cursor - start);
    if (memchr(start, '\0', size))
        return -EBADMSG;
    if (cJSON_IsNumber(json) && json->valuedouble == trunc(json->valuedouble) &&
        (fabs(json->valuedouble) >= 0x1p53 || memchr(start, '.', size))) {
        json->valuestring = strndup(start, size);
        if (!json->valuestring)
            return -ENOMEM;
    }
    *ret = TAKE_PTR(json);
    return 0;
}

/* The size of the list at the cursor if it holds whole numbers and nothing else, or 0. */
static size_t token_list_size(struct body_reader reader) {
    const char *start = reader.cursor;

    if (!accept_character(&reader, '['))
        return 0;
    do {
        skip_space(&reader);
        if (!isdigit((unsigned char)*reader.cursor))
            return 0;
        while (isdigit((unsigned char)*reader.cursor))
            reader.cursor++;
    } while (accept_character(&reader, ','));
    return accept_character(&reader, ']') && !memchr(start, '\0', (size_t)(reader.cursor - start))
               ? (size_t)(reader.cursor - start)
               : 0;
}

static int read_token_list(struct body_reader *reader, size_t size, cJSON **ret) {
    _cleanup_json_ cJSON *list = cJSON_CreateNull();
    if (!list)
        return -ENOMEM;

    list->type = cJSON_Raw;
    list->valuestring = strndup(reader->cursor, size);
    if (!list->valuestring)
        return -ENOMEM;
    reader->cursor += size;
    *ret = TAKE_PTR(list);
    return 0;
}

static int read_key(struct body_reader *reader, unsigned depth, cJSON **ret) {
    int r = read_scalar(reader, ret);
    if (r < 0 || !cJSON_IsString(*ret) || !accept_character(reader, ':'))
        return -EBADMSG;

    if (depth == 0)
        reader->in_tokens =
            streq((*ret)->valuestring, "prompt") || streq((*ret)->valuestring, "input");
    return 0;
}

/* A long conversation repeats these keys, and a copy of each would take 32 bytes. */
static void add_item(cJSON *container, const char *key, cJSON *item) {
    static const char *const common[] = {"role", "content",  "type",      "text",      "id",
                                         "name", "function", "arguments", "tool_calls"};

    int i = key ? TEXT_LOOKUP(common, key) : -1;
    if (i < 0 || !cJSON_AddItemToObjectCS(container, common[i], item))
        json_set(container, key, item);
}

/* `depth` is the number of objects and arrays around the value. */
static int read_value(struct body_reader *reader, unsigned depth, cJSON **ret) {
    if (++reader->n_values > API_BODY_VALUES_MAX)
        return -E2BIG;

    size_t size = reader->in_tokens && depth <= 2 ? token_list_size(*reader) : 0;
    if (size > 0)
        return read_token_list(reader, size, ret);

    bool is_object = accept_character(reader, '{');
    if (!is_object && !accept_character(reader, '['))
        return read_scalar(reader, ret);
    if (depth == JSON_DEPTH_MAX)
        return -ELOOP;

    _cleanup_json_ cJSON *container = is_object ? cJSON_CreateObject() : cJSON_CreateArray();
    for (bool first = true; !accept_character(reader, is_object ? '}' : ']'); first = false) {
        _cleanup_json_ cJSON *key = NULL;
        cJSON *item = NULL;

        if (!first && !accept_character(reader, ','))
            return -EBADMSG;
        int r =
            (is_object ? read_key(reader, depth, &key) : 0) ?: read_value(reader, depth + 1, &item);
        if (r < 0)
            return r;
        add_item(container, cJSON_GetStringValue(key), item);
    }
    if (!container || cJSON_IsInvalid(container))
        return -ENOMEM;

    *ret = TAKE_PTR(container);
    return 0;
}

int api_body_parse(struct buffer *body, cJSON **ret) {
    const char *text = buffer_string(body);
    struct body_reader reader = {startswith(text, BYTE_ORDER_MARK) ?: text, text + body->size};
    _cleanup_json_ cJSON *json = NULL;

    replace_bad_escapes(body);
    int r = read_value(&reader, 0, &json);
    if (r < 0)
        return r;
    if (!cJSON_IsObject(json) || reader.cursor + strspn(reader.cursor, " \t\r\n") != reader.end)
        return -EBADMSG;

    *ret = TAKE_PTR(json);
    return 0;
}

bool api_is_token_list(const cJSON *value) {
    return cJSON_IsRaw(value) || (cJSON_IsArray(value) && cJSON_IsNumber(value->child));
}

int api_token_list_visit(const cJSON *list, int (*on_id)(int32_t id, void *userdata),
                         void *userdata) {
    int r = 0;

    for (const cJSON *item = list->child; item && r == 0; item = item->next) {
        bool is_id =
            cJSON_IsNumber(item) && item->valuedouble == item->valueint && item->valueint >= 0;
        r = on_id(is_id ? item->valueint : -1, userdata);
    }
    for (char *p = cJSON_IsRaw(list) ? list->valuestring : NULL; p && *p && r == 0;)
        if (isdigit((unsigned char)*p)) {
            unsigned long id = strtoul(p, &p, 10);
            r = on_id(id <= INT32_MAX ? (int32_t)id : -1, userdata);
        } else {
            p++;
        }
    return r;
}
