#include "inference/sample/sampler.h"

#include <math.h>
#include <string.h>

#include "common/array.h"
#include "common/random.h"

/* scored_tokens_select() takes time quadratic in how many tokens it picks. For more than this many,
 * sorting the whole vocabulary is quicker. */
#define SELECT_MAX 2048
/* How many tokens a constrained greedy choice asks for. The best one is nearly always allowed. */
#define CONSTRAINED_GREEDY_BEST 8
/* A constrained choice ignores the tokens outside the list of the best if each is less likely than
 * this, next to the best one that is allowed. */
#define NEGLIGIBLE_WEIGHT 1e-4

/* The bias and the past uses of one token, which change its logit. */
struct usage {
    float bias;
    unsigned n_in_reply;
    unsigned last_end; /* the length of the sequence just after its last use; 0 if it had none */
};

struct sampler {
    struct sampling sampling;
    uint64_t random_state;
    size_t n_vocabulary;
    size_t k;                /* 0 if top_k does not narrow the choice */
    struct token_mask *mask; /* NULL with no constraint */

    struct usage *usages; /* by token; NULL with no bias and no penalty */
    struct tokens used;   /* those whose usage is not zero */
    uint8_t *used_bits;   /* the same by token: unlike `usages`, this stays in the cache */
    unsigned length;      /* of the prompt and the reply so far */
    bool raises;          /* some logit may go up */

    /* These have an item for every token, and are allocated when they are first needed. */
    float *logits;
    struct scored_token *scored;
};

static bool is_used(const struct sampler *sampler, int32_t token) {
    return sampler->used_bits[token / 8] >> token % 8 & 1;
}

static int list_as_used(struct sampler *sampler, int32_t token) {
    if (is_used(sampler, token))
        return 0;
    sampler->used_bits[token / 8] |= 1 << token % 8;
    return tokens_append(&sampler->used, token);
}

static int note_use(struct sampler *sampler, int32_t token, bool in_reply) {
    sampler->usages[token].n_in_reply += in_reply;
    sampler->usages[token].last_end = ++sampler->length;
    return list_as_used(sampler, token);
}

static int track_usage(struct sampler *sampler, const struct tokens *prompt) {
    const struct sampling *sampling = &sampler->sampling;
    int r = 0;

    sampler->usages = calloc(sampler->n_vocabulary, sizeof(struct usage));
    sampler->used_bits = calloc(DIV_ROUND_UP(sampler->n_vocabulary, 8), 1);
    if (!sampler->usages || !sampler->used_bits)
        return -ENOMEM;
    sampler->raises = sampling->repeat_penalty < 1 || sampling->presence_penalty < 0 ||
                      sampling->frequency_penalty < 0;

    for (size_t i = 0; i < sampling->n_biases && r == 0; i++) {
        sampler->usages[sampling->biases[i].token].bias += sampling->biases[i].logit;
        sampler->raises |= sampling->biases[i].logit > 0;
        r = list_as_used(sampler, sampling->biases[i].token);
    }
    for (size_t i = 0; i < prompt->count && r == 0; i++)
        r = note_use(sampler, prompt->ids[i], false);
    return r;
}

int sampler_new(const struct sampling *sampling, const struct tokens *prompt, size_t n_vocabulary,
                struct sampler **ret) {
    size_t k = sampling->temperature == 0 ? 1 : (size_t)MAX(sampling->top_k, 0);
    _cleanup_(sampler_freep) struct sampler *sampler = malloc(sizeof(*sampler));
    if (!sampler)
        return -ENOMEM;

    *sampler = (struct sampler){
        .sampling = *sampling,
        .random_state = sampling->seed,
        .n_vocabulary = n_vocabulary,
        .k = k <= n_vocabulary ? k : 0,
    };
    bool adjusts = sampling->n_biases > 0 || sampling->repeat_penalty != 1 ||
                   sampling->presence_penalty != 0 || sampling->frequency_penalty != 0;
    if (adjusts && track_usage(sampler, prompt) < 0)
        return -ENOMEM;

    int r = sampling->constraint ? token_mask_new(sampling->constraint, &sampler->mask) : 0;
    if (r < 0)
        return r;
    *ret = TAKE_PTR(sampler);
    return 0;
}

void sampler_free(struct sampler *sampler) {
    if (!sampler)
        return;
    token_mask_free(sampler->mask);
    free(sampler->usages);
    free(sampler->used_bits);
    tokens_done(&sampler->used);
    free(sampler->logits);
    free(sampler->scored);
    free(sampler);
}

size_t sampler_n_best(const struct sampler *sampler) {
    if (sampler->k == 0 || sampler->k > TOP_TOKENS_MAX || sampler->raises)
        return 0;
    if (sampler->usages || (sampler->mask && sampler->k > 1))
        return TOP_TOKENS_MAX;
    return sampler->mask ? CONSTRAINED_GREEDY_BEST : sampler->k;
}

static float adjust(const struct sampler *sampler, int32_t token, float logit) {
    const struct sampling *sampling = &sampler->sampling;
    const struct usage *usage = &sampler->usages[token];
    double adjusted = logit;

    if (!is_used(sampler, token))
        return logit;
    if (usage->last_end > 0 &&
        sampler->length - usage->last_end < (unsigned)sampling->repeat_last_n)
        adjusted = logit > 0 ? logit / sampling->repeat_penalty : logit * sampling->repeat_penalty;
    if (usage->n_in_reply > 0)
        adjusted -= sampling->presence_penalty + sampling->frequency_penalty * usage->n_in_reply;
    return (float)adjusted + usage->bias;
}

/* Turns each logit into a weight, 1 for the best, and returns their sum. */
static double weigh(const struct sampling *sampling, struct scored_token *scored, size_t n,
                    float best_logit) {
    double total = 0;

    for (size_t i = 0; i < n; i++) {
        scored[i].logit = expf((float)((scored[i].logit - best_logit) / sampling->temperature));
        total += scored[i].logit;
    }
    return total;
}

/* Draws one of the tokens, whose logits weigh() has turned into weights. They must be sorted best
 * first, unless top_p is 1 and min_p removes none. `total` may include the weights of other tokens
 * that top_p would cut anyway. */
static int32_t draw(struct sampler *sampler, const struct scored_token *scored, size_t n,
                    double total) {
    const struct sampling *sampling = &sampler->sampling;
    double kept = scored[0].logit;
    size_t n_kept = 1;

    while (n_kept < n && kept < sampling->top_p * total &&
           scored[n_kept].logit >= (float)sampling->min_p)
        kept += scored[n_kept++].logit;

    double rest = random_unit(&sampler->random_state) * kept;
    size_t i = 0;
    while (i + 1 < n_kept && rest >= scored[i].logit)
        rest -= scored[i++].logit;
    return scored[i].token;
}

static int compare_best_first(const void *a_pointer, const void *b_pointer) {
    const struct scored_token *a = a_pointer, *b = b_pointer;

    if (a->logit != b->logit)
        return a->logit > b->logit ? -1 : 1;
    return a->token - b->token;
}

/* Draws one of the first k tokens, which must be the best, in order. */
static int32_t draw_from_top(struct sampler *sampler, struct scored_token *best, size_t k) {
    if (!isfinite(best[0].logit))
        return -EDOM;
    if (k == 1)
        return best[0].token;

    double total = weigh(&sampler->sampling, best, k, best[0].logit);
    return isfinite(total) ? draw(sampler, best, k, total) : -EDOM;
}

/* Records the chosen token for the penalties and the constraint, and returns it. A negative errno
 * is returned as it is. */
static int32_t remember(struct sampler *sampler, int32_t token) {
    if (token < 0)
        return token;
    if (sampler->usages && note_use(sampler, token, true) < 0)
        return -ENOMEM;
    return sampler->mask && token_mask_advance(sampler->mask, token) < 0 ? -ENOMEM : token;
}

int32_t sampler_take(struct sampler *sampler, int32_t token) {
    if (sampler->mask && !token_mask_allows(sampler->mask, token))
        return -EAGAIN;
    return remember(sampler, token);
}

static size_t keep_allowed(struct sampler *sampler, struct scored_token *best, size_t n_best) {
    size_t n_wanted = sampler->usages ? n_best : sampler->k, n = 0;

    for (size_t i = 0; i < n_best && n < n_wanted; i++)
        if (token_mask_allows(sampler->mask, best[i].token))
            best[n++] = best[i];
    return n;
}

/* Keeps the list in order. Few of its tokens move, so inserting each is quicker than sorting. */
static void adjust_best(const struct sampler *sampler, struct scored_token *best, size_t n) {
    for (size_t i = 0; i < n; i++) {
        struct scored_token own = {best[i].token, adjust(sampler, best[i].token, best[i].logit)};
        size_t place = i;

        for (; place > 0 && compare_best_first(&own, &best[place - 1]) < 0; place--)
            best[place] = best[place - 1];
        best[place] = own;
    }
}

int32_t sampler_pick_from_best(struct sampler *sampler, struct scored_token *best, size_t n_best) {
    /* No adjustment raises a logit, so no token outside this list can score above the lowest logit
     * in it. */
    float ceiling = best[n_best - 1].logit;
    size_t n = sampler->mask ? keep_allowed(sampler, best, n_best) : n_best;

    if (sampler->usages)
        adjust_best(sampler, best, n);

    bool has_top_k = n >= sampler->k && !(sampler->usages && best[sampler->k - 1].logit <= ceiling);
    bool rest_is_negligible =
        sampler->mask && n > 0 &&
        ceiling - best[0].logit < sampler->sampling.temperature * log(NEGLIGIBLE_WEIGHT);
    if (!has_top_k && !rest_is_negligible)
        return -EAGAIN;
    return remember(sampler, draw_from_top(sampler, best, MIN(n, sampler->k)));
}

/* The next three choose among the first n_all of sampler->logits, and return an index. */

static void list_all(struct sampler *sampler, size_t n_all) {
    for (size_t i = 0; i < n_all; i++)
        sampler->scored[i] = (struct scored_token){(int32_t)i, sampler->logits[i]};
}

static int32_t pick_from_top(struct sampler *sampler, size_t n_all) {
    size_t k = MIN(sampler->k, n_all);

    if (k <= SELECT_MAX) {
        scored_tokens_select(sampler->logits, n_all, sampler->scored, k);
    } else {
        list_all(sampler, n_all);
        qsort(sampler->scored, n_all, sizeof(struct scored_token), compare_best_first);
    }
    return draw_from_top(sampler, sampler->scored, k);
}

static int32_t pick_from_all(struct sampler *sampler, size_t n_all) {
    const struct sampling *sampling = &sampler->sampling;
    struct scored_token *scored = sampler->scored, best;
    size_t n = 0;

    scored_tokens_select(sampler->logits, n_all, &best, 1);
    list_all(sampler, n_all);
    double total = weigh(sampling, scored, n_all, best.logit);
    if (!isfinite(total))
        return -EDOM;

    /* Sorting the whole vocabulary would take longer than decoding a token. The tokens under the
     * floor together weigh less than what top_p cuts, so they are dropped before the sort. */
    double floor = MAX(sampling->min_p, (1 - sampling->top_p) * total / (double)n_all);
    for (size_t i = 0; i < n_all; i++)
        if (scored[i].logit >= (float)MIN(floor, 1))
            scored[n++] = scored[i];
    if (sampling->top_p < 1)
        qsort(scored, n, sizeof(*scored), compare_best_first);
    return draw(sampler, scored, n, total);
}

static int32_t pick_index(struct sampler *sampler, size_t n_all) {
    return sampler->k > 0 ? pick_from_top(sampler, n_all) : pick_from_all(sampler, n_all);
}

/* Reads only the allowed tokens' logits, which are often few. */
static int32_t pick_allowed(struct sampler *sampler, const float *logits) {
    struct tokens allowed;

    int r = token_mask_list(sampler->mask, &allowed);
    if (r < 0)
        return r;
    if (allowed.count == 0)
        return -ENODATA;
    for (size_t i = 0; i < allowed.count; i++) {
        int32_t token = allowed.ids[i];
        sampler->logits[i] =
            sampler->usages ? adjust(sampler, token, logits[token]) : logits[token];
    }

    int32_t index = pick_index(sampler, allowed.count);
    return index < 0 ? index : allowed.ids[index];
}

int32_t sampler_pick_from_logits(struct sampler *sampler, const float *logits) {
    if (!sampler->logits)
        sampler->logits = calloc(sampler->n_vocabulary, sizeof(*sampler->logits));
    if (!sampler->scored)
        sampler->scored = calloc(sampler->n_vocabulary, sizeof(*sampler->scored));
    if (!sampler->logits || !sampler->scored)
        return -ENOMEM;
    if (sampler->mask)
        return remember(sampler, pick_allowed(sampler, logits));

    memcpy(sampler->logits, logits, sampler->n_vocabulary * sizeof(float));
    for (size_t i = 0; i < sampler->used.count; i++) {
        int32_t token = sampler->used.ids[i];
        sampler->logits[token] = adjust(sampler, token, logits[token]);
    }
    return remember(sampler, pick_index(sampler, sampler->n_vocabulary));
}
