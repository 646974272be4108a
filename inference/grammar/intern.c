#include "inference/grammar/intern.h"

#include "common/array.h"
#include "common/random.h"

struct intern_entry {
    size_t offset;
    uint32_t size, hash;
};

void intern_table_done(struct intern_table *table) {
    buffer_done(&table->bytes);
    free(table->entries);
    free(table->slots);
    *table = (struct intern_table){0};
}

static uint32_t hash_bytes(const char *bytes, size_t size) {
    uint64_t hash = size;

    for (size_t i = 0; i < size; i += sizeof(uint64_t)) {
        uint64_t word = 0;

        memcpy(&word, bytes + i, MIN(sizeof(word), size - i));
        word ^= hash;
        hash = random_next(&word);
    }
    return (uint32_t)hash;
}

static int grow(struct intern_table *table) {
    size_t n_slots = MAX(2 * table->n_slots, 16);
    uint32_t *slots = calloc(n_slots, sizeof(*slots));
    if (!slots)
        return -ENOMEM;

    for (size_t id = 0; id < table->count; id++) {
        size_t i = table->entries[id].hash;

        while (slots[i & (n_slots - 1)] != 0)
            i++;
        slots[i & (n_slots - 1)] = (uint32_t)id + 1;
    }
    free(table->slots);
    table->slots = slots;
    table->n_slots = n_slots;
    return 0;
}

int intern(struct intern_table *table, const void *key, size_t size) {
    static const char padding[sizeof(uint64_t)];
    const struct intern_entry added = {table->bytes.size, (uint32_t)size, hash_bytes(key, size)};
    uint32_t *slot;

    if (2 * table->count >= table->n_slots && grow(table) < 0)
        return -ENOMEM;
    for (size_t i = added.hash; *(slot = &table->slots[i & (table->n_slots - 1)]) != 0; i++) {
        const struct intern_entry *entry = &table->entries[*slot - 1];

        if (entry->hash == added.hash && entry->size == size &&
            memcmp(table->bytes.data + entry->offset, key, size) == 0)
            return (int)*slot - 1;
    }

    buffer_append(&table->bytes, key, size);
    buffer_append(&table->bytes, padding, sizeof(padding) - size % sizeof(padding));
    if (table->bytes.failed || ARRAY_APPEND(table->entries, table->count, added) < 0)
        return -ENOMEM;
    *slot = (uint32_t)table->count;
    return (int)table->count - 1;
}

const void *intern_key(const struct intern_table *table, size_t id, size_t *ret_size) {
    if (ret_size)
        *ret_size = table->entries[id].size;
    return table->bytes.data + table->entries[id].offset;
}
