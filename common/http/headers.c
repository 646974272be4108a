#include "common/http/headers.h"

#include <string.h>
#include <strings.h>

void http_headers_add(struct buffer *headers, const char *name, const char *value) {
    buffer_append(headers, name, strlen(name) + 1);
    buffer_append(headers, value, strlen(value) + 1);
}

bool http_headers_next(const struct buffer *headers, struct http_header *header) {
    if (headers->failed || headers->size == 0)
        return false;

    header->name = header->value ? header->value + strlen(header->value) + 1 : headers->data;
    if (header->name == headers->data + headers->size)
        return false;
    header->value = header->name + strlen(header->name) + 1;
    return true;
}

const char *http_headers_find(const struct buffer *headers, const char *name) {
    for (struct http_header header = {0}; http_headers_next(headers, &header);)
        if (strcasecmp(header.name, name) == 0)
            return header.value;
    return NULL;
}
