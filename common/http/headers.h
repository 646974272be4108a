/* A list of HTTP headers in a buffer: names and values in turn, each ended by a NUL. */
#pragma once

#include "common/buffer.h"

struct http_header {
    const char *name, *value;
};

void http_headers_add(struct buffer *headers, const char *name, const char *value);
/* Steps a zeroed `header` through the list. Returns false after the last. */
bool http_headers_next(const struct buffer *headers, struct http_header *header);
/* The first value of that name, which may be in any letter case, or NULL. */
const char *http_headers_find(const struct buffer *headers, const char *name);
