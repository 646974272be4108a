#include "common/library.h"

#include <dlfcn.h>
#include <string.h>

int library_open(const char *const *names, const struct library_symbol *symbols, void *functions,
                 void **ret_handle, struct error *error) {
    _cleanup_(library_closep) void *handle = NULL;
    const char *const *name;

    /* The library is never unmapped, because GPU runtimes leave threads and exit handlers behind.
     */
    for (name = names; *name; name++) {
        handle = dlopen(*name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
        if (handle)
            break;
        if (name == names)
            error_format(error, ENOENT, "%s", dlerror());
    }
    if (!handle)
        return -ENOENT;

    for (const struct library_symbol *symbol = symbols; symbol->name; symbol++) {
        void *address = dlsym(handle, symbol->name);
        if (!address && !symbol->optional)
            return error_set(error, ELIBBAD, "%s has no %s()", *name, symbol->name);
        memcpy((char *)functions + symbol->offset, (const void *)&address, sizeof(address));
    }

    *ret_handle = TAKE_PTR(handle);
    return 0;
}

void library_close(void *handle) {
    if (handle)
        (void)dlclose(handle);
}
