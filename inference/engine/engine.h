/* Running a model. A model is a file's weights and hyperparameters, checked, and costs next to
 * nothing. A session puts it on the CPU or a GPU, and owns the KV cache and the logits. */
#pragma once

#include "common/error.h"
#include "inference/program/scored-token.h"

struct device;
struct gguf;

struct model;
struct session;

struct model_info {
    const char *architecture;
    uint32_t n_vocabulary;
    uint32_t width; /* of an embedding */
    uint32_t n_layers;
    uint32_t trained_context_length;
    uint64_t n_parameters;
    uint64_t weight_bytes;
    uint64_t weight_bytes_per_token; /* read to decode one: only the experts in use count */
    uint64_t cache_bytes_per_token;
};

/* The file must outlive the model. -EOPNOTSUPP for a model that is sound but cannot be run here,
 * with the command that serves it instead. */
int model_new(const struct gguf *gguf, struct model **ret, struct error *error);
void model_free(struct model *model);
DEFINE_CLEANUP(struct model *, model_free);

const struct model_info *model_info(const struct model *model);

/* If `code` is -EOPNOTSUPP, adds that command to another reader's complaint. Returns `code`. */
int model_error_add_way_out(const struct gguf *gguf, int code, struct error *error);

/* Unless the model was trained on less. */
#define CONTEXT_LENGTH_DEFAULT 8192

/* A zeroed struct runs on the CPU, with the defaults. */
struct session_options {
    struct device *device; /* from device_open(); it must outlive the session */
    uint32_t context_length;
    unsigned n_threads;

    /* Optional. Called on the caller's thread while weights load. A negative errno stops that. */
    int (*on_progress)(uint64_t done_bytes, uint64_t total_bytes, void *userdata);
    void *userdata;
};

/* Loads the weights. The model must outlive the session, which one thread uses at a time. */
int session_new(const struct model *model, const struct session_options *options,
                struct session **ret, struct error *error);
void session_free(struct session *session);
DEFINE_CLEANUP(struct session *, session_free);

uint32_t session_context_length(const struct session *session);

/* Asked between the batches of a long prompt. */
struct interrupt {
    bool (*requested)(void *userdata);
    void *userdata;
};

/* Makes `tokens` the session's whole sequence, evaluating only what follows the prefix that it
 * shares with the last one, and returns the length of that prefix. `interrupt` may be NULL.
 *
 * -EINVAL for no tokens or one outside the vocabulary, -E2BIG for more than the context holds, and
 * -ECANCELED if interrupted, which keeps what was evaluated. Any other failure is the device's. */
int session_set_tokens(struct session *session, const int32_t *tokens, size_t n_tokens,
                       const struct interrupt *interrupt, struct error *error);
/* Adds one token to the sequence. Fails in the same ways. */
int session_append(struct session *session, int32_t token, struct error *error);

/* What follows the sequence, after one of those two has succeeded. They may have left a GPU still
 * working, so time these calls with them. The logits last until the session's next call. */
int session_logits(struct session *session, const float **ret_logits, struct error *error);
/* Only the best, best first, which spares a GPU sending all the logits: ask for 1 to be greedy,
 * and for TOP_TOKENS_MAX at most. Returns how many it gave, fewer if the vocabulary is smaller. */
int session_top(struct session *session, struct scored_token *best, size_t n_best,
                struct error *error);

/* These two replace the sequence, evaluate all of it, and fail as session_set_tokens() does. */

/* Shows `visit` the logits that follow each token. */
int session_score(struct session *session, const int32_t *tokens, size_t n_tokens,
                  void (*visit)(size_t index, const float *logits, void *userdata), void *userdata,
                  struct error *error);
/* Writes model_info.width values: the last layer's output, pooled as the model says (the mean if
 * it does not say), with length 1. -EDOM if they are not finite. */
int session_embed(struct session *session, const int32_t *tokens, size_t n_tokens,
                  const struct interrupt *interrupt, float *embedding, struct error *error);

/* The speed of a plain read of the weights where they now are. */
int session_measure_read(struct session *session, double *ret_bytes_per_second,
                         struct error *error);
