/* A mask follows one reply through a grammar, and says which tokens may come next. */
#pragma once

#include "inference/grammar/grammar.h"
#include "inference/grammar/trie.h"

/* Everything that these point to must outlive the mask. */
struct constraint {
    const struct grammar *grammar;
    struct token_trie *trie;
    /* The control tokens that count as their spelling. NULL ends the list, which may be NULL too.
     * Other control tokens are never allowed, and an end token is allowed where the text may end.
     */
    const char *const *markers;
    const char *opening; /* the start of the reply, which the prompt already holds; may be NULL */
};

struct token_mask;

/* Returns -EINVAL if the grammar does not allow the opening. */
int token_mask_new(const struct constraint *constraint, struct token_mask **ret);
void token_mask_free(struct token_mask *mask);
DEFINE_CLEANUP(struct token_mask *, token_mask_free);

/* Checks one token, which takes well under a microsecond once the mask has seen a few. */
bool token_mask_allows(struct token_mask *mask, int32_t token);
/* Lists all the allowed tokens, in no particular order. The list is valid until the next advance.
 */
int token_mask_list(struct token_mask *mask, struct tokens *ret);
/* Moves past an allowed token. Returns 0 or -ENOMEM. */
int token_mask_advance(struct token_mask *mask, int32_t token);
