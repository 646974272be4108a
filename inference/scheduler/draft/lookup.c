#include "inference/scheduler/draft/lookup.h"

#include <assert.h>

#include "inference/scheduler/draft/hit-rate.h"

#define MATCH_MIN 2  /* tokens; the index is of pairs */
#define MATCH_MAX 32 /* a longer match counts as this long */
#define CANDIDATES_MAX 32
#define BUCKET_BITS 14

/* Longer matches are right more often. Each power of two, from 2 to MATCH_MAX, has its own rate. */
static const float expected_shares[] = {0.2F, 0.4F, 0.6F, 0.75F, 0.85F};

/* A *place* is the index of the token that follows a pair, so 0 means none. */
struct lookup {
    int32_t *tokens;
    size_t n_tokens, max_tokens;
    uint32_t latest[1U << BUCKET_BITS]; /* the last place of each hash of a pair */
    uint32_t *earlier;                  /* by place: the one before it with the same hash */

    uint32_t place, match_length; /* the earlier text that ends as this one does */
    struct hit_rate rates[ELEMENTSOF(expected_shares)];
};

static size_t rate_index(size_t match_length) {
    return (size_t)(30 - __builtin_clz((unsigned)MIN(match_length, (size_t)MATCH_MAX)));
}

static uint32_t *bucket_of_end(struct lookup *lookup) {
    const int32_t *pair = lookup->tokens + lookup->n_tokens - MATCH_MIN;
    uint64_t both = (uint64_t)(uint32_t)pair[0] << 32 | (uint32_t)pair[1];

    return &lookup->latest[both * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
}

/* Enters the last pair in the index, once the token after it is known. */
static void push(struct lookup *lookup, int32_t token) {
    assert(lookup->n_tokens < lookup->max_tokens);
    if (lookup->n_tokens >= MATCH_MIN) {
        uint32_t *bucket = bucket_of_end(lookup);

        lookup->earlier[lookup->n_tokens] = *bucket;
        *bucket = (uint32_t)lookup->n_tokens;
    }
    lookup->tokens[lookup->n_tokens++] = token;
}

/* Finds the longest match among the latest candidates, and the latest of equally long ones. */
static void search(struct lookup *lookup) {
    uint32_t place = lookup->n_tokens >= MATCH_MIN ? *bucket_of_end(lookup) : 0;

    lookup->place = lookup->match_length = 0;
    for (size_t i = 0; i < CANDIDATES_MAX && place > 0; i++, place = lookup->earlier[place]) {
        uint32_t n = 0;

        while (n < MIN(place, (uint32_t)MATCH_MAX) &&
               lookup->tokens[place - 1 - n] == lookup->tokens[lookup->n_tokens - 1 - n])
            n++;
        if (n >= MATCH_MIN && n > lookup->match_length) {
            lookup->place = place;
            lookup->match_length = n;
        }
    }
}

int lookup_new(const struct tokens *prompt, size_t max_tokens, struct lookup **ret) {
    _cleanup_(lookup_freep) struct lookup *lookup = calloc(1, sizeof(*lookup));

    if (!lookup)
        return -ENOMEM;
    lookup->max_tokens = max_tokens;
    lookup->tokens = calloc(max_tokens, sizeof(*lookup->tokens));
    lookup->earlier = calloc(max_tokens, sizeof(*lookup->earlier));
    if (!lookup->tokens || !lookup->earlier)
        return -ENOMEM;

    for (size_t i = 0; i < ELEMENTSOF(expected_shares); i++)
        lookup->rates[i] = hit_rate_expecting(expected_shares[i]);
    for (size_t i = 0; i < prompt->count; i++)
        push(lookup, prompt->ids[i]);
    search(lookup);
    *ret = TAKE_PTR(lookup);
    return 0;
}

void lookup_free(struct lookup *lookup) {
    if (!lookup)
        return;
    free(lookup->tokens);
    free(lookup->earlier);
    free(lookup);
}

void lookup_append(struct lookup *lookup, int32_t token) {
    bool hit = lookup->place > 0 && lookup->tokens[lookup->place] == token;

    if (lookup->place > 0)
        hit_rate_add(&lookup->rates[rate_index(lookup->match_length)], hit);
    push(lookup, token);
    if (!hit) {
        search(lookup);
        return;
    }
    lookup->place++;
    lookup->match_length++;
}

bool lookup_guess(const struct lookup *lookup, size_t n, int32_t *guesses, float *chances) {
    if (lookup->place == 0)
        return false;
    for (size_t i = 0; i < n; i++) {
        size_t at = lookup->place + i;

        /* A match that runs into the end of the text is a loop, which goes on as guessed. */
        guesses[i] = at < lookup->n_tokens ? lookup->tokens[at] : guesses[at - lookup->n_tokens];
        chances[i] = hit_rate_share(lookup->rates[rate_index(lookup->match_length + i)]);
    }
    return true;
}
