/* A matcher reads text against a grammar, one byte at a time.
 *
 * A state is a number that stands for all the places in the grammar where a text can be. Each step
 * from a state is worked out once and then looked up, so trying many tokens is cheap. */
#pragma once

#include "inference/grammar/grammar.h"

/* The state of a text that has left the grammar. From every other state, the text can be ended. */
#define STATE_REJECTED 0

struct matcher {
    const struct grammar *grammar;
    int status; /* -ENOMEM once an allocation has failed; steps are then rejected */

    /* The rest is private. */
    struct intern_table states, frames;
    int32_t (*steps)[256]; /* by state and byte; negative if not worked out yet */
    size_t steps_capacity;
    struct thread *threads; /* of the state that is being made */
    size_t n_threads;
};

/* Fills a zeroed matcher, and returns the state of the empty text, or -ENOMEM. */
int32_t matcher_init(struct matcher *matcher, const struct grammar *grammar);
void matcher_done(struct matcher *matcher);

int32_t matcher_work_out_step(struct matcher *matcher, int32_t state, uint8_t byte);

static inline int32_t matcher_step(struct matcher *matcher, int32_t state, uint8_t byte) {
    int32_t next = matcher->steps[state][byte];
    return next >= 0 ? next : matcher_work_out_step(matcher, state, byte);
}

int32_t matcher_read(struct matcher *matcher, int32_t state, const char *text, size_t size);
bool matcher_may_end(const struct matcher *matcher, int32_t state);

/* The memory that the states take. */
size_t matcher_size_bytes(const struct matcher *matcher);
/* Forgets every state but this one, and returns its new number. */
int32_t matcher_forget(struct matcher *matcher, int32_t state);

/* Whether the whole text is in the grammar, or -ENOMEM. */
int grammar_matches(const struct grammar *grammar, const char *text, size_t size);
