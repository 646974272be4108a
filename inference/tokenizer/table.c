#include "inference/tokenizer/table.h"

#include <string.h>

static inline uint64_t load(const char *data, size_t size) {
    uint64_t value = 0;

    memcpy(&value, data, size);
    return value;
}

static inline uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

/* Most tokens are a few bytes long, so overlapping loads take the place of a loop over bytes. */
static uint64_t hash_bytes(const char *data, size_t size) {
    uint64_t hash = mix(0, size);

    if (size >= 8) {
        for (size_t i = 0; i < size - 8; i += 8)
            hash = mix(hash, load(data + i, 8));
        hash = mix(hash, load(data + size - 8, 8));
    } else if (size >= 4) {
        hash = mix(hash, load(data, 4) << 32 | load(data + size - 4, 4));
    } else if (size > 0) {
        hash = mix(hash,
                   load(data, 1) << 16 | load(data + size / 2, 1) << 8 | load(data + size - 1, 1));
    }
    return mix(hash, 0);
}

static size_t count_buckets(size_t n_strings) {
    size_t n_buckets = 1;

    while (n_buckets < n_strings)
        n_buckets *= 2;
    return n_buckets;
}

uint64_t string_table_bytes(size_t count) {
    return count * (sizeof(struct gguf_string) + sizeof(uint32_t)) +
           count_buckets(count) * sizeof(uint32_t);
}

int string_table_init(struct string_table *table, size_t count) {
    size_t n_buckets = count_buckets(count);

    table->mask = n_buckets - 1;
    table->strings = calloc(count + 1, sizeof(*table->strings));
    table->heads = calloc(n_buckets, sizeof(*table->heads));
    table->next = calloc(count + 1, sizeof(*table->next));
    return table->strings && table->heads && table->next ? 0 : -ENOMEM;
}

void string_table_done(struct string_table *table) {
    free(table->strings);
    free(table->heads);
    free(table->next);
    *table = (struct string_table){0};
}

void string_table_add(struct string_table *table, struct gguf_string string, int32_t number) {
    uint32_t *head = &table->heads[hash_bytes(string.data, string.size) & table->mask];

    table->strings[number] = string;
    table->next[number] = *head;
    *head = (uint32_t)number + 1;
}

int32_t string_table_find(const struct string_table *table, const char *data, size_t size) {
    uint32_t link = table->heads[hash_bytes(data, size) & table->mask];

    for (; link > 0; link = table->next[link - 1]) {
        struct gguf_string string = table->strings[link - 1];
        if (string.size == size && memcmp(string.data, data, size) == 0)
            break;
    }
    return (int32_t)link - 1;
}
