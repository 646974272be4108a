#include "inference/grammar/trie.h"

#include <string.h>

#define PIECE_MAX_BYTES UINT16_MAX

static int compare_pieces(const void *a_pointer, const void *b_pointer, void *tokenizer) {
    int32_t a_id = *(const int32_t *)a_pointer, b_id = *(const int32_t *)b_pointer;
    struct gguf_string a = tokenizer_piece(tokenizer, a_id), b = tokenizer_piece(tokenizer, b_id);

    return memcmp(a.data, b.data, MIN(a.size, b.size)) ?: (a.size > b.size) - (a.size < b.size);
}

/* `path` has the node for each byte of the previous token. */
static void add_tokens(struct token_trie *trie, const struct tokens *sorted, uint32_t *path) {
    struct gguf_string previous = {"", 0};

    for (size_t i = 0; i <= sorted->count; i++) {
        int32_t token = i < sorted->count ? sorted->ids[i] : TOKEN_NONE;
        struct gguf_string piece = tokenizer_piece(trie->tokenizer, token);
        uint32_t n_shared = 0;

        /* The last byte is never shared, so two tokens with one spelling get a node each. */
        while (n_shared + 1 < piece.size && n_shared < previous.size &&
               piece.data[n_shared] == previous.data[n_shared])
            n_shared++;
        for (size_t depth = n_shared; depth < previous.size; depth++)
            trie->nodes[path[depth]].end = (uint32_t)trie->n_nodes;
        for (uint32_t depth = n_shared; depth < piece.size; depth++) {
            path[depth] = (uint32_t)trie->n_nodes;
            trie->nodes[trie->n_nodes++] = (struct trie_node){
                depth + 1 == piece.size ? token : TOKEN_NONE, 0, depth, (uint8_t)piece.data[depth]};
        }
        previous = piece;
    }
}

int token_trie_build(struct token_trie *trie) {
    const struct tokenizer *tokenizer = trie->tokenizer;
    _cleanup_tokens_ struct tokens plain = {0}, special = {0};
    size_t n_bytes = 0;

    if (trie->nodes)
        return 0;
    for (int32_t id = 0; id < tokenizer_info(tokenizer)->n_tokens; id++) {
        size_t size = tokenizer_piece(tokenizer, id).size;
        bool is_plain = !tokenizer_is_control(tokenizer, id) && !tokenizer_is_end(tokenizer, id) &&
                        size > 0 && size <= PIECE_MAX_BYTES;

        if (tokens_append(is_plain ? &plain : &special, id) < 0)
            return -ENOMEM;
        if (is_plain) {
            n_bytes += size;
            trie->height = MAX(trie->height, size);
        }
    }
    if (plain.count > 1)
        qsort_r(plain.ids, plain.count, sizeof(*plain.ids), compare_pieces, (void *)tokenizer);

    _cleanup_free_ uint32_t *path = calloc(trie->height + 1, sizeof(*path));
    trie->nodes = path ? calloc(n_bytes + 1, sizeof(*trie->nodes)) : NULL;
    if (!trie->nodes)
        return -ENOMEM;
    add_tokens(trie, &plain, path);
    trie->special = TAKE_VALUE(special, (struct tokens){0});
    return 0;
}

void token_trie_done(struct token_trie *trie) {
    free(trie->nodes);
    tokens_done(&trie->special);
}
