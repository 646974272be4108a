/* Optional and heavy libraries are opened at run time, into a struct of function pointers. */
#pragma once

#include "common/error.h"

struct library_symbol {
    const char *name; /* NULL ends the table */
    size_t offset;    /* of the pointer in the caller's struct */
    bool optional;    /* left NULL if the library lacks it */
};

/* For a struct whose members are named as the functions are. */
#define LIBRARY_SYMBOL(type, function) {#function, offsetof(type, function), false}

/* Opens the first of the NULL-terminated `names` that loads, and fills `functions`. Returns
 * -ENOENT if none loads, -ELIBBAD if a symbol is missing. The handle is for library_close(). */
int library_open(const char *const *names, const struct library_symbol *symbols, void *functions,
                 void **ret_handle, struct error *error);

void library_close(void *handle);
DEFINE_CLEANUP(void *, library_close);
