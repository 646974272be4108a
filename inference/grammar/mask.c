#include "inference/grammar/mask.h"

#include "common/array.h"
#include "common/units.h"
#include "inference/grammar/matcher.h"

/* Past this, the states and lists that a reply has met are forgotten, and worked out again. */
#define MEMORY_MAX_BYTES (16 * MIB)

/* The tokens that one state allows. */
struct state_list {
    int32_t state;
    struct tokens tokens;
};

struct token_mask {
    struct constraint constraint;
    struct matcher matcher;
    int32_t state;

    struct state_list *lists;
    size_t n_lists, list_bytes;
};

int token_mask_new(const struct constraint *constraint, struct token_mask **ret) {
    const char *opening = constraint->opening ?: "";
    _cleanup_(token_mask_freep) struct token_mask *mask = calloc(1, sizeof(*mask));
    if (!mask)
        return -ENOMEM;

    mask->constraint = *constraint;
    mask->state = matcher_init(&mask->matcher, constraint->grammar);
    if (mask->state < 0)
        return mask->state;
    for (; *opening && mask->state != STATE_REJECTED; opening++) {
        mask->state = matcher_step(&mask->matcher, mask->state, (uint8_t)*opening);
        if (matcher_size_bytes(&mask->matcher) > MEMORY_MAX_BYTES)
            mask->state = matcher_forget(&mask->matcher, mask->state);
    }
    if (mask->state == STATE_REJECTED)
        return mask->matcher.status ?: -EINVAL;

    *ret = TAKE_PTR(mask);
    return 0;
}

static void forget_lists(struct token_mask *mask) {
    for (size_t i = 0; i < mask->n_lists; i++)
        tokens_done(&mask->lists[i].tokens);
    free(TAKE_PTR(mask->lists));
    mask->n_lists = mask->list_bytes = 0;
}

void token_mask_free(struct token_mask *mask) {
    if (!mask)
        return;
    forget_lists(mask);
    matcher_done(&mask->matcher);
    free(mask);
}

static bool is_marker(const struct token_mask *mask, struct gguf_string piece) {
    for (const char *const *marker = mask->constraint.markers; marker && *marker; marker++)
        if (strlen(*marker) == piece.size && memcmp(*marker, piece.data, piece.size) == 0)
            return true;
    return false;
}

static int32_t state_after(struct token_mask *mask, int32_t token) {
    const struct tokenizer *tokenizer = mask->constraint.trie->tokenizer;
    struct gguf_string piece = tokenizer_piece(tokenizer, token);

    if (tokenizer_is_end(tokenizer, token))
        return matcher_may_end(&mask->matcher, mask->state) ? mask->state : STATE_REJECTED;
    if (piece.size == 0 || (tokenizer_is_control(tokenizer, token) && !is_marker(mask, piece)))
        return STATE_REJECTED;
    return matcher_read(&mask->matcher, mask->state, piece.data, piece.size);
}

bool token_mask_allows(struct token_mask *mask, int32_t token) {
    return state_after(mask, token) != STATE_REJECTED;
}

static int walk_trie(struct token_mask *mask, struct tokens *out) {
    const struct token_trie *trie = mask->constraint.trie;
    _cleanup_free_ int32_t *states = calloc(trie->height + 1, sizeof(*states));
    if (!states)
        return -ENOMEM;

    states[0] = mask->state;
    for (size_t i = 0; i < trie->n_nodes;) {
        const struct trie_node *node = &trie->nodes[i];
        int32_t state = matcher_step(&mask->matcher, states[node->depth], node->byte);

        if (state == STATE_REJECTED) {
            i = node->end;
            continue;
        }
        if (node->token != TOKEN_NONE && tokens_append(out, node->token) < 0)
            return -ENOMEM;
        states[node->depth + 1] = state;
        i++;
    }
    for (size_t i = 0; i < trie->special.count; i++)
        if (token_mask_allows(mask, trie->special.ids[i]) &&
            tokens_append(out, trie->special.ids[i]) < 0)
            return -ENOMEM;
    return mask->matcher.status;
}

int token_mask_list(struct token_mask *mask, struct tokens *ret) {
    _cleanup_tokens_ struct tokens tokens = {0};

    for (size_t i = 0; i < mask->n_lists; i++)
        if (mask->lists[i].state == mask->state) {
            *ret = mask->lists[i].tokens;
            return 0;
        }

    int r = token_trie_build(mask->constraint.trie) ?: walk_trie(mask, &tokens);
    r = r ?: ARRAY_APPEND(mask->lists, mask->n_lists, (struct state_list){mask->state, tokens});
    if (r < 0)
        return r;
    mask->list_bytes += tokens.count * sizeof(*tokens.ids);
    *ret = TAKE_VALUE(tokens, (struct tokens){0});
    return 0;
}

int token_mask_advance(struct token_mask *mask, int32_t token) {
    mask->state = state_after(mask, token);
    if (mask->matcher.status == 0 &&
        matcher_size_bytes(&mask->matcher) + mask->list_bytes > MEMORY_MAX_BYTES) {
        forget_lists(mask);
        mask->state = matcher_forget(&mask->matcher, mask->state);
    }
    return mask->matcher.status;
}
