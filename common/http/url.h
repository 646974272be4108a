/* Percent-encoding in URLs. */
#pragma once

#include "common/buffer.h"

/* Appends a path with everything but letters, digits, slashes and "-._~" encoded. */
void url_append_path(struct buffer *out, const char *path);
/* The decoded text, for the caller to free. NULL if it holds a NUL, or if memory ran out. */
char *url_decode(const char *text, size_t size);
/* The decoded value of one parameter in a URL's query, for the caller to free, or NULL. */
char *url_parameter(const char *url, const char *name);
