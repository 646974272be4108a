/* Reads the keys of a model's architecture: "block_count" stands for "llama.block_count".
 *
 * The reader keeps its first failure and skips every later read, so a run of reads needs only one
 * check of `status`. */
#pragma once

#include "inference/gguf/gguf.h"

struct metadata {
    const struct gguf *gguf;
    const char *architecture;
    struct error *error;
    int status;

    /* While n_layers is set, a count may be an array with a value for each layer. */
    uint32_t layer, n_layers;
    char key[96]; /* the full name of the last key, for messages */
};

#define metadata_fail(metadata, code, ...) \
    ((void)((metadata)->status < 0 ||      \
            ((metadata)->status =          \
                 gguf_error((metadata)->gguf, (metadata)->error, code, __VA_ARGS__))))

/* Returns the full name of a key, which is valid until the next call. */
const char *metadata_key(struct metadata *metadata, const char *name);

/* Each of these returns `fallback` for a key that is absent. */

/* A fallback below the minimum makes the key required. After a failure, returns the minimum. */
uint32_t metadata_count(struct metadata *metadata, const char *name, uint32_t fallback,
                        uint32_t minimum, uint32_t maximum);
/* A fallback of 0 makes the key required. A value of 0 counts as absent, because some converters
 * write that for a value that is not set. */
float metadata_positive(struct metadata *metadata, const char *name, float fallback);
/* Reads the current layer's item of an array of flags. */
bool metadata_layer_flag(struct metadata *metadata, const char *name, bool fallback);
bool metadata_flag(struct metadata *metadata, const char *name, bool fallback);
const char *metadata_string(struct metadata *metadata, const char *name, const char *fallback);
