#include "inference/selftest/reference.h"

#include <math.h>

#include "inference/cpu/cpu.h"

struct reference {
    const struct program *program;
    double tie_share;
    struct cpu *cpu;
    void **addresses; /* by tensor.index, and then that of the scores */
    /* For each route among program.ops, the widest range of any token's scores so far. A single
     * token's range would not do, because all its scores may nearly tie. */
    float *ranges;
};

int reference_new(const struct program *program, unsigned n_threads, double tie_share,
                  struct reference **ret, struct error *error) {
    _cleanup_(reference_freep) struct reference *self = calloc(1, sizeof(*self));
    size_t scores_bytes = (size_t)program->batch_size * EXPERTS_MAX * sizeof(float);

    if (!self)
        return error_oom(error);
    self->program = program;
    self->tie_share = tie_share;
    self->addresses = (void **)calloc(program->n_tensors + 1, sizeof(*self->addresses));
    self->ranges = calloc(program->n_ops, sizeof(*self->ranges));
    if (!self->addresses || !self->ranges)
        return error_oom(error);

    for (size_t i = 0; i <= program->n_tensors; i++) {
        const struct tensor *tensor = i < program->n_tensors ? program->tensors[i] : NULL;

        if (tensor && tensor->role == ROLE_WEIGHT)
            continue;
        self->addresses[i] = malloc(tensor ? tensor->bytes : scores_bytes);
        if (!self->addresses[i])
            return error_oom(error);
    }

    int r = cpu_new(program, n_threads, &self->cpu, error);
    if (r < 0)
        return r;
    *ret = TAKE_PTR(self);
    return 0;
}

void reference_free(struct reference *reference) {
    if (!reference)
        return;
    cpu_free(reference->cpu);
    for (size_t i = 0; reference->addresses && i <= reference->program->n_tensors; i++)
        free(reference->addresses[i]);
    free((void *)reference->addresses);
    free(reference->ranges);
    free(reference);
}

/* Returns a row for each token, with a score for each expert. */
static const float *score_experts(struct reference *self, const struct route_op *route,
                                  const struct batch *batch) {
    const struct tensor scores = {
        .index = self->program->n_tensors,
        .role = ROLE_ACTIVATION,
        .type = TENSOR_F32,
        .columns = route->product.matrices[0]->rows,
    };
    const struct op project = {OP_PROJECT, .project = {route->product, {route->bias}, {&scores}}};

    cpu_run(self->cpu, &project, batch, self->addresses);
    return self->addresses[scores.index];
}

static float range_of(const float *values, size_t n) {
    float low = values[0], high = values[0];

    for (size_t i = 1; i < n; i++) {
        low = MIN(low, values[i]);
        high = MAX(high, values[i]);
    }
    return high - low;
}

/* Checks the experts that the other back end chose for one token, adopts them, and computes their
 * weights from the reference's own scores. */
static int follow_token(struct reference *self, const struct route_op *route, size_t token,
                        const float *scores, const int32_t *chosen, double tie,
                        struct error *error) {
    size_t n_experts = route->product.matrices[0]->rows, n_used = route->experts->columns;
    int32_t *experts = (int32_t *)self->addresses[route->experts->index] + token * n_used;
    float *weights = (float *)self->addresses[route->weights->index] + token * n_used;
    const float *scales = route->scales ? route->scales->data : NULL;
    struct scored_token best[EXPERTS_USED_MAX];
    bool taken[EXPERTS_MAX] = {0};
    float total = 0;

    scored_tokens_select(scores, n_experts, best, n_used);
    for (size_t j = 0; j < n_used; j++) {
        size_t expert = (uint32_t)chosen[j];

        if (expert >= n_experts || taken[expert] || fabsf(scores[expert] - best[j].logit) > tie)
            return error_set(
                error, EIO,
                "it chose expert %d where %s clearly chooses %d, so it went wrong there or before",
                chosen[j], route->product.matrices[0]->name, best[j].token);
        taken[expert] = true;
        experts[j] = chosen[j];
        weights[j] = expf(scores[expert] - best[0].logit);
        total += weights[j];
    }
    for (size_t j = 0; j < n_used; j++)
        weights[j] *= (scales ? scales[experts[j]] : 1) / total;
    return 0;
}

static int follow_route(struct reference *self, size_t index, struct backend *other,
                        const struct batch *batch, struct error *error) {
    const struct route_op *route = &self->program->ops[index].route;
    size_t n_experts = route->product.matrices[0]->rows, n_used = route->experts->columns;
    const float *scores = score_experts(self, route, batch);
    float *range = &self->ranges[index];
    const void *chosen;

    for (size_t t = 0; t < batch->n_tokens; t++)
        *range = fmaxf(*range, range_of(scores + t * n_experts, n_experts));

    int r = other->ops->activation(other, route->experts, &chosen, error);
    for (size_t t = 0; r >= 0 && t < batch->n_tokens; t++)
        r = follow_token(self, route, t, scores + t * n_experts,
                         (const int32_t *)chosen + t * n_used, self->tie_share * *range, error);
    return r;
}

int reference_follow(struct reference *reference, struct backend *other, const struct batch *batch,
                     const float **ret_logits, struct error *error) {
    const struct program *program = reference->program;
    int r = 0;

    for (size_t i = 0; r >= 0 && i < program->n_ops; i++)
        if (program->ops[i].kind == OP_ROUTE)
            r = follow_route(reference, i, other, batch, error);
        else
            cpu_run(reference->cpu, &program->ops[i], batch, reference->addresses);
    if (r < 0)
        return r;

    *ret_logits = cpu_logits(reference->cpu, program, batch->n_tokens - 1, 1, reference->addresses);
    return 0;
}
