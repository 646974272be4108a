/* A fixed-size hash table from borrowed strings to their numbers. */
#pragma once

#include "inference/gguf/gguf.h"

struct string_table {
    struct gguf_string *strings; /* by number */
    /* Numbers plus one. Chains, unlike probing, fill in linear time whatever a file repeats. */
    uint32_t *heads, *next;
    size_t mask;
};

/* Makes a zeroed table ready for the numbers below `count`. */
int string_table_init(struct string_table *table, size_t count);
void string_table_done(struct string_table *table);
/* The memory that a full table takes. */
uint64_t string_table_bytes(size_t count);

/* Each number is added once at most. Of equal strings, the one added last is found. */
void string_table_add(struct string_table *table, struct gguf_string string, int32_t number);
/* -1 if the string is not there. */
int32_t string_table_find(const struct string_table *table, const char *data, size_t size);
