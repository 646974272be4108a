/* Reads a short field of a multipart/form-data body (RFC 7578), wherever it is among the files. */
#pragma once

#include "common/buffer.h"

/* `content_type` is the request's header, and may be NULL. */
bool multipart_is_form(const char *content_type);
/* The field's value, for the caller to free. NULL if there is none, or if it is over 1 KiB. */
char *multipart_field(const char *content_type, const struct buffer *body, const char *name);
