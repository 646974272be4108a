#include "inference/builder/rope.h"

#include <math.h>

#include "inference/program/program.h"

/* The pair that makes this many turns over the context that the model first learned. */
static double pair_that_turns(const struct rope *rope, double turns) {
    return rope->n_values * log(rope->original_context_length / (turns * 2 * M_PI)) /
           (2 * log((double)rope->base));
}

/* How much of the stretch a pair takes. YaRN (Peng et al., 2023) spares the fast ones. */
static double stretched_share(const struct rope *rope, size_t pair) {
    double first, last;

    if (rope->scaling != ROPE_SCALING_YARN)
        return rope->scaling == ROPE_SCALING_LINEAR;
    first = fmax(floor(pair_that_turns(rope, rope->beta_fast)), 0);
    last = fmin(ceil(pair_that_turns(rope, rope->beta_slow)), rope->n_values - 1);
    return fmin(fmax(((double)pair - first) / fmax(last - first, 0.001), 0), 1);
}

static double radians_per_position(const struct rope *rope, size_t pair) {
    double share = stretched_share(rope, pair);

    return pow(rope->base, -2.0 * (double)pair / rope->n_values) *
           (1 - share + share / rope->factor);
}

/* Each row is the one before it, turned a step. In doubles that drifts by less than a float can
 * show, and it is much quicker than a sine for each entry. */
void rope_fill(const struct rope *rope, const float *divisors, size_t n_positions, float *table) {
    struct {
        double cosine, sine;
    } steps[HEAD_SIZE_MAX / 2], turned[HEAD_SIZE_MAX / 2];
    size_t n_pairs = rope->n_values / 2;
    double magnitude = rope->magnitude;

    if (rope->scaling == ROPE_SCALING_YARN && rope->factor > 1)
        magnitude *= 1 + 0.1 * log((double)rope->factor);
    for (size_t i = 0; i < n_pairs; i++) {
        double radians = radians_per_position(rope, i) / divisors[i];

        steps[i].cosine = cos(radians);
        steps[i].sine = sin(radians);
        turned[i].cosine = magnitude;
        turned[i].sine = 0;
    }
    for (size_t position = 0; position < n_positions; position++)
        for (size_t i = 0; i < n_pairs; i++) {
            double cosine = turned[i].cosine, sine = turned[i].sine;

            *table++ = (float)cosine;
            *table++ = (float)sine;
            turned[i].cosine = cosine * steps[i].cosine - sine * steps[i].sine;
            turned[i].sine = cosine * steps[i].sine + sine * steps[i].cosine;
        }
}
