/* The prefix store owns an engine's sequences. It lends them to tasks, and keeps what tasks leave
 * in them for as long as there is room, so that a later prompt need not start from nothing. */
#pragma once

#include "inference/engine/cache-file.h"

struct prefix {
    struct sequence *sequence;
    bool lent;
    bool checkpoint;  /* later prompts may branch from it, so it is copied and never taken over */
    uint64_t used_at; /* by the store's clock */
};

struct prefixes {
    struct cache *cache;
    struct prefix *items;
    size_t count;
    uint64_t clock;
};

/* Call prefixes_done() even after a failure. */
int prefixes_init(struct prefixes *prefixes, struct engine *engine, struct error *error);
void prefixes_done(struct prefixes *prefixes);

struct prefix_match {
    struct prefix *source; /* or NULL */
    size_t n_reusable;     /* tokens that can be taken from it */
    size_t n_shared;       /* the most that any sequence has in common with the text */
};

struct prefix_match prefixes_match(const struct prefixes *prefixes, const int32_t *tokens,
                                   size_t n_tokens);
/* Lends a sequence that holds the match's reusable tokens. Fails only if the device does. */
int prefixes_lend(struct prefixes *prefixes, struct prefix_match match, struct sequence **ret,
                  struct error *error);
void prefixes_take_back(struct prefixes *prefixes, const struct sequence *sequence);
/* Keeps a copy of a lent sequence as it is now. */
int prefixes_checkpoint(struct prefixes *prefixes, const struct sequence *sequence,
                        struct error *error);
/* Shortens the sequence that has been unused for longest. Returns false if all are lent or empty.
 */
bool prefixes_evict(struct prefixes *prefixes);

/* Adds the sequences to the file, the last used first. */
int prefixes_save(const struct prefixes *prefixes, struct cache_file *file, usec_t deadline_usec,
                  struct error *error);
/* Lengthens a lent sequence, which holds the first of these tokens, by what the file has of them.
 * Fails only if the device does. */
int prefixes_restore(struct prefixes *prefixes, struct cache_file *file, struct sequence *sequence,
                     const int32_t *tokens, size_t n_tokens, struct error *error);
