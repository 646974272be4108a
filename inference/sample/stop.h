/* Turns the bytes of tokens into text that is safe to send: whole characters, and nothing that is
 * or may yet become a stop string. */
#pragma once

#include "common/buffer.h"

struct stop_filter {
    const char *const *stops; /* borrowed, NULL-terminated, none empty; may be NULL */
    struct buffer held;
    const char *found; /* the stop string that ended the text, or NULL */
};

void stop_filter_done(struct stop_filter *filter);

/* Appends to `out` what is now safe. Returns 1 if a stop string came, which ends the text, or 0, or
 * -ENOMEM. */
int stop_filter_feed(struct stop_filter *filter, const char *bytes, size_t size,
                     struct buffer *out);
/* Appends what was held, at the end of the text. Half a character is dropped. */
void stop_filter_flush(struct stop_filter *filter, struct buffer *out);

/* Searches text that is still growing. Returns the offset of the first of `markers` that is there
 * and sets *ret_found to it. If none is, sets NULL and returns how much of the text is certain to
 * lie before any. */
size_t markers_search(const char *const *markers, const struct buffer *text,
                      const char **ret_found);
