/* Works out which members the objects of a list of terms may have, and each one's rule. */
#pragma once

#include "inference/grammar/schema/compiler.h"

/* A member whose key the schema names. */
struct named_member {
    const char *key;
    bool is_required;
    node_id rule;
};

/* Members whose keys the model chooses. */
struct free_members {
    uint32_t keys; /* a kept automaton */
    uint32_t max_key_length;
    node_id rule;
};

struct members {
    struct named_member *named; /* in the order in which they are written */
    struct free_members *free;  /* no key is in two of these, or in `named` too */
    size_t n_named, n_free;
};

void members_done(struct members *members);

/* Fills a zeroed struct. Returns false if no object fits, or if the compilation has failed. */
bool members_of(struct schema_compiler *compiler, const struct term_list *list,
                struct members *members);
