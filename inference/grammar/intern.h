/* Gives each distinct byte string a number, counting from 0. */
#pragma once

#include "common/buffer.h"

/* A zeroed struct is empty. */
struct intern_table {
    struct buffer bytes;
    struct intern_entry *entries;
    size_t count;
    uint32_t *slots; /* each is an entry's number plus 1, or 0 if it is free */
    size_t n_slots;
};

/* Leaves the table empty and usable. */
void intern_table_done(struct intern_table *table);
#define _cleanup_intern_ _cleanup_(intern_table_done)

/* Returns the key's number, which is the old `count` if the key is new, or -ENOMEM. */
int intern(struct intern_table *table, const void *key, size_t size);
/* The key with this number, aligned for any struct. It moves when a key is added. */
const void *intern_key(const struct intern_table *table, size_t id, size_t *ret_size);
