#include "inference/builder/rope.h"

#include <math.h>

bool rope_source_equal(const struct rope_source *a, const struct rope_source *b) {
    const struct rope *x = &a->rope, *y = &b->rope;

    if (x->n_values != y->n_values || x->base != y->base || x->scaling != y->scaling ||
        x->factor != y->factor || x->magnitude != y->magnitude ||
        x->original_context_length != y->original_context_length || x->beta_fast != y->beta_fast ||
        x->beta_slow != y->beta_slow || x->truncates_ramp != y->truncates_ramp)
        return false;
    for (size_t i = 0; i < x->n_values / 2; i++)
        if (a->divisors[i] != b->divisors[i])
            return false;
    return true;
}

/* The index of the pair that makes this many turns over the original context length. */
static double pair_that_turns(const struct rope *rope, double turns) {
    return rope->n_values * log(rope->original_context_length / (turns * 2 * M_PI)) /
           (2 * log((double)rope->base));
}

/* The share of the context's stretch, from 0 to 1, that applies to a pair. YaRN (Peng et al., 2023)
 * leaves the pairs that turn fastest as they are. */
static double stretched_share(const struct rope *rope, size_t pair) {
    double first, last;

    if (rope->scaling != ROPE_SCALING_YARN)
        return rope->scaling == ROPE_SCALING_LINEAR;
    first = pair_that_turns(rope, rope->beta_fast);
    last = pair_that_turns(rope, rope->beta_slow);
    first = fmax(rope->truncates_ramp ? floor(first) : first, 0);
    last = fmin(rope->truncates_ramp ? ceil(last) : last, rope->n_values - 1);
    return fmin(fmax(((double)pair - first) / fmax(last - first, 0.001), 0), 1);
}

static double radians_per_position(const struct rope *rope, size_t pair) {
    double share = stretched_share(rope, pair);

    return pow(rope->base, -2.0 * (double)pair / rope->n_values) *
           (1 - share + share / rope->factor);
}

/* Computes each row by turning the previous row one step, which is much quicker than a sine for
 * each entry. The steps are in doubles, so their accumulated error is too small for a float to
 * show. */
void rope_compute_table(const struct tensor *tensor, void *out) {
    const struct rope_source *source = tensor->source;
    const struct rope *rope = &source->rope;
    float *table = out;
    struct {
        double cosine, sine;
    } steps[HEAD_SIZE_MAX / 2], turned[HEAD_SIZE_MAX / 2];
    size_t n_pairs = rope->n_values / 2;
    double magnitude = rope->magnitude;

    if (rope->scaling == ROPE_SCALING_YARN && rope->factor > 1)
        magnitude *= 1 + 0.1 * log((double)rope->factor);
    for (size_t i = 0; i < n_pairs; i++) {
        double radians = radians_per_position(rope, i) / source->divisors[i];

        steps[i].cosine = cos(radians);
        steps[i].sine = sin(radians);
        turned[i].cosine = magnitude;
        turned[i].sine = 0;
    }
    for (size_t position = 0; position < tensor->rows; position++)
        for (size_t i = 0; i < n_pairs; i++) {
            double cosine = turned[i].cosine, sine = turned[i].sine;

            *table++ = (float)cosine;
            *table++ = (float)sine;
            turned[i].cosine = cosine * steps[i].cosine - sine * steps[i].sine;
            turned[i].sine = cosine * steps[i].sine + sine * steps[i].cosine;
        }
}
