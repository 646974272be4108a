/* A growable byte string. A zeroed struct is an empty buffer.
 *
 * A failed allocation is remembered and later appends do nothing, so a writer appends freely and
 * checks once, with buffer_status() or buffer_take(). */
#pragma once

#include "common/macro.h"

struct buffer {
    char *data; /* NUL-terminated once anything was appended */
    size_t size;
    bool failed;
    size_t capacity;
};

void buffer_done(struct buffer *buffer);
#define _cleanup_buffer_ _cleanup_(buffer_done)

void buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_puts(struct buffer *buffer, const char *string);
void buffer_putc(struct buffer *buffer, char c);
void buffer_printf(struct buffer *buffer, const char *format, ...) _printf_(2, 3);

/* Drops the first `size` bytes. */
void buffer_consume(struct buffer *buffer, size_t size);
/* Keeps only the first `size` bytes. */
void buffer_truncate(struct buffer *buffer, size_t size);

/* Hands the contents to the caller and empties the buffer. NULL if an allocation failed. */
char *buffer_take(struct buffer *buffer);

static inline const char *buffer_string(const struct buffer *buffer) {
    return buffer->data ?: "";
}

static inline int buffer_status(const struct buffer *buffer) {
    return buffer->failed ? -ENOMEM : 0;
}
