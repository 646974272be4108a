#include "inference/tokenizer/merge.h"

#include "common/array.h"
#include "common/text.h"
#include "inference/tokenizer/vocabulary.h"

/* Stored at the offset in the word where it starts. */
struct symbol {
    uint16_t size;          /* 0 once its left neighbour has taken it */
    uint16_t previous_size; /* 0 for the first */
    int32_t id;
};

struct pair {
    float cost;
    uint32_t start, size;
    int32_t id;
};

static bool pair_precedes(const struct pair *a, const struct pair *b) {
    return a->cost < b->cost || (a->cost == b->cost && a->start < b->start);
}

static int heap_push(struct merger *merger, struct pair pair) {
    if (ARRAY_RESERVE(merger->heap, merger->heap_capacity, merger->n_pairs + 1) < 0)
        return -ENOMEM;

    size_t i = merger->n_pairs++;
    for (; i > 0 && pair_precedes(&pair, &merger->heap[(i - 1) / 2]); i = (i - 1) / 2)
        merger->heap[i] = merger->heap[(i - 1) / 2];
    merger->heap[i] = pair;
    return 0;
}

static struct pair heap_pop(struct merger *merger) {
    struct pair *heap = merger->heap;
    struct pair best = heap[0], last = heap[--merger->n_pairs];
    size_t i = 0;

    for (size_t child; (child = 2 * i + 1) < merger->n_pairs; i = child) {
        if (child + 1 < merger->n_pairs && pair_precedes(&heap[child + 1], &heap[child]))
            child++;
        if (!pair_precedes(&heap[child], &last))
            break;
        heap[i] = heap[child];
    }
    heap[i] = last;
    return best;
}

/* The two parts are a token, which bounds their size. */
static int32_t merge_rank(const struct tokenizer *tokenizer, const char *text, size_t left_size,
                          size_t size) {
    char key[SPELLING_BYTES_MAX + 1];

    memcpy(key, text, left_size);
    key[left_size] = ' ';
    memcpy(key + left_size + 1, text + left_size, size - left_size);
    return string_table_find(&tokenizer->merges, key, size + 1);
}

/* Queues the symbol at `right` with the one before it, if there is one and they can be joined. */
static int offer_pair(struct merger *merger, const struct tokenizer *tokenizer, const char *word,
                      uint32_t right) {
    uint32_t left_size = merger->symbols[right].previous_size;
    struct pair pair = {.start = right - left_size,
                        .size = left_size + merger->symbols[right].size};

    if (left_size == 0)
        return 0;
    pair.id = string_table_find(&tokenizer->ordinary, word + pair.start, pair.size);
    if (pair.id < 0)
        return 0;

    if (tokenizer->kind != TOKENIZER_SENTENCEPIECE) {
        int32_t rank = merge_rank(tokenizer, word + pair.start, left_size, pair.size);
        if (rank < 0)
            return 0;
        pair.cost = (float)rank; /* exact, since there are fewer than 2^24 */
    } else {
        pair.cost = -tokenizer->scores[pair.id];
    }
    return heap_push(merger, pair);
}

static int start_with_characters(struct merger *merger, const struct tokenizer *tokenizer,
                                 const char *word, size_t size) {
    if (ARRAY_RESERVE(merger->symbols, merger->symbols_capacity, size) < 0)
        return -ENOMEM;

    merger->n_pairs = 0;
    for (uint32_t start = 0, previous_size = 0; start < size; start += previous_size) {
        uint32_t codepoint;
        int n = utf8_decode(word + start, size - start, &codepoint);

        n = MAX(n, 1);
        merger->symbols[start] = (struct symbol){
            .size = (uint16_t)n,
            .previous_size = (uint16_t)previous_size,
            .id = string_table_find(&tokenizer->ordinary, word + start, (size_t)n),
        };
        previous_size = (uint32_t)n;

        int r = offer_pair(merger, tokenizer, word, start);
        if (r < 0)
            return r;
    }
    return 0;
}

static int join_pairs(struct merger *merger, const struct tokenizer *tokenizer, const char *word,
                      size_t size) {
    while (merger->n_pairs > 0) {
        struct pair pair = heap_pop(merger);
        struct symbol *left = &merger->symbols[pair.start];

        /* Symbols only grow, so a pair is stale unless its two halves still add up. */
        if (left->size == 0 || left->size >= pair.size ||
            left->size + left[left->size].size != pair.size)
            continue;

        left[left->size].size = 0;
        left->size = (uint16_t)pair.size;
        left->id = pair.id;

        int r = offer_pair(merger, tokenizer, word, pair.start);
        if (r >= 0 && pair.start + pair.size < size) {
            left[left->size].previous_size = left->size;
            r = offer_pair(merger, tokenizer, word, pair.start + pair.size);
        }
        if (r < 0)
            return r;
    }
    return 0;
}

/* A character with no token becomes its bytes. In byte-level BPE it is a byte already, and the
 * references drop it. */
static int append_fallback(const struct tokenizer *tokenizer, const char *bytes, size_t size,
                           struct tokens *out) {
    for (size_t i = 0; i < size && tokenizer->kind != TOKENIZER_BYTE_BPE; i++) {
        int32_t id = tokenizer->byte_ids[(uint8_t)bytes[i]];
        if (id != TOKEN_NONE && tokens_append(out, id) < 0)
            return -ENOMEM;
    }
    return 0;
}

int merger_run(struct merger *merger, const struct tokenizer *tokenizer, const char *word,
               size_t size, struct tokens *out) {
    int r = start_with_characters(merger, tokenizer, word, size);
    if (r >= 0)
        r = join_pairs(merger, tokenizer, word, size);

    for (size_t start = 0; r >= 0 && start < size; start += merger->symbols[start].size) {
        struct symbol symbol = merger->symbols[start];

        r = symbol.id >= 0 ? tokens_append(out, symbol.id)
                           : append_fallback(tokenizer, word + start, symbol.size, out);
    }
    return r;
}

void merger_done(struct merger *merger) {
    free(merger->symbols);
    free(merger->heap);
    *merger = (struct merger){0};
}
