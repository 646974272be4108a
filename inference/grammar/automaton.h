/* An automaton is a set of strings, held as a deterministic machine that reads one Unicode
 * character at a time. It describes the strings, the numbers or the keys that a schema allows. */
#pragma once

#include "inference/grammar/intern.h"

#define CODEPOINT_MAX 0x10ffffU
#define AUTOMATON_STATES_MAX 100000
#define DISTANCE_NONE UINT32_MAX

/* The work that compiling one request may still do. It bounds both time and memory. */
struct work_allowance {
    size_t n_steps;
};

#define ALLOWANCE_FULL ((struct work_allowance){10000000})

/* Returns -E2BIG once the allowance is used up. */
static inline int allowance_spend(struct work_allowance *allowance, size_t n_steps) {
    allowance->n_steps -= MIN(allowance->n_steps, n_steps);
    return allowance->n_steps > 0 ? 0 : -E2BIG;
}

struct character_range {
    uint32_t first, last;
};

struct automaton_edge {
    struct character_range range;
    uint32_t target;
};

struct automaton_state {
    uint32_t first_edge, n_edges; /* sorted; each leads to a state from which a string can end */
    uint32_t distance; /* the fewest characters before a string can end, or DISTANCE_NONE */
};

/* State 0 is the start. A zeroed struct has no states, and is only a place for a result. */
struct automaton {
    struct automaton_state *states;
    struct automaton_edge *edges;
    size_t n_states, n_edges;
};

void automaton_done(struct automaton *automaton);
#define _cleanup_automaton_ _cleanup_(automaton_done)

/* The state's first edge that ends at or after the character, or NULL. */
const struct automaton_edge *automaton_edge_from(const struct automaton *automaton, uint32_t state,
                                                 uint32_t character);
bool automaton_accepts(const struct automaton *automaton, const char *string);
/* Returns the size of the longest start of an ASCII text that is in the set, or -EBADMSG. Returns
 * -EAGAIN if more text could change the answer, unless `is_whole` says that none will come. */
ssize_t automaton_match_start(const struct automaton *automaton, const char *text, bool is_whole);

/* The functions below return 0, -ENOMEM, or -E2BIG past the allowance or AUTOMATON_STATES_MAX. */

/* Narrows `automaton` to the strings that `other` has too, or to those that it lacks. */
int automaton_intersect(struct automaton *automaton, const struct automaton *other,
                        struct work_allowance *allowance);
int automaton_subtract(struct automaton *automaton, const struct automaton *other,
                       struct work_allowance *allowance);
/* Makes the set of all strings that have at least this many characters. */
int automaton_of_length(uint32_t min_length, struct work_allowance *allowance,
                        struct automaton *ret);

/* Makes an automaton whose states the caller names by keys, which are any bytes. */
struct automaton_builder;
/* Adds one state's edges, in ascending order. Returns whether a string may end there, or a negative
 * errno. */
typedef int automaton_expander(struct automaton_builder *builder, const void *key, size_t size,
                               void *userdata);
int automaton_build(const void *start_key, size_t size, automaton_expander *expand, void *userdata,
                    struct work_allowance *allowance, struct automaton *ret);
int automaton_add_edge(struct automaton_builder *builder, struct character_range range,
                       const void *target_key, size_t size);
