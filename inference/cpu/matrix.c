/* The operations that multiply by matrices. The threads divide the tiles of rows among themselves,
 * so each result is summed by one thread in a fixed order, however many threads there are. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "inference/cpu/step.h"

/* In a batch of up to so many, a token's results have the bits that they would have alone. So
 * neither other sequences nor drafts change a reply. */
#define FEW_TOKENS_MAX 32

/* A slot is a token together with one of its experts, numbered token * n_used + j. cpu.slots holds
 * the slots sorted by expert, and a share is the part of that array for one expert. A plain matrix
 * counts as a single expert that every token uses. */
struct expert_share {
    uint32_t expert, first, count;
};

struct job {
    struct step step;
    const struct op_product *product;
    size_t n_columns;       /* of the matrices */
    size_t slots_per_input; /* a token's experts all see one input, or each has its own */
    bool rounds;            /* some matrix is quantised, so it needs the input in 8 bits */
    struct expert_share shares[EXPERTS_MAX];
    size_t n_shares;
};

typedef float tile_results[TILE_INPUTS][TILE_ROWS];

static size_t tile_count(const struct tensor *matrix) {
    return matrix ? DIV_ROUND_UP(matrix->rows, TILE_ROWS) : 0;
}

static size_t tile_height(const struct tensor *matrix, size_t row) {
    return MIN(matrix->rows - row, TILE_ROWS);
}

static const float *given_input(const struct job *job, size_t index) {
    return step_input(&job->step, &job->product->input, 0) + index * job->n_columns;
}

static float *normed_input(const struct job *job, size_t index) {
    return job->step.cpu->normed + index * job->n_columns;
}

static const float *float_input(const struct job *job, size_t index) {
    return job->product->input.norm ? normed_input(job, index) : given_input(job, index);
}

/* A precise product rounds each input to two terms: the usual one, and what that one missed. */
static size_t terms_per_input(const struct op_product *product) {
    return product->precise ? 2 : 1;
}

/* The distance from one rounded input to the next. As an odd multiple of 512, it spreads the inputs
 * over all sets of the cache. Near a multiple of 4,096 they would push each other out. */
static size_t rounded_stride_bytes(size_t n_columns) {
    size_t size_bytes = DIV_ROUND_UP(n_columns, SUPERBLOCK_VALUES) * sizeof(struct rounded);

    return (DIV_ROUND_UP(size_bytes, 512) | 1) * 512;
}

static struct rounded *rounded_input(const struct job *job, size_t index, size_t term) {
    size_t number = index * terms_per_input(job->product) + term;

    return (void *)(job->step.cpu->rounded + number * rounded_stride_bytes(job->n_columns));
}

static void round_remainder(const struct job *job, size_t index) {
    for (size_t s = 0; s * SUPERBLOCK_VALUES < job->n_columns; s++) {
        const float *values = float_input(job, index) + s * SUPERBLOCK_VALUES;
        const struct rounded *first = rounded_input(job, index, 0) + s;
        size_t n = MIN(job->n_columns - s * SUPERBLOCK_VALUES, SUPERBLOCK_VALUES);
        float rest[SUPERBLOCK_VALUES];

        for (size_t i = 0; i < n; i++)
            rest[i] = values[i] - rounded_value(first, i);
        job->step.cpu->kernels->round(rest, n, rounded_input(job, index, 1) + s);
    }
}

static void prepare_inputs(const void *userdata, size_t begin, size_t end) {
    const struct job *job = userdata;
    const struct op_input *input = &job->product->input;

    for (size_t i = begin; i < end; i++) {
        if (input->norm)
            rms_norm(given_input(job, i), input->norm, input->epsilon, normed_input(job, i));
        if (job->rounds)
            job->step.cpu->kernels->round(float_input(job, i), job->n_columns,
                                          rounded_input(job, i, 0));
        if (job->rounds && job->product->precise)
            round_remainder(job, i);
    }
}

/* Sorts the slots by expert, with a counting sort, and makes a share for each expert in use. */
static void share_out(struct job *job, size_t n_slots) {
    const struct op_product *product = job->product;
    const int32_t *experts = product->experts ? job->step.addresses[product->experts->index] : NULL;
    uint32_t next[EXPERTS_MAX] = {0}, first = 0;

    for (size_t p = 0; p < n_slots; p++)
        next[experts ? experts[p] : 0]++;
    job->n_shares = 0;
    for (uint32_t expert = 0; expert < product->matrices[0]->depth; expert++) {
        uint32_t count = next[expert];

        if (count > 0)
            job->shares[job->n_shares++] = (struct expert_share){expert, first, count};
        next[expert] = first;
        first += count;
    }
    for (size_t p = 0; p < n_slots; p++)
        job->step.cpu->slots[next[experts ? experts[p] : 0]++] = (uint32_t)p;
}

static bool has_quantized_matrix(const struct op_product *product) {
    for (size_t i = 0; i < product_n_matrices(product); i++)
        if (tensor_type_is_quantized(product->matrices[i]->type))
            return true;
    return false;
}

static void job_start(struct job *job, const struct step *step) {
    const struct op_product *product = op_product(step->op);
    size_t inputs_per_token = product->input.rows->columns / product->matrices[0]->columns;

    job->step = *step;
    job->product = product;
    job->n_columns = product->matrices[0]->columns;
    job->slots_per_input = product_slots_per_token(product) / inputs_per_token;
    job->rounds = has_quantized_matrix(product);

    share_out(job, (size_t)step->batch->n_tokens * product_slots_per_token(product));
    pool_run(step->cpu->pool, prepare_inputs, job, step->batch->n_tokens * inputs_per_token);
}

/* Moves as many slots as one kernel call can take from the front of `rest` to `ret`. Returns false
 * if none were left. */
static bool share_take(const struct job *job, struct expert_share *rest, struct expert_share *ret) {
    *ret = *rest;
    ret->count = MIN(rest->count, TILE_INPUTS / terms_per_input(job->product));
    rest->first += ret->count;
    rest->count -= ret->count;
    return ret->count > 0;
}

static size_t slot_at(const struct job *job, struct expert_share share, size_t i) {
    return job->step.cpu->slots[share.first + i];
}

static void add_scaled(float *restrict sums, const float *restrict values, float scale, size_t n) {
    /* With a constant count, compilers use vectors at any level of optimisation. */
    if (n == TILE_ROWS)
        for (size_t i = 0; i < TILE_ROWS; i++)
            sums[i] += scale * values[i];
    else
        for (size_t i = 0; i < n; i++)
            sums[i] += scale * values[i];
}

static void copy_rows(float *to, const float *from, size_t n) {
    /* For a count that it does not know, gcc uses a string instruction, which is slow to start. */
    if (n == TILE_ROWS)
        memcpy(to, from, TILE_ROWS * sizeof(*to));
    else
        memcpy(to, from, n * sizeof(*to));
}

/* An output is often in another core's cache. Asking for it before the product hides the wait. */
static void prefetch_output(const float *out) {
    __builtin_prefetch(out, 1);
    __builtin_prefetch(out + TILE_ROWS / 2, 1);
}

/* The bias is optional. */
static void multiply_tile(const struct job *job, const struct tensor *matrix,
                          const struct tensor *bias, size_t row, struct expert_share share,
                          tile_results results) {
    size_t row_bytes = tensor_row_bytes(matrix->type, matrix->columns);
    bool quantized = tensor_type_is_quantized(matrix->type);
    const struct tile tile = {
        .type = matrix->type,
        .data = (const uint8_t *)matrix->data + weight_layer_offset(matrix, share.expert) +
                row * row_bytes,
        .row_bytes = row_bytes,
        .n_rows = tile_height(matrix, row),
        .n_columns = matrix->columns,
    };
    size_t n_terms = quantized ? terms_per_input(job->product) : 1;
    const void *inputs[TILE_INPUTS];

    assert(share.count > 0);
    for (size_t i = 0; i < share.count; i++) {
        size_t index = slot_at(job, share, i) / job->slots_per_input;

        for (size_t term = 0; term < n_terms; term++)
            inputs[term * share.count + i] =
                quantized ? (const void *)rounded_input(job, index, term) : float_input(job, index);
    }
    if (job->step.batch->n_tokens <= FEW_TOKENS_MAX)
        job->step.cpu->kernels->multiply_few(&tile, inputs, n_terms * share.count, results);
    else
        job->step.cpu->kernels->multiply(&tile, inputs, n_terms * share.count, results);

    for (size_t i = 0; i < share.count; i++) {
        if (n_terms == 2)
            add_scaled(results[i], results[share.count + i], 1, tile.n_rows);
        if (bias)
            add_scaled(results[i],
                       (const float *)bias->data + (size_t)share.expert * matrix->rows + row, 1,
                       tile.n_rows);
    }
}

static void project_tile(const struct job *job, size_t m, size_t row, struct expert_share share) {
    const struct project_op *op = &job->step.op->project;
    const struct tensor *matrix = op->product.matrices[m];
    const float *weights = op->product.experts ? step_row(&job->step, op->expert_weights, 0) : NULL;
    size_t n_rows = tile_height(matrix, row);
    _Alignas(64) tile_results results;
    float *outs[TILE_INPUTS];

    for (size_t i = 0; i < share.count; i++) {
        size_t token = slot_at(job, share, i) / product_slots_per_token(&op->product);

        outs[i] = step_row(&job->step, op->outputs[m], token) + row;
        prefetch_output(outs[i]);
    }
    multiply_tile(job, matrix, op->biases[m], row, share, results);
    for (size_t i = 0; i < share.count; i++) {
        if (weights || op->accumulate)
            add_scaled(outs[i], results[i], weights ? weights[slot_at(job, share, i)] : 1, n_rows);
        else
            copy_rows(outs[i], results[i], n_rows);
    }
}

/* The items are the tiles of each matrix in turn. All experts add to the same outputs, so a tile
 * stays with one thread for all of them. */
static void project_tiles(const void *userdata, size_t begin, size_t end) {
    const struct job *job = userdata;
    const struct tensor *const *matrices = job->product->matrices;

    for (size_t s = 0; s < job->n_shares; s++)
        for (size_t item = begin; item < end; item++) {
            struct expert_share rest = job->shares[s], share;
            size_t m = 0, tile = item;

            while (tile >= tile_count(matrices[m]))
                tile -= tile_count(matrices[m++]);
            while (share_take(job, &rest, &share))
                project_tile(job, m, tile * TILE_ROWS, share);
        }
}

static void run_project(const struct step *step) {
    const struct project_op *op = &step->op->project;
    size_t n_tiles = 0;
    struct job job;

    if (op->product.experts && !op->accumulate)
        memset(step_row(step, op->outputs[0], 0), 0,
               sizeof(float) * step->batch->n_tokens * op->outputs[0]->columns);
    job_start(&job, step);
    for (size_t m = 0; m < OP_MATRICES_MAX; m++)
        n_tiles += tile_count(job.product->matrices[m]);
    pool_run(step->cpu->pool, project_tiles, &job, n_tiles);
}

/* The first matrix stores its results, the gates, in the output. The second reads them there, and
 * joins them with its own results. */
static void gated_tile(const struct job *job, size_t m, size_t row, struct expert_share share) {
    const struct gated_op *op = &job->step.op->gated;
    const struct tensor *matrix = op->product.matrices[m];
    size_t n_rows = tile_height(matrix, row);
    _Alignas(64) tile_results results;
    float *first = step_row(&job->step, op->output, 0) + row, padded[TILE_ROWS] = {0};

    for (size_t i = 0; i < share.count; i++)
        prefetch_output(first + slot_at(job, share, i) * matrix->rows);
    multiply_tile(job, matrix, op->biases[m], row, share, results);
    for (size_t i = 0; i < share.count; i++) {
        float *out = first + slot_at(job, share, i) * matrix->rows;

        if (m == 1)
            job->step.cpu->kernels->gate(
                gate_curve_of(op->activation), results[i],
                n_rows == TILE_ROWS ? out : memcpy(padded, out, n_rows * sizeof(*out)));
        copy_rows(out, results[i], n_rows);
    }
}

/* The items are the tiles of each share in turn. All gate tiles come before all up tiles, because
 * memory is read much faster from one matrix at a time. */
static void gated_tiles(const void *userdata, size_t begin, size_t end) {
    const struct job *job = userdata;
    size_t n_tiles = DIV_ROUND_UP(job->product->matrices[0]->rows, TILE_ROWS);

    for (size_t m = 0; m < 2; m++)
        for (size_t item = begin; item < end; item++) {
            struct expert_share rest = job->shares[item / n_tiles], share;

            while (share_take(job, &rest, &share))
                gated_tile(job, m, item % n_tiles * TILE_ROWS, share);
        }
}

static void run_gated(const struct step *step) {
    struct job job;

    job_start(&job, step);
    pool_run(step->cpu->pool, gated_tiles, &job,
             job.n_shares * tile_count(job.product->matrices[0]));
}

static void route_token(const struct step *step, size_t token, const float *scores) {
    const struct route_op *op = &step->op->route;
    size_t n_used = op->experts->columns;
    int32_t *experts = (int32_t *)step->addresses[op->experts->index] + token * n_used;
    float *weights = step_row(step, op->weights, token), total = 0;
    struct scored_token best[EXPERTS_USED_MAX];

    scored_tokens_select(scores, op->product.matrices[0]->rows, best, n_used);
    for (size_t j = 0; j < n_used; j++) {
        experts[j] = best[j].token;
        weights[j] = expf(best[j].logit - best[0].logit);
        total += weights[j];
    }
    for (size_t j = 0; j < n_used; j++) {
        weights[j] /= total;
        if (op->scales)
            weights[j] *= ((const float *)op->scales->data)[experts[j]];
    }
}

static void route_tokens(const void *userdata, size_t begin, size_t end) {
    const struct job *job = userdata;
    const struct tensor *router = job->product->matrices[0];
    _Alignas(64) tile_results results;
    float scores[EXPERTS_MAX];

    for (size_t token = begin; token < end; token++) {
        for (size_t row = 0; row < router->rows; row += TILE_ROWS) {
            multiply_tile(job, router, job->step.op->route.bias, row,
                          (struct expert_share){0, (uint32_t)token, 1}, results);
            memcpy(scores + row, results[0], tile_height(router, row) * sizeof(*scores));
        }
        route_token(&job->step, token, scores);
    }
}

static void run_route(const struct step *step) {
    struct job job;

    job_start(&job, step);
    pool_run(step->cpu->pool, route_tokens, &job, step->batch->n_tokens);
}

static void plan_product(const struct op *op, uint32_t n_tokens,
                         struct cpu_scratch_counts *counts) {
    const struct op_product *product = op_product(op);
    uint64_t n_values = (uint64_t)n_tokens * product->input.rows->columns;
    uint64_t n_columns = product->matrices[0]->columns;

    if (product->input.norm)
        counts->normed = MAX(counts->normed, n_values);
    if (has_quantized_matrix(product))
        counts->rounded_bytes =
            MAX(counts->rounded_bytes,
                n_values / n_columns * terms_per_input(product) * rounded_stride_bytes(n_columns));
    counts->slots = MAX(counts->slots, (uint64_t)n_tokens * EXPERTS_USED_MAX);
}

const struct cpu_op cpu_project = {plan_product, run_project};
const struct cpu_op cpu_gated = {plan_product, run_gated};
const struct cpu_op cpu_route = {plan_product, run_route};
