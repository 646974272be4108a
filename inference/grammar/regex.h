/* Makes automata from regular expressions and from lists of words.
 *
 * Each function returns 0, -ENOMEM or -E2BIG. It returns -EINVAL, with the cause, for a pattern
 * that cannot be used. `error` may be NULL. */
#pragma once

#include "common/error.h"
#include "inference/grammar/automaton.h"

/* Makes the set of strings in which the pattern matches somewhere, as JSON Schema's `pattern` does.
 */
int regex_compile(const char *pattern, struct work_allowance *allowance, struct automaton *ret,
                  struct error *error);
/* Narrows `automaton` to the strings in which the pattern matches, or to those in which it does
 * not.
 */
int regex_require(struct automaton *automaton, const char *pattern,
                  struct work_allowance *allowance, struct error *error);
int regex_forbid(struct automaton *automaton, const char *pattern, struct work_allowance *allowance,
                 struct error *error);

/* Makes the set of exactly these strings. It sorts the list. */
int automaton_of_words(const char **words, size_t n_words, struct work_allowance *allowance,
                       struct automaton *ret);

/* Appends a pattern that matches the text as it stands. */
void regex_escape(const char *text, struct buffer *out);
