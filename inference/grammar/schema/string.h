/* The strings that a list of terms allows. */
#pragma once

#include "inference/grammar/schema/compiler.h"

/* The length is limited apart from the automaton, which would need a state for each length. */
struct string_set {
    struct automaton automaton;
    uint32_t max_length;
};

static inline void string_set_done(struct string_set *set) {
    automaton_done(&set->automaton);
}

/* Fills a zeroed set. Returns whether the compilation is still sound. */
bool string_set_of(struct schema_compiler *compiler, const struct term_list *list,
                   struct string_set *set);
/* Removes the strings that cannot be written without escapes before this closing marker. */
bool string_set_exclude(struct schema_compiler *compiler, struct string_set *set,
                        const char *marker);

/* Matches a string of the kept automaton, between the syntax's quotes. */
node_id compile_quoted(struct schema_compiler *compiler, uint32_t automaton, uint32_t max_length,
                       node_id next);

/* Matches one of the strings, up to the end of the rule. In a tag, `tag_types` are the types that
 * the reader will consider for the value. */
node_id compile_string(struct schema_compiler *compiler, const struct term_list *list,
                       unsigned tag_types);
