#include "common/http/httpd.h"

#include "common/library.h"

int httpd_load(struct httpd *ret, struct error *error) {
#define SYMBOL(name) LIBRARY_SYMBOL(struct httpd, name),
    static const struct library_symbol symbols[] = {HTTPD_FUNCTIONS(SYMBOL){0}};
#undef SYMBOL
    static const char *const names[] = {"libmicrohttpd.so.12", NULL};
    _cleanup_(library_closep) void *handle = NULL;

    return library_open(names, symbols, ret, &handle, error);
}
