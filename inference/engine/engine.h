/* An engine runs a model on the CPU or a GPU: it holds the loaded weights and the memory for the
 * state of its sequences, which cache.h describes.
 *
 * One thread at a time may use an engine and its sequences. */
#pragma once

#include "inference/device/device.h"
#include "inference/engine/cache.h"
#include "inference/engine/costs.h"
#include "inference/model/model.h"

struct engine;

/* A zeroed struct runs on the CPU, with the defaults. */
struct engine_options {
    struct device *device;               /* from device_open(); it must outlive the engine */
    uint32_t context_length, n_parallel; /* these three are as in struct program_options */
    enum kv_cache kv_cache;
    struct backend_options backend;
    enum speculation speculation;
};

/* Loads the weights. The model must outlive the engine. */
int engine_new(const struct model *model, const struct engine_options *options, struct engine **ret,
               struct error *error);
void engine_free(struct engine *engine);
DEFINE_CLEANUP(struct engine *, engine_free);

const struct model *engine_model(const struct engine *engine);
bool engine_is_on_gpu(const struct engine *engine);
enum kv_cache engine_kv_cache(const struct engine *engine);
struct cache *engine_cache(const struct engine *engine);
/* The most tokens in one sequence, and about the most in all of them together. */
uint32_t engine_context_length(const struct engine *engine);
/* The most tokens in one step. */
uint32_t engine_batch_size(const struct engine *engine);
/* The most that a step should have while several sequences run, so that none waits long. */
uint32_t engine_slice_size(const struct engine *engine);
/* The most spans in one step. */
uint32_t engine_n_parallel(const struct engine *engine);
/* The most sequences that can exist, which is more than that. */
uint32_t engine_n_sequences(const struct engine *engine);

/* Makes an empty sequence, which must be freed before the engine. Returns -EBUSY if there are
 * engine_n_sequences() already. */
int sequence_new(struct engine *engine, struct sequence **ret, struct error *error);

/* Checks that the tokens can follow `position` others. Returns -EINVAL for no tokens or for one
 * outside the vocabulary, and -E2BIG if they would not fit the context. */
int engine_check_tokens(const struct engine *engine, size_t position, const int32_t *tokens,
                        size_t n_tokens, struct error *error);

/* Evaluates the spans as one batch. There are at most engine_n_parallel() of them, each with a
 * sequence of its own, and together they hold at most engine_batch_size() tokens. A GPU may still
 * be working when this returns.
 *
 * Nothing changes if engine_check_tokens() refuses a span, or if the cache has no room, which gives
 * -ENOSPC. Any other failure, here or in the calls below, is the device's. It empties every
 * sequence, because their state can no longer be trusted. */
int engine_step(struct engine *engine, const struct span *spans, size_t n_spans,
                struct error *error);
/* Waits until the last step has ended. */
int engine_wait(struct engine *engine, struct error *error);

/* The next three calls wait for the last step, and read one of its outputs. Outputs are numbered
 * from 0, span after span. A pointer that they give is valid until the engine's next call. */

/* Gives a logit for each token of the vocabulary. */
int engine_logits(struct engine *engine, size_t output, const float **ret_logits,
                  struct error *error);
/* Gives only the best tokens, best first, so that a GPU need not send all the logits. n_best is
 * from 1 to TOP_TOKENS_MAX. Returns how many it gave, which is fewer for a smaller vocabulary. */
int engine_top(struct engine *engine, size_t output, struct scored_token *best, size_t n_best,
               struct error *error);
/* Gives the last layer's output, normalised: model_info.width values. */
int engine_hidden(struct engine *engine, size_t output, const float **ret_values,
                  struct error *error);

enum speculation engine_speculation(const struct engine *engine);
bool engine_has_draft_block(const struct engine *engine);
/* For a sequence of this length. */
struct step_costs engine_step_costs(const struct engine *engine, size_t n_tokens);
/* Has the draft block guess up to n tokens to follow `token`, which follows the sequence. Fewer
 * than SPAN_REVOCABLE_MAX may be asked for, and they must fit the context. The sequence keeps its
 * length, and the last step's outputs are lost. Returns how many it guessed, which is fewer if the
 * cache is full. */
int engine_draft(struct engine *engine, struct sequence *sequence, int32_t token, int32_t *guesses,
                 size_t n, struct error *error);

/* Times a plain read of the weights, in the memory where they now are. */
int engine_measure_read(struct engine *engine, double *ret_bytes_per_second, struct error *error);
