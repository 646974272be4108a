#include "inference/sample/stop.h"

#include "common/text.h"

#define UTF8_SIZE_MAX 4

size_t markers_search(const char *const *markers, const struct buffer *text,
                      const char **ret_found) {
    size_t certain = text->size;

    for (size_t offset = 0; offset < text->size; offset++)
        for (const char *const *marker = markers; marker && *marker; marker++) {
            size_t size = strlen(*marker), rest = text->size - offset;

            if (memcmp(text->data + offset, *marker, MIN(size, rest)) != 0)
                continue;
            if (size <= rest) {
                *ret_found = *marker;
                return offset;
            }
            certain = MIN(certain, offset);
        }

    *ret_found = NULL;
    return certain;
}

/* The size less any character that has begun at the end but is not whole. */
static size_t whole_characters(const char *bytes, size_t size) {
    uint32_t codepoint;

    for (size_t n = 1; n < UTF8_SIZE_MAX && n <= size; n++)
        if (utf8_decode(bytes + size - n, n, &codepoint) == -EAGAIN)
            return size - n;
    return size;
}

static void release(struct stop_filter *filter, size_t size, struct buffer *out) {
    size = whole_characters(buffer_string(&filter->held), size);
    text_append_valid(out, buffer_string(&filter->held), size);
    buffer_consume(&filter->held, size);
}

int stop_filter_feed(struct stop_filter *filter, const char *bytes, size_t size,
                     struct buffer *out) {
    /* The text goes on as C strings, which a NUL would cut short. */
    for (size_t i = 0; i < size; i++)
        if (bytes[i])
            buffer_putc(&filter->held, bytes[i]);
        else
            buffer_puts(&filter->held, UTF8_REPLACEMENT);

    release(filter, markers_search(filter->stops, &filter->held, &filter->found), out);
    if (filter->found)
        buffer_truncate(&filter->held, 0);
    return filter->held.failed || out->failed ? -ENOMEM : filter->found != NULL;
}

void stop_filter_flush(struct stop_filter *filter, struct buffer *out) {
    release(filter, filter->held.size, out);
}

void stop_filter_done(struct stop_filter *filter) {
    buffer_done(&filter->held);
}
