/* Strings, UTF-8, and keeping other people's text from acting on a terminal or a log. */
#pragma once

#include <string.h>

#include "common/buffer.h"

#define UTF8_REPLACEMENT "\xef\xbf\xbd"
#define UTF8_BYTE_ORDER_MARK "\xef\xbb\xbf"

static inline bool streq(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

static inline bool isempty(const char *string) {
    return !string || !*string;
}

/* What follows the prefix, or NULL if the string does not start with it. */
static inline const char *startswith(const char *string, const char *prefix) {
    size_t size = strlen(prefix);
    return strncmp(string, prefix, size) == 0 ? string + size : NULL;
}

/* asprintf() that returns the string, or NULL. */
char *text_format(const char *format, ...) _printf_(1, 2);

/* A copy of the path, with $HOME in place of a ~ that stands alone at its start, or NULL. */
char *text_expand_home(const char *path);

/* Copies as much as fits, never half a character, and always terminates. */
void text_copy(char *destination, size_t capacity, const char *source);
#define TEXT_COPY(array, source) text_copy((array), sizeof(array), (source))

/* Trims white space in place and returns the new start. */
char *text_strip(char *string);

/* Within the first `size` bytes, turns no-break and other Unicode spaces into plain ones, and drops
 * those of zero width. Text that was copied from a web page often has them. */
void text_plain_spaces(char *string, size_t size);

/* The index of `name` in a table of an enum's names (holes allowed), or -EINVAL. */
int text_lookup(const char *const *names, size_t n_names, const char *name);
#define TEXT_LOOKUP(names, name) text_lookup((names), ELEMENTSOF(names), (name))

/* Whether a shell pattern in a list, split at commas, matches the name in any letter case. */
bool text_matches_any(const char *list, const char *name);

/* Decodes one character and returns its size. -EAGAIN if the input ends inside what may still
 * become one; -EILSEQ for anything else, overlong forms and surrogates included. */
int utf8_decode(const char *bytes, size_t size, uint32_t *ret_codepoint);
bool text_is_valid(const char *bytes, size_t size); /* as UTF-8 */
void utf8_append(struct buffer *out, uint32_t codepoint);

/* Appends the bytes, with U+FFFD for each one that is not part of a character. */
void text_append_valid(struct buffer *out, const char *bytes, size_t size);

/* Appends the string as one line that cannot act on a terminal: control characters, direction
 * overrides and stray bytes become escapes such as \x1b. */
void text_append_printable(struct buffer *out, const char *string);

/* The same into a fixed buffer, cut to fit. Returns `destination`. */
const char *text_printable(char *destination, size_t capacity, const char *string);
/* For printf() arguments. The result lives until the end of the enclosing block. */
#define PRINTABLE(string) text_printable((char[512]){0}, 512, (string))
