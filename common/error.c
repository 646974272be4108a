#include "common/error.h"

#include <stdarg.h>

#include "common/text.h"

void error_format(struct error *error, int code, const char *format, ...) {
    char message[sizeof(error->message) + 4];
    va_list arguments;

    if (!error)
        return;

    va_start(arguments, format);
    errno = abs(code);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    TEXT_COPY(error->message, message);
}
