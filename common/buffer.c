#include "common/buffer.h"

#include <assert.h>
#include <stdarg.h>
#include <string.h>

#include "common/array.h"

#define CAPACITY_MIN 64

void buffer_done(struct buffer *buffer) {
    free(buffer->data);
    *buffer = (struct buffer){0};
}

void buffer_append(struct buffer *buffer, const void *data, size_t size) {
    if (buffer->failed || ARRAY_RESERVE(buffer->data, buffer->capacity,
                                        MAX(buffer->size + size + 1, CAPACITY_MIN)) < 0) {
        buffer->failed = true;
        return;
    }
    if (size > 0)
        memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void buffer_puts(struct buffer *buffer, const char *string) {
    buffer_append(buffer, string, strlen(string));
}

void buffer_putc(struct buffer *buffer, char c) {
    buffer_append(buffer, &c, 1);
}

void buffer_printf(struct buffer *buffer, const char *format, ...) {
    char *string;
    va_list arguments;

    va_start(arguments, format);
    int size = vasprintf(&string, format, arguments);
    va_end(arguments);
    if (size < 0) {
        buffer->failed = true;
        return;
    }
    buffer_append(buffer, string, (size_t)size);
    free(string);
}

void buffer_consume(struct buffer *buffer, size_t size) {
    assert(size <= buffer->size);
    if (size == 0)
        return;
    buffer->size -= size;
    memmove(buffer->data, buffer->data + size, buffer->size + 1);
}

void buffer_truncate(struct buffer *buffer, size_t size) {
    if (size >= buffer->size)
        return;
    buffer->size = size;
    buffer->data[size] = '\0';
}

char *buffer_take(struct buffer *buffer) {
    buffer_append(buffer, "", 0);
    char *data = buffer->failed ? NULL : TAKE_PTR(buffer->data);
    buffer_done(buffer);
    return data;
}
