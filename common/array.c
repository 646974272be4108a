#include "common/array.h"

#include <stdlib.h>

#include "common/macro.h"

int array_reserve(void *items_pointer, size_t *capacity, size_t count, size_t item_size) {
    void **items = (void **)items_pointer;

    if (*items && count <= *capacity)
        return 0;

    size_t n_items = MAX(MAX(count, 1), *items ? 2 * *capacity : 0);
    void *grown = reallocarray(*items, n_items, item_size);
    if (!grown)
        return -ENOMEM;
    *items = grown;
    *capacity = n_items;
    return 0;
}

int array_grow(void *items_pointer, size_t count, size_t item_size) {
    bool may_be_full = (count & (count - 1)) == 0;
    size_t capacity = count;

    return may_be_full ? array_reserve(items_pointer, &capacity, count + 1, item_size) : 0;
}
