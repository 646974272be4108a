/* A generation is the task that continues a prompt, token by token, until the text ends. */
#pragma once

#include "common/units.h"
#include "inference/sample/sampler.h"
#include "inference/sample/stop.h"
#include "inference/scheduler/draft/drafter.h"
#include "inference/scheduler/task.h"
#include "inference/tokenizer/tokenizer.h"

/* Everything that these point to must outlive the generation. */
struct generation_options {
    const struct tokenizer *tokenizer;
    const struct tokens *prompt;
    struct sampling sampling;
    int max_tokens; /* negative for as many as the context holds */
    bool ignore_eos;

    /* Each list ends with NULL, or is NULL. A stop string ends the text. Control tokens are left
     * out of the text, unless one of these lists spells them. */
    const char *const *stops;
    const char *const *markers;

    /* Receives the text as it comes, as valid UTF-8. Returns 0 to go on, 1 to end the text, or a
     * negative errno. */
    int (*on_text)(const char *text, void *userdata);
    /* May be NULL. Receives each chosen token before its text, with the model's logits for it. That
     * slows a GPU down, which must then send all the logits. Returns 0 or a negative errno. */
    int (*on_token)(int32_t token, const float *logits, void *userdata);
    /* May be NULL. Asked before each token. It returns tokens that the text must go on with if the
     * constraint allows them, or NULL to let the model choose. */
    const struct tokens *(*dictate)(void *userdata);
    void *userdata;
};

struct generation_result {
    bool cut_short;   /* by max_tokens or the context */
    const char *stop; /* the stop string that ended the text, or NULL */
    size_t n_cached, n_generated;
    size_t n_guessed, n_guessed_right; /* the guesses that steps checked, and those that held */
    usec_t prompt_usec, generation_usec;
};

struct generation {
    struct task task;
    struct generation_result result; /* complete once the task has ended with status 0 */

    /* The rest is private. */
    struct generation_options options;
    struct sampler *sampler;
    struct stop_filter filter;
    struct buffer text; /* what has passed the filter, and is not sent yet */
    size_t max_tokens;
    struct tokens dictated; /* borrowed: the rest of what dictate() returned */
    struct drafter *drafter;
    /* The last chosen token and the guesses after it, until a step has checked them. */
    int32_t draft[1 + DRAFT_TOKENS_MAX];
    uint32_t n_draft;
    struct tokens history; /* the prompt, and the tokens chosen since */
    usec_t start_usec, prompt_end_usec;
};

/* Prepares a generation for scheduler_submit(). A bad prompt makes the task fail as
 * engine_check_tokens() does. */
void generation_init(struct generation *generation, const struct generation_options *options);
/* The task must have ended, or never have been submitted. Also takes a zeroed struct. */
void generation_done(struct generation *generation);
