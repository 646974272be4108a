#include "common/http/url.h"

#include <ctype.h>

#include "common/text.h"

void url_append_path(struct buffer *out, const char *path) {
    for (const unsigned char *c = (const unsigned char *)path; *c; c++)
        if (isalnum(*c) || strchr("/-._~", *c))
            buffer_putc(out, (char)*c);
        else
            buffer_printf(out, "%%%02X", *c);
}

char *url_decode(const char *text, size_t size) {
    _cleanup_free_ char *decoded = calloc(size + 1, 1);

    for (size_t i = 0, n = 0; decoded && i < size; i++, n++) {
        decoded[n] = text[i];
        if (text[i] == '%' && i + 2 < size && isxdigit((unsigned char)text[i + 1]) &&
            isxdigit((unsigned char)text[i + 2])) {
            decoded[n] = (char)strtoul((char[]){text[i + 1], text[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
        if (!decoded[n])
            return NULL;
    }
    return TAKE_PTR(decoded);
}

char *url_parameter(const char *url, const char *name) {
    for (const char *separator = strchr(url, '?'); separator;
         separator = strchr(separator + 1, '&')) {
        const char *rest = startswith(separator + 1, name);

        if (rest && *rest == '=')
            return url_decode(rest + 1, strcspn(rest + 1, "&"));
    }
    return NULL;
}
