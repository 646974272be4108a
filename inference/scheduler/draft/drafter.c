#include "inference/scheduler/draft/drafter.h"

#include <string.h>

#include "inference/scheduler/draft/hit-rate.h"
#include "inference/scheduler/draft/lookup.h"

/* A draft block is trained to guess one token, and gets worse as it builds on its own guesses. */
#define MTP_DEPTH_MAX 3
#define MTP_EXPECTED_SHARE 0.7F
/* While the draft block does not pay, it gets this share of the time to show that it would now. */
#define MTP_TRIAL_SHARE 0.005F
/* The costs are estimates, so a plan must promise this much more than plain decoding. */
#define SPEEDUP_MIN 1.05F

struct drafter {
    enum speculation mode;
    struct engine *engine;
    int32_t last_token;
    struct lookup *lookup; /* or NULL */

    bool has_mtp;
    struct hit_rate mtp_rate;
    int32_t mtp_guesses[MTP_DEPTH_MAX]; /* those from n_mtp_scored on await their tokens */
    size_t n_mtp_guesses, n_mtp_scored;
    float mtp_trial_budget; /* in steps */
};

/* How many guesses to check, and by what factor that is expected to speed the text up. */
struct plan {
    size_t n_guesses;
    float speedup;
};

int drafter_new(struct engine *engine, const struct tokens *prompt, size_t max_tokens,
                struct drafter **ret) {
    enum speculation mode = engine_speculation(engine);
    _cleanup_(drafter_freep) struct drafter *drafter = malloc(sizeof(*drafter));

    if (!drafter)
        return -ENOMEM;
    *drafter = (struct drafter){
        .mode = mode,
        .engine = engine,
        .has_mtp = engine_has_draft_block(engine),
        .mtp_rate = hit_rate_expecting(MTP_EXPECTED_SHARE),
    };
    if ((mode == SPECULATION_AUTO || mode == SPECULATION_LOOKUP) &&
        lookup_new(prompt, prompt->count + max_tokens, &drafter->lookup) < 0)
        return -ENOMEM;
    *ret = TAKE_PTR(drafter);
    return 0;
}

void drafter_free(struct drafter *drafter) {
    if (!drafter)
        return;
    lookup_free(drafter->lookup);
    free(drafter);
}

void drafter_append(struct drafter *drafter, int32_t token) {
    drafter->last_token = token;
    if (drafter->lookup)
        lookup_append(drafter->lookup, token);
    if (drafter->n_mtp_scored < drafter->n_mtp_guesses) {
        bool hit = drafter->mtp_guesses[drafter->n_mtp_scored++] == token;

        hit_rate_add(&drafter->mtp_rate, hit);
        if (!hit)
            drafter->n_mtp_guesses = 0;
    }
}

/* `cost` is what each guess adds to the time of the sequence's step, as a share of it, and
 * `batch_cost` what having any adds besides. */
static struct plan best_plan(const float *chances, size_t n_max, float batch_cost, float cost) {
    struct plan best = {0, SPEEDUP_MIN};
    float all_right = 1, n_tokens = 1;

    for (size_t n = 1; n <= n_max; n++) {
        all_right *= chances[n - 1];
        n_tokens += all_right;

        float speedup = n_tokens / (1 + batch_cost + (float)n * cost);
        if (speedup > best.speedup)
            best = (struct plan){n, speedup};
    }
    return best;
}

static int guess_with_mtp(struct drafter *drafter, struct sequence *sequence, int32_t *guesses,
                          size_t n, struct error *error) {
    int r = engine_draft(drafter->engine, sequence, drafter->last_token, guesses, n, error);

    if (r <= 0)
        return r;
    memcpy(drafter->mtp_guesses, guesses, (size_t)r * sizeof(*guesses));
    drafter->n_mtp_guesses = (size_t)r;
    drafter->n_mtp_scored = 0;
    return r;
}

/* Now and then makes a guess that is only scored, and not checked. Returns 0 or a failure. */
static int try_mtp(struct drafter *drafter, struct sequence *sequence, float cost,
                   struct error *error) {
    int32_t guess;

    drafter->mtp_trial_budget += MTP_TRIAL_SHARE;
    if (drafter->mtp_trial_budget < cost)
        return 0;
    drafter->mtp_trial_budget = 0;

    int r = guess_with_mtp(drafter, sequence, &guess, 1, error);
    return MIN(r, 0);
}

int drafter_guess(struct drafter *drafter, struct sequence *sequence, size_t n_sequences,
                  int32_t *guesses, size_t n_max, struct error *error) {
    size_t mtp_depth = drafter->has_mtp ? MIN(n_max, (size_t)MTP_DEPTH_MAX) : 0;
    float chances[DRAFT_TOKENS_MAX];

    n_max = MIN(n_max, (size_t)DRAFT_TOKENS_MAX);
    if (!drafter->lookup || !lookup_guess(drafter->lookup, n_max, guesses, chances))
        n_max = 0;
    if (drafter->mode == SPECULATION_MTP)
        return guess_with_mtp(drafter, sequence, guesses, mtp_depth, error);
    if (drafter->mode != SPECULATION_AUTO)
        return (int)n_max;

    /* Sequences that share a step pay less for it each, so a guess weighs more. */
    struct step_costs costs = engine_step_costs(drafter->engine, sequence_length(sequence));
    float own_share = (1 + (float)(n_sequences - 1) * costs.row) / (float)n_sequences;
    float batch_cost = n_sequences == 1 ? costs.batch : 0;
    struct plan by_lookup = best_plan(chances, n_max, batch_cost, costs.row / own_share);

    for (size_t i = 0; i < mtp_depth; i++)
        chances[i] = hit_rate_share(drafter->mtp_rate);
    struct plan by_mtp =
        best_plan(chances, mtp_depth, batch_cost, (costs.row + costs.draft) / own_share);

    if (by_mtp.speedup > by_lookup.speedup)
        return guess_with_mtp(drafter, sequence, guesses, by_mtp.n_guesses, error);
    if (by_lookup.n_guesses > 0 || mtp_depth == 0)
        return (int)by_lookup.n_guesses;
    return try_mtp(drafter, sequence, costs.draft / own_share, error);
}
