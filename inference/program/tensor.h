/* A tensor is the description of an array. Its memory belongs to a back end, or to the file. */
#pragma once

#include "common/macro.h"
#include "kernels/blocks.h"
#include "kernels/pages.h"

enum tensor_role {
    /* Read only, in the file's layout. A back end may repack its own copy. */
    ROLE_WEIGHT,
    /* Lasts from batch to batch, as the KV cache does. It starts with arbitrary contents. */
    ROLE_STATE,
    /* F32 or I32, with a row for each token of a batch. The logits have fewer rows. */
    ROLE_ACTIVATION,
};

/* What each layer of a state tensor's depth is, and so how sequences divide the tensor. */
enum store {
    STORE_PAGES,        /* a page of the KV cache, which its sequences keep to their end */
    STORE_WINDOW_PAGES, /* a page that is freed once it has slid out of program.window */
    /* One sequence's slot. An operation takes it as zero for a span that starts at position 0. */
    STORE_SLOTS,
};
#define N_PAGED_STORES STORE_SLOTS

/* The layout is [depth][rows][columns], with no padding. */
struct tensor {
    char name[64];
    size_t index; /* in program.tensors; back ends index their own tables with it */
    enum tensor_role role;
    enum store store; /* for ROLE_STATE */
    enum tensor_type type;
    uint32_t columns;
    uint32_t rows;
    uint32_t depth; /* the number of experts, pages or slots; else 1 */
    uint64_t bytes;

    /* Weights only. `data` stays valid for as long as the program lives. For a weight from the
     * model's file, it points into the file's mapping. */
    const void *data;
    int fd; /* negative if the weight is in no file */
    uint64_t file_offset;
    /* Bytes of the file between one layer of depth and the next. It is 0 unless the weight is a
     * part of each layer of a larger tensor. */
    uint64_t layer_gap_bytes;

    /* Set for a weight that is computed, such as a table of rotations. Such a weight may be large,
     * so it has no `data` until program_compute_weights(). The program frees `source` and `data`.
     */
    void (*compute)(const struct tensor *tensor, void *out);
    void *source;
};

static inline bool tensor_is_in(const struct tensor *tensor, enum store store) {
    return tensor->role == ROLE_STATE && tensor->store == store;
}

static inline uint64_t tensor_layer_bytes(const struct tensor *tensor) {
    return tensor->bytes / tensor->depth;
}

/* Where one layer of a weight's depth starts, counted from `data` or from `file_offset`. */
static inline uint64_t weight_layer_offset(const struct tensor *weight, size_t layer) {
    return layer * (weight->bytes / weight->depth + weight->layer_gap_bytes);
}
