/* A vocabulary's tokens as a tree of their bytes. One rejected byte then rules out every token that
 * starts in the same way. */
#pragma once

#include "inference/tokenizer/tokenizer.h"

/* A node's children follow it in the list, up to `end`. */
struct trie_node {
    int32_t token; /* the one that ends here, or TOKEN_NONE */
    uint32_t end;
    uint32_t depth : 24, byte : 8; /* depth 0 is a token's first byte */
};

/* Set `tokenizer` and zero the rest. */
struct token_trie {
    const struct tokenizer *tokenizer;

    struct trie_node *nodes;
    size_t n_nodes, height;
    struct tokens special; /* control and end tokens, which are not in the tree */
};

/* Builds the tree unless it is there already. Most replies never need it, and a large vocabulary
 * takes tens of milliseconds. */
int token_trie_build(struct token_trie *trie);
void token_trie_done(struct token_trie *trie);
