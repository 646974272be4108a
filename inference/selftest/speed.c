#include "inference/selftest/speed.h"

#include <math.h>

#include "common/units.h"
#include "inference/gpu/gpu.h"
#include "inference/selftest/synthetic.h"

#define ATTEMPTS 4
/* A GPU that takes this long over the trial would take many minutes over the full size. */
#define TRIAL_SECONDS_MAX 0.003

/* Feed-forward layers in Q4_K. At full size they are an 8B model's, and outgrow every cache. */
struct layers {
    uint32_t count, width, hidden, batch_size;
};

static const struct layers trial = {1, 256, 1024, 1}, full = {3, 4096, 14336, SPEED_MANY_TOKENS};

static int build(struct synthetic *s, const struct layers *layers) {
    const struct tensor *residual = synthetic_activation(s, layers->width);
    struct gated_op gated = {
        .product.input = synthetic_input(residual, synthetic_vector(s, layers->width)),
        .output = synthetic_activation(s, layers->hidden),
    };
    struct project_op down = {
        .product.input.rows = gated.output, .outputs = {residual}, .accumulate = true};
    const struct embed_op embed = {synthetic_matrix(s, TENSOR_F16, layers->width, 1, 1), residual};

    synthetic_op(s, &(struct op){OP_EMBED, .embed = embed});
    for (uint32_t i = 0; i < layers->count; i++) {
        for (size_t j = 0; j < 2; j++)
            gated.product.matrices[j] =
                synthetic_matrix(s, TENSOR_Q4_K, layers->width, layers->hidden, 1);
        down.product.matrices[0] =
            synthetic_matrix(s, TENSOR_Q4_K, layers->hidden, layers->width, 1);
        synthetic_op(s, &(struct op){OP_GATED, .gated = gated});
        synthetic_op(s, &(struct op){OP_PROJECT, .project = down});
    }
    return synthetic_finish(s, residual, 1);
}

/* Gives the fastest of a few steps, since the first pays for recording and for rising clocks. */
static int time_step(struct backend *gpu, uint32_t n_tokens, double *ret_seconds,
                     struct error *error) {
    static const int32_t tokens[SPEED_MANY_TOKENS];
    int r = 0;

    *ret_seconds = INFINITY;
    for (int i = 0; r >= 0 && i < ATTEMPTS; i++) {
        usec_t start_usec = now_usec(CLOCK_MONOTONIC);

        r = gpu->ops->evaluate(gpu, &LONE_BATCH(tokens, n_tokens, 0), error);
        if (r >= 0)
            r = gpu->ops->wait(gpu, error);
        *ret_seconds = fmin(*ret_seconds, usec_to_seconds(now_usec(CLOCK_MONOTONIC) - start_usec));
    }
    return r;
}

static int measure(struct device *device, const struct layers *layers, struct speed *ret,
                   struct error *error) {
    _cleanup_(synthetic_done) struct synthetic s;
    uint64_t n_weights = 3ULL * layers->count * layers->width * layers->hidden;
    double one = NAN, few = NAN, many = NAN;
    struct backend *gpu;

    synthetic_init(&s, layers->batch_size, layers->batch_size);
    if (build(&s, layers) < 0)
        return error_oom(error);
    int r = gpu_backend_new(&s.program, device, &(struct backend_options){0}, &gpu, error);
    if (r < 0)
        return r;

    if (layers->batch_size >= SPEED_MANY_TOKENS)
        r = time_step(gpu, SPEED_MANY_TOKENS, &many, error)
                ?: time_step(gpu, SPEED_FEW_TOKENS, &few, error);
    if (r >= 0)
        r = time_step(gpu, 1, &one, error);
    if (r >= 0)
        r = gpu->ops->measure_read(gpu, &ret->read_bytes_per_second, error);
    gpu->ops->free(gpu);

    ret->weight_bytes = tensor_row_bytes(TENSOR_Q4_K, layers->width) * (n_weights / layers->width);
    ret->one_bytes_per_second = (double)ret->weight_bytes / one;
    ret->few_bytes_per_second = (double)ret->weight_bytes / few;
    ret->many_flops = 2.0 * SPEED_MANY_TOKENS * (double)n_weights / many;
    return r;
}

int speed_measure(struct device *device, struct speed *ret, struct error *error) {
    int r = measure(device, &trial, ret, error);

    if (r < 0 || (double)ret->weight_bytes / ret->one_bytes_per_second > TRIAL_SECONDS_MAX)
        return r;
    return measure(device, &full, ret, error);
}
