/* Parsing the header of one GGUF file. Errors here give the cause and leave out the file's name. */
#pragma once

#include "common/error.h"
#include "inference/gguf/types.h"

struct gguf_entry {
    struct gguf_string key;
    enum gguf_type type;
    const char *value; /* of a number or a boolean, unaligned */
    char *string;      /* of a string: a terminated copy */
    size_t string_size;
    enum gguf_type item_type; /* of an array */
    struct gguf_array array;
};

struct gguf_header {
    /* A copy and not the mapping, so that what was checked cannot change afterwards. */
    char *bytes;
    size_t size_bytes;
    struct gguf_entry *entries; /* in order of key */
    size_t n_entries;
    struct gguf_tensor *tensors; /* in order of offset, with no `data` yet */
    size_t n_tensors;
};

/* Fills a zeroed header, which needs gguf_header_done() after a failure too. */
int gguf_header_read(struct gguf_header *header, int fd, uint64_t file_bytes, struct error *error);
void gguf_header_done(struct gguf_header *header);

/* Returns NULL if there is no such key. */
const struct gguf_entry *gguf_header_find(const struct gguf_header *header, const char *key);

/* Returns -EBADMSG unless the entry is an integer from 0 to UINT32_MAX. */
int gguf_entry_to_u32(const struct gguf_entry *entry, uint32_t *ret);

/* Does the same for one item of an array. The item must exist. */
int gguf_item_to_u32(const struct gguf_entry *entry, size_t index, uint32_t *ret);
