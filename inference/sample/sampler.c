#include "inference/sample/sampler.h"

#include <math.h>

#include "common/array.h"
#include "common/random.h"

/* candidates_select() is quadratic in how many it picks. Past this, sorting them all is quicker. */
#define SELECT_MAX 2048

struct usage {
    int32_t token;
    unsigned count;
};

struct sampler {
    struct sampling sampling;
    uint64_t random_state;
    size_t n_vocabulary;

    /* The rest serves only sampler_pick_from_logits(). */
    const struct tokens *prompt;
    struct tokens reply;
    struct usage *usages; /* of the reply's tokens */
    size_t n_usages;
    float *logits;
    struct candidate *candidates;
};

int sampler_new(const struct sampling *sampling, const struct tokens *prompt, size_t n_vocabulary,
                struct sampler **ret) {
    struct sampler *sampler = malloc(sizeof(*sampler));
    if (!sampler)
        return -ENOMEM;

    *sampler = (struct sampler){
        .sampling = *sampling,
        .random_state = sampling->seed,
        .n_vocabulary = n_vocabulary,
        .prompt = prompt,
    };
    if (sampling->temperature == 0)
        sampler->sampling.top_k = 1;
    *ret = sampler;
    return 0;
}

void sampler_free(struct sampler *sampler) {
    if (!sampler)
        return;
    tokens_done(&sampler->reply);
    free(sampler->usages);
    free(sampler->logits);
    free(sampler->candidates);
    free(sampler);
}

/* 0 if top_k does not narrow the choice. */
static size_t top_k(const struct sampler *sampler) {
    size_t k = (size_t)MAX(sampler->sampling.top_k, 0);
    return k <= sampler->n_vocabulary ? k : 0;
}

size_t sampler_n_candidates(const struct sampler *sampler) {
    const struct sampling *sampling = &sampler->sampling;
    bool reorders = sampling->n_biases > 0 || sampling->repeat_penalty != 1 ||
                    sampling->presence_penalty != 0 || sampling->frequency_penalty != 0;

    return reorders || top_k(sampler) > CANDIDATES_MAX ? 0 : top_k(sampler);
}

/* Turns each logit into a weight, 1 for the best, and returns their sum. */
static double weigh(const struct sampling *sampling, struct candidate *candidates, size_t n,
                    float best_logit) {
    double total = 0;

    for (size_t i = 0; i < n; i++) {
        candidates[i].logit =
            expf((float)((candidates[i].logit - best_logit) / sampling->temperature));
        total += candidates[i].logit;
    }
    return total;
}

/* Draws among weighed candidates, which are best first unless top_p is 1 and min_p removes none.
 * `total` may count others that top_p would cut anyway. */
static int32_t draw(struct sampler *sampler, const struct candidate *candidates, size_t n,
                    double total) {
    const struct sampling *sampling = &sampler->sampling;
    double kept = candidates[0].logit;
    size_t n_kept = 1;

    while (n_kept < n && kept < sampling->top_p * total &&
           candidates[n_kept].logit >= (float)sampling->min_p)
        kept += candidates[n_kept++].logit;

    double rest = random_unit(&sampler->random_state) * kept;
    size_t i = 0;
    while (i + 1 < n_kept && rest >= candidates[i].logit)
        rest -= candidates[i++].logit;
    return candidates[i].token;
}

int32_t sampler_pick_from_best(struct sampler *sampler, struct candidate *best, size_t n_best) {
    if (!isfinite(best[0].logit))
        return -EDOM;
    if (n_best == 1)
        return best[0].token;

    double total = weigh(&sampler->sampling, best, n_best, best[0].logit);
    return isfinite(total) ? draw(sampler, best, n_best, total) : -EDOM;
}

static int compare_best_first(const void *a_pointer, const void *b_pointer) {
    const struct candidate *a = a_pointer, *b = b_pointer;

    if (a->logit != b->logit)
        return a->logit > b->logit ? -1 : 1;
    return a->token - b->token;
}

static void list_all(struct sampler *sampler) {
    for (size_t i = 0; i < sampler->n_vocabulary; i++)
        sampler->candidates[i] = (struct candidate){(int32_t)i, sampler->logits[i]};
}

static int32_t pick_from_top(struct sampler *sampler, size_t k) {
    if (k <= SELECT_MAX) {
        candidates_select(sampler->logits, sampler->n_vocabulary, sampler->candidates, k);
    } else {
        list_all(sampler);
        qsort(sampler->candidates, sampler->n_vocabulary, sizeof(struct candidate),
              compare_best_first);
    }
    return sampler_pick_from_best(sampler, sampler->candidates, k);
}

static int32_t pick_from_all(struct sampler *sampler) {
    const struct sampling *sampling = &sampler->sampling;
    struct candidate *candidates = sampler->candidates, best;
    size_t n_all = sampler->n_vocabulary, n = 0;

    candidates_select(sampler->logits, n_all, &best, 1);
    list_all(sampler);
    double total = weigh(sampling, candidates, n_all, best.logit);
    if (!isfinite(total))
        return -EDOM;

    /* Sorting the vocabulary would take longer than decoding a token. Those under the floor weigh
     * less together than what top_p cuts, so they can go first. */
    double floor = MAX(sampling->min_p, (1 - sampling->top_p) * total / (double)n_all);
    for (size_t i = 0; i < n_all; i++)
        if (candidates[i].logit >= (float)MIN(floor, 1))
            candidates[n++] = candidates[i];
    if (sampling->top_p < 1)
        qsort(candidates, n, sizeof(*candidates), compare_best_first);
    return draw(sampler, candidates, n, total);
}

static void penalize_repeats(struct sampler *sampler, const float *original) {
    const struct tokens *prompt = sampler->prompt, *reply = &sampler->reply;
    float penalty = (float)sampler->sampling.repeat_penalty;
    int last_n = sampler->sampling.repeat_last_n;
    size_t end = prompt->count + reply->count;

    for (size_t i = last_n < 0 ? 0 : end - MIN(end, (size_t)last_n); i < end; i++) {
        int32_t token = i < prompt->count ? prompt->ids[i] : reply->ids[i - prompt->count];
        float logit = original[token];
        sampler->logits[token] = logit > 0 ? logit / penalty : logit * penalty;
    }
}

static void adjust_logits(struct sampler *sampler, const float *original) {
    const struct sampling *sampling = &sampler->sampling;

    memcpy(sampler->logits, original, sampler->n_vocabulary * sizeof(float));
    penalize_repeats(sampler, original);
    for (size_t i = 0; i < sampler->n_usages; i++)
        sampler->logits[sampler->usages[i].token] -=
            (float)(sampling->presence_penalty +
                    sampling->frequency_penalty * sampler->usages[i].count);
    for (size_t i = 0; i < sampling->n_biases; i++)
        sampler->logits[sampling->biases[i].token] += sampling->biases[i].logit;
}

static int remember(struct sampler *sampler, int32_t token) {
    size_t i = 0;

    while (i < sampler->n_usages && sampler->usages[i].token != token)
        i++;
    if (i == sampler->n_usages &&
        ARRAY_APPEND(sampler->usages, sampler->n_usages, (struct usage){token, 0}) < 0)
        return -ENOMEM;
    sampler->usages[i].count++;
    return tokens_append(&sampler->reply, token);
}

int32_t sampler_pick_from_logits(struct sampler *sampler, const float *logits) {
    size_t k = top_k(sampler);

    if (ARRAY_RESERVE(sampler->logits, sampler->n_vocabulary) < 0 ||
        ARRAY_RESERVE(sampler->candidates, sampler->n_vocabulary) < 0)
        return -ENOMEM;

    adjust_logits(sampler, logits);
    int32_t token = k > 0 ? pick_from_top(sampler, k) : pick_from_all(sampler);
    return token >= 0 && remember(sampler, token) < 0 ? -ENOMEM : token;
}
