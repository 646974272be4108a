/* Growable arrays: a pointer and a count, with the capacity left to the allocator. */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <string.h>

/* Makes room for `count` items. Returns 0, or -ENOMEM with the array unchanged. */
#define ARRAY_RESERVE(items, count) array_reserve((void *)&(items), (count), sizeof(*(items)))

/* Appends the last argument, which may be a compound literal. Returns 0 or -ENOMEM. */
#define ARRAY_APPEND(items, count, ...)                    \
    ({                                                     \
        int appended_ = ARRAY_RESERVE(items, (count) + 1); \
        if (appended_ >= 0) {                              \
            (items)[(count)] = (__VA_ARGS__);              \
            (count)++;                                     \
        }                                                  \
        appended_;                                         \
    })

/* Removes one item and keeps the order of the rest. */
#define ARRAY_REMOVE(items, count, index)                               \
    do {                                                                \
        size_t index_ = (index);                                        \
        (count)--;                                                      \
        memmove((void *)&(items)[index_], (void *)&(items)[index_ + 1], \
                ((count) - index_) * sizeof(*(items)));                 \
    } while (0)

int array_reserve(void *items_pointer, size_t count, size_t item_size);
