#include "common/text.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdarg.h>

char *text_format(const char *format, ...) {
    char *string;
    va_list arguments;

    va_start(arguments, format);
    int r = vasprintf(&string, format, arguments);
    va_end(arguments);
    return r < 0 ? NULL : string;
}

static bool is_continuation(char byte) {
    return ((unsigned char)byte & 0xc0) == 0x80;
}

char *text_expand_home(const char *path) {
    const char *home = getenv("HOME");

    if (isempty(home) || !(streq(path, "~") || startswith(path, "~/")))
        return strdup(path);
    return text_format("%s%s", home, path + 1);
}

void text_copy(char *destination, size_t capacity, const char *source) {
    size_t size = strnlen(source, capacity - 1);

    while (size > 0 && is_continuation(source[size]))
        size--;
    memcpy(destination, source, size);
    destination[size] = '\0';
}

char *text_strip(char *string) {
    while (isspace((unsigned char)*string))
        string++;
    for (size_t size = strlen(string); size > 0 && isspace((unsigned char)string[size - 1]);)
        string[--size] = '\0';
    return string;
}

int text_lookup(const char *const *names, size_t n_names, const char *name) {
    for (size_t i = 0; i < n_names; i++)
        if (names[i] && streq(names[i], name))
            return (int)i;
    return -EINVAL;
}

int utf8_decode(const char *bytes, size_t size, uint32_t *ret_codepoint) {
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};

    if (size == 0)
        return -EAGAIN;

    uint32_t codepoint = (unsigned char)bytes[0];
    if (codepoint < 0x80) {
        *ret_codepoint = codepoint;
        return 1;
    }
    if (codepoint < 0xc2 || codepoint > 0xf4)
        return -EILSEQ;

    size_t length = 2 + (codepoint >= 0xe0) + (codepoint >= 0xf0);
    codepoint &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if (i == size)
            return -EAGAIN;
        if (!is_continuation(bytes[i]))
            return -EILSEQ;
        codepoint = codepoint << 6 | ((unsigned char)bytes[i] & 0x3f);
    }
    if (codepoint < smallest[length] || codepoint > 0x10ffff ||
        (codepoint >= 0xd800 && codepoint <= 0xdfff))
        return -EILSEQ;

    *ret_codepoint = codepoint;
    return (int)length;
}

void text_plain_spaces(char *string, size_t size) {
    char *out = string, *in = string;

    for (uint32_t c = 0; in < string + size;) {
        int length = utf8_decode(in, (size_t)(string + size - in), &c);
        bool is_space = c == 0xa0 || (c >= 0x2000 && c <= 0x200a) || c == 0x202f || c == 0x3000;

        if (length <= 1 || !(is_space || c == 0x200b || c == 0xfeff)) {
            *out++ = *in++;
            continue;
        }
        if (is_space)
            *out++ = ' ';
        in += length;
    }
    memmove(out, in, strlen(in) + 1);
}

void utf8_append(struct buffer *out, uint32_t codepoint) {
    static const uint8_t lead[] = {0x00, 0xc0, 0xe0, 0xf0};
    int n_continuations = (codepoint >= 0x80) + (codepoint >= 0x800) + (codepoint >= 0x10000);

    buffer_putc(out, (char)(lead[n_continuations] | codepoint >> (6 * n_continuations)));
    while (n_continuations-- > 0)
        buffer_putc(out, (char)(0x80 | ((codepoint >> (6 * n_continuations)) & 0x3f)));
}

bool text_is_valid(const char *bytes, size_t size) {
    uint32_t codepoint;
    int length = 0;

    for (size_t at = 0; at < size && length >= 0; at += (size_t)length)
        length = utf8_decode(bytes + at, size - at, &codepoint);
    return length >= 0;
}

void text_append_valid(struct buffer *out, const char *bytes, size_t size) {
    size_t copied = 0;

    for (size_t at = 0; at < size;) {
        uint32_t codepoint;
        int length = utf8_decode(bytes + at, size - at, &codepoint);
        if (length > 0) {
            at += (size_t)length;
            continue;
        }
        buffer_append(out, bytes + copied, at - copied);
        buffer_puts(out, UTF8_REPLACEMENT);
        copied = ++at;
    }
    buffer_append(out, bytes + copied, size - copied);
}

/* C0 and C1 controls, the line and paragraph separators, and the bidirectional overrides. */
static bool acts_on_display(uint32_t c) {
    return c < 0x20 || (c >= 0x7f && c < 0xa0) || (c >= 0x2028 && c <= 0x202e) ||
           (c >= 0x2066 && c <= 0x2069);
}

void text_append_printable(struct buffer *out, const char *string) {
    for (size_t left = strlen(string); left > 0;) {
        uint32_t codepoint;
        int length = utf8_decode(string, left, &codepoint);

        if (length < 0 || (length == 1 && acts_on_display(codepoint))) {
            buffer_printf(out, "\\x%02x", (unsigned char)*string);
            length = 1;
        } else if (acts_on_display(codepoint))
            buffer_printf(out, "\\u%04x", codepoint);
        else
            buffer_append(out, string, (size_t)length);
        string += length;
        left -= (size_t)length;
    }
}

const char *text_printable(char *destination, size_t capacity, const char *string) {
    _cleanup_buffer_ struct buffer printable = {0};

    text_append_printable(&printable, string ?: "");
    text_copy(destination, capacity, buffer_string(&printable));
    return destination;
}

bool text_matches_any(const char *list, const char *name) {
    while (!isempty(list)) {
        size_t size = strcspn(list, ",");
        char pattern[256];

        (void)snprintf(pattern, sizeof(pattern), "%.*s", (int)size, list);
        if (fnmatch(text_strip(pattern), name, FNM_CASEFOLD) == 0)
            return true;
        list += size + (list[size] == ',');
    }
    return false;
}
