#include "common/secret.h"

#include <ctype.h>

#include "common/text.h"

int secret_clean(const char *bytes, size_t size, char **ret, struct error *error) {
    const char *end = bytes + size;

    if (memchr(bytes, '\0', size))
        return error_set(error, EILSEQ, "has NUL bytes, as UTF-16 does; save it as plain text");

    if (size >= strlen(UTF8_BYTE_ORDER_MARK) && startswith(bytes, UTF8_BYTE_ORDER_MARK))
        bytes += strlen(UTF8_BYTE_ORDER_MARK);
    while (bytes < end && isspace((unsigned char)*bytes))
        bytes++;
    while (bytes < end && isspace((unsigned char)end[-1]))
        end--;
    if (bytes == end)
        return error_set(error, ENODATA, "is empty");

    for (const char *c = bytes; c < end; c++) {
        if (*c == '\r' || *c == '\n')
            return error_set(error, EILSEQ, "has more than one line");
        if (*c < ' ' || *c > '~')
            return error_set(error, EILSEQ,
                             "has a character that is not printable ASCII, at byte %td",
                             c - bytes + 1);
    }

    *ret = strndup(bytes, (size_t)(end - bytes));
    return *ret ? 0 : error_oom(error);
}
