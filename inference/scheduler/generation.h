/* Continuing a prompt, token by token, until something ends the text. */
#pragma once

#include "common/units.h"
#include "inference/engine/engine.h"
#include "inference/sample/sampler.h"

struct generation {
    const struct tokens *prompt; /* shorter than the context */
    struct sampling sampling;
    int max_tokens; /* negative for as many as the context holds */
    bool ignore_eos;

    /* Each NULL-terminated, or NULL. A control token is text only if one of them spells it. */
    const char *const *stops;
    const char *const *markers;

    /* Takes valid UTF-8 as it comes. Returns 0 to go on, 1 to stop, or a negative errno. */
    int (*on_text)(const char *text, void *userdata);
    void *userdata;
    struct interrupt interrupt; /* also asked before each token */
};

struct generation_result {
    bool cut_short; /* by max_tokens or the context */
    size_t n_cached, n_generated;
    usec_t prompt_usec, generation_usec;
};

/* -ECANCELED if interrupted. */
int generate(struct session *session, const struct model *model, const struct tokenizer *tokenizer,
             const struct generation *generation, struct generation_result *ret,
             struct error *error);
