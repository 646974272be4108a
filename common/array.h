/* Growable arrays, of two kinds. One array must not be used as both.
 *
 * An array that grows one item at a time is a pointer and a count. Its capacity follows from the
 * count, because it doubles whenever the count is a power of two. So it must start as NULL and get
 * its memory from ARRAY_APPEND() or ARRAY_GROW(), never from malloc().
 *
 * An array that grows by any amount, or is often emptied and filled again, stores its capacity and
 * uses ARRAY_RESERVE(). */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <string.h>

/* Makes room for `count` items. Returns 0, or -ENOMEM with the array unchanged. */
#define ARRAY_RESERVE(items, capacity, count) \
    array_reserve((void *)&(items), &(capacity), (count), sizeof(*(items)))

/* Makes room for items[count]. Returns 0, or -ENOMEM with the array unchanged. */
#define ARRAY_GROW(items, count) array_grow((void *)&(items), (count), sizeof(*(items)))

/* Appends the last argument, which may be a compound literal. Returns 0 or -ENOMEM. */
#define ARRAY_APPEND(items, count, ...)           \
    ({                                            \
        int appended_ = ARRAY_GROW(items, count); \
        if (appended_ >= 0) {                     \
            (items)[(count)] = (__VA_ARGS__);     \
            (count)++;                            \
        }                                         \
        appended_;                                \
    })

/* Removes one item and keeps the order of the rest. */
#define ARRAY_REMOVE(items, count, index)                               \
    do {                                                                \
        size_t index_ = (index);                                        \
        (count)--;                                                      \
        memmove((void *)&(items)[index_], (void *)&(items)[index_ + 1], \
                ((count) - index_) * sizeof(*(items)));                 \
    } while (0)

int array_reserve(void *items_pointer, size_t *capacity, size_t count, size_t item_size);
int array_grow(void *items_pointer, size_t count, size_t item_size);
