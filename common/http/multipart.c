#include "common/http/multipart.h"

#include <strings.h>

#include "common/text.h"

#define FORM_TYPE "multipart/form-data"
#define BOUNDARY_MAX 200 /* the standard allows 70 */
#define PART_HEADERS_MAX_BYTES 4096
#define VALUE_MAX_BYTES 1024

bool multipart_is_form(const char *content_type) {
    return content_type && strncasecmp(content_type, FORM_TYPE, strlen(FORM_TYPE)) == 0;
}

/* The value of a parameter in one header's line, without its quotes, or NULL. */
static const char *find_parameter(const char *line, const char *name, size_t *ret_size) {
    while (*(line += strcspn(line, ";\r")) == ';') {
        const char *key = line + 1 + strspn(line + 1, " \t"), *value = key + strcspn(key, "=;\r");
        bool is_wanted =
            (size_t)(value - key) == strlen(name) && strncasecmp(key, name, strlen(name)) == 0;

        value += *value == '=';
        bool is_quoted = *value == '"';
        value += is_quoted;
        *ret_size = strcspn(value, is_quoted ? "\"\r" : "; \r");
        if (is_wanted)
            return value;
        line = value + *ret_size;
    }
    return NULL;
}

static char *read_part(const char *part, size_t size, const char *name) {
    const char *blank = memmem(part, MIN(size, PART_HEADERS_MAX_BYTES), "\r\n\r\n", 4);
    if (!blank || size - (size_t)(blank + 4 - part) > VALUE_MAX_BYTES)
        return NULL;

    _cleanup_free_ char *headers = strndup(part, (size_t)(blank - part));
    const char *disposition = headers ? strcasestr(headers, "\r\nContent-Disposition:") : NULL;
    size_t name_size = 0;
    const char *found = disposition ? find_parameter(disposition + 2, "name", &name_size) : NULL;

    if (!found || name_size != strlen(name) || memcmp(found, name, name_size) != 0)
        return NULL;
    return strndup(blank + 4, size - (size_t)(blank + 4 - part));
}

char *multipart_field(const char *content_type, const struct buffer *body, const char *name) {
    char delimiter[BOUNDARY_MAX + sizeof("\r\n--")];
    size_t size = 0;

    const char *boundary =
        multipart_is_form(content_type) ? find_parameter(content_type, "boundary", &size) : NULL;
    if (!boundary || size == 0 || size > BOUNDARY_MAX || body->size == 0)
        return NULL;
    size = (size_t)snprintf(delimiter, sizeof(delimiter), "\r\n--%.*s", (int)size, boundary);

    /* The first delimiter needs no line break before it. */
    const char *end = body->data + body->size,
               *part = memmem(body->data, body->size, delimiter + 2, size - 2);
    for (part = part ? part + size - 2 : end; part < end;) {
        const char *next = memmem(part, (size_t)(end - part), delimiter, size);
        char *value = next ? read_part(part, (size_t)(next - part), name) : NULL;

        if (value || !next)
            return value;
        part = next + size;
    }
    return NULL;
}
