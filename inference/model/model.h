/* A model is a GGUF file whose metadata and tensor shapes have been checked. Making one reads no
 * weights and opens no device, so it costs almost nothing. An engine runs it. */
#pragma once

#include "inference/builder/parameters.h"
#include "inference/program/program.h"

struct model;

struct model_info {
    const char *architecture;
    uint32_t n_vocabulary;
    uint32_t width; /* of an embedding */
    uint32_t n_layers;
    uint32_t trained_context_length;
    enum pooling pooling;
    bool is_encoder; /* this and the next two are as in struct parameters */
    const char *text_end, *caveat;
    uint64_t n_parameters;
    uint64_t weight_bytes;
    uint64_t weight_bytes_per_token; /* read to decode one token; only the experts in use count */
    uint64_t cache_bytes_per_token;  /* in F16, for the layers that keep every token */
};

/* The file must outlive the model. Returns -EOPNOTSUPP for a sound model that the worker cannot
 * run, and the message then ends with the command that serves it from llama-server. */
int model_new(const struct gguf *gguf, struct model **ret, struct error *error);
void model_free(struct model *model);
DEFINE_CLEANUP(struct model *, model_free);

const struct model_info *model_info(const struct model *model);
const struct gguf *model_file(const struct model *model);

/* If `code` is -EOPNOTSUPP, appends that llama-server command to a message from elsewhere, such as
 * the tokenizer. Returns `code`. */
int model_error_add_way_out(const struct gguf *gguf, int code, struct error *error);

/* The default context length, unless the model was trained on a shorter one. */
#define CONTEXT_LENGTH_DEFAULT 8192
#define PARALLEL_DEFAULT 4

/* How a generation guesses its next tokens, so that one step can check several. */
enum speculation {
    SPECULATION_AUTO, /* whichever of the last two is expected to save time, or neither */
    SPECULATION_OFF,
    SPECULATION_LOOKUP, /* in the prompt and the reply so far */
    SPECULATION_MTP,    /* with the model's draft block */
};

extern const char *const speculation_names[]; /* NULL ends the list */

enum kv_cache {
    KV_CACHE_F16,
    KV_CACHE_Q8,
};

extern const char *const kv_cache_names[]; /* NULL ends the list */

/* A zeroed struct asks for the defaults, in batches that suit the CPU. */
struct program_options {
    uint32_t context_length;
    enum speculation speculation; /* decides whether a draft block is loaded */
    bool for_gpu;
    uint32_t n_parallel; /* how many sequences one batch may have */
    enum kv_cache kv_cache;
};

/* Describes the model as a program. This allocates nothing large: call program_compute_weights()
 * before running the program. Call program_done() even after a failure. */
int model_build_program(const struct model *model, struct program_options options,
                        struct program *program, struct error *error);
