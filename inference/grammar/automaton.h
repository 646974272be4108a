/* An automaton is a set of strings, held as a deterministic machine that reads one Unicode
 * character at a time. It describes the strings, the numbers or the keys that a schema allows. */
#pragma once

#include "inference/grammar/intern.h"

#define CODEPOINT_MAX 0x10ffffU
#define AUTOMATON_STATES_MAX 100000
#define DISTANCE_NONE UINT32_MAX

/* The work that compiling one request may still do. It bounds both time and memory. */
struct budget {
    size_t n_steps;
};

#define BUDGET_FULL ((struct budget){10000000})

/* Returns -E2BIG once the budget is used up. */
static inline int budget_spend(struct budget *budget, size_t n_steps) {
    budget->n_steps -= MIN(budget->n_steps, n_steps);
    return budget->n_steps > 0 ? 0 : -E2BIG;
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

/* The functions below return 0, -ENOMEM, or -E2BIG past the budget or AUTOMATON_STATES_MAX. */

/* Narrows `automaton` to the strings that `other` has too, or to those that it lacks. */
int automaton_intersect(struct automaton *automaton, const struct automaton *other,
                        struct budget *budget);
int automaton_subtract(struct automaton *automaton, const struct automaton *other,
                       struct budget *budget);
/* Makes the set of all strings that have at least this many characters. */
int automaton_of_length(uint32_t min_length, struct budget *budget, struct automaton *ret);

/* Makes an automaton whose states the caller names by keys, which are any bytes. */
struct automaton_builder;
/* Adds one state's edges, in ascending order. Returns whether a string may end there, or a negative
 * errno. */
typedef int automaton_expander(struct automaton_builder *builder, const void *key, size_t size,
                               void *userdata);
int automaton_build(const void *start_key, size_t size, automaton_expander *expand, void *userdata,
                    struct budget *budget, struct automaton *ret);
int automaton_add_edge(struct automaton_builder *builder, struct character_range range,
                       const void *target_key, size_t size);
