#include "common/array.h"

#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>

int array_reserve(void *items_pointer, size_t count, size_t item_size) {
    void **items = (void **)items_pointer;
    size_t size;

    if (__builtin_mul_overflow(count, item_size, &size) || size > SIZE_MAX / 4)
        return -ENOMEM;
    if (*items && malloc_usable_size(*items) >= size)
        return 0;

    void *grown = realloc(*items, size < 32 ? 64 : size * 2);
    if (!grown)
        return -ENOMEM;
    *items = grown;
    return 0;
}
