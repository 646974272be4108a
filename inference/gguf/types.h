/* The values and tensors of a GGUF file, as plain data. */
#pragma once

#include "kernels/blocks.h"

/* The types of metadata values, numbered as in the file. */
enum gguf_type {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
    GGUF_TYPE_COUNT,
};

/* The items of an array that have not been taken yet. */
struct gguf_array {
    const char *next;
    size_t count;
};

/* A string that need not have a NUL at its end. */
struct gguf_string {
    const char *data;
    size_t size;
};

#define GGUF_DIMENSIONS_MAX 4
#define GGUF_TENSOR_NAME_MAX 64

struct gguf_tensor {
    char name[GGUF_TENSOR_NAME_MAX + 1];
    enum tensor_type type;
    uint32_t shape[GGUF_DIMENSIONS_MAX]; /* row length first; 1 to INT32_MAX; unused ones are 1 */
    uint64_t size_bytes;
    /* In a read-only mapping, aligned to 8 bytes at least. A page costs nothing until it is
     * touched; touching it raises SIGBUS if somebody has cut the file short meanwhile. */
    const void *data;
    int fd;
    uint64_t offset_bytes; /* from the start of that file */
};

/* Returns a name such as "Q4_K", or NULL for a number that ggml never used. No tensor of an open
 * model has such a number. */
const char *tensor_type_name(uint32_t type);
