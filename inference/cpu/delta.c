/* Gated DeltaNet. A thread takes one head of one span through all of its tokens. */
#include <math.h>
#include <string.h>

#include "inference/cpu/step.h"

#define N_CONVOLVED (DELTA_VALUE + 1)

/* One value head of one sequence. */
struct head {
    const struct step *step;
    const struct delta_op *op;
    const struct batch_span *span;
    uint32_t index, size;
    float *ring;
    size_t columns[N_DELTA_INPUTS]; /* where its inputs start in their rows */
    /* The convolution's weights, turned so that vectors can run along a head. */
    float taps[N_CONVOLVED][DELTA_TAPS][DELTA_HEAD_SIZE_MAX];
    /* The convolution's last inputs, at their position modulo DELTA_TAPS. */
    float window[N_CONVOLVED][DELTA_TAPS][DELTA_HEAD_SIZE_MAX];
};

static float *state_row(const struct head *head, const struct tensor *state) {
    return (float *)head->step->addresses[state->index] +
           ((size_t)head->span->slot * state->rows + head->index) * state->columns;
}

static void head_locate(struct head *head) {
    const struct delta_op *op = head->op;
    uint32_t n_sharers = op->n_value_heads / op->n_key_heads;
    size_t key_head = op->interleaved ? head->index % op->n_key_heads : head->index / n_sharers;
    size_t sharer = op->interleaved ? head->index / op->n_key_heads : head->index % n_sharers;
    const size_t convolved_heads[] = {key_head, op->n_key_heads + key_head,
                                      2 * op->n_key_heads + head->index};

    head->ring = state_row(head, op->rings);
    for (size_t k = 0; k < N_DELTA_INPUTS; k++)
        head->columns[k] = op->inputs[k].first + key_head * op->inputs[k].key_head_step +
                           sharer * op->inputs[k].sharer_step;
    for (size_t k = 0; k < N_CONVOLVED; k++) {
        const float *weights =
            (const float *)op->convolution->data + convolved_heads[k] * head->size * DELTA_TAPS;

        for (size_t i = 0; i < head->size; i++)
            for (size_t j = 0; j < DELTA_TAPS; j++)
                head->taps[k][j][i] = weights[i * DELTA_TAPS + j];
    }
}

static float *ring_input(const struct head *head, enum delta_input input, uint32_t position) {
    size_t start = input <= DELTA_BETA ? input * head->size : DELTA_BETA * head->size + 1;

    return head->ring + DELTA_ENTRY_START(head->size, position) + start;
}

static size_t batch_row(const struct head *head, uint32_t position) {
    return head->span->first_row + position - head->span->position;
}

/* A position before the span has its inputs in the ring. */
static const float *input_at(const struct head *head, enum delta_input input, uint32_t position) {
    if (position < head->span->position)
        return ring_input(head, input, position);
    return step_row(head->step, head->op->inputs[input].rows, batch_row(head, position)) +
           head->columns[input];
}

static void window_load(struct head *head, uint32_t position) {
    for (size_t k = 0; k < N_CONVOLVED; k++)
        memcpy(head->window[k][position % DELTA_TAPS], input_at(head, k, position),
               head->size * sizeof(float));
}

/* values *= silu(gates), over whole strips. */
static void apply_silu(const struct head *head, float *values, const float *gates) {
    for (size_t i = 0; i < head->size; i += TILE_ROWS)
        head->step->cpu->kernels->gate(gate_curve_of(ACTIVATION_SILU), values + i, gates + i);
}

static void convolve(const struct head *head, size_t input, uint32_t position, float *out) {
    float sums[DELTA_HEAD_SIZE_MAX] = {0};

    for (size_t j = 0; j < DELTA_TAPS; j++)
        for (size_t i = 0; i < DELTA_HEAD_SIZE_MAX; i++)
            sums[i] +=
                head->taps[input][j][i] * head->window[input][(position + 1 + j) % DELTA_TAPS][i];
    for (size_t i = 0; i < DELTA_HEAD_SIZE_MAX; i++)
        out[i] = 1;
    apply_silu(head, out, sums);
}

static void chunk_add(struct head *head, uint32_t position, struct delta_chunk *chunk) {
    const float *rates = head->op->decay_rates->data, *biases = head->op->alpha_biases->data;
    float alpha = *input_at(head, DELTA_ALPHA, position) + biases[head->index];
    size_t t = chunk->n_tokens++;

    window_load(head, position);
    for (size_t k = 0; k < N_CONVOLVED; k++)
        convolve(head, k, position, chunk->inputs[t][k]);
    chunk->betas[t] = 1 / (1 + expf(-*input_at(head, DELTA_BETA, position)));
    chunk->decays[t] = expf(rates[head->index] * (alpha > 20 ? alpha : log1pf(expf(alpha))));
}

static void write_output(const struct head *head, uint32_t position, float *values) {
    float gates[DELTA_HEAD_SIZE_MAX] = {0};

    memcpy(gates, input_at(head, DELTA_GATE, position), head->size * sizeof(float));
    rms_norm(values, head->op->norm, head->op->epsilon, values);
    apply_silu(head, values, gates);
    memcpy(step_row(head->step, head->op->output, batch_row(head, position)) +
               (size_t)head->index * head->size,
           values, head->size * sizeof(float));
}

/* Takes the matrix through the positions from `first` up to `end`, `n_at_once` at a time. */
static void advance(struct head *head, float *matrix, uint32_t first, uint32_t end,
                    uint32_t n_at_once) {
    _Alignas(64) struct delta_chunk chunk;

    chunk.head_size = head->size;
    for (; first < end; first += chunk.n_tokens) {
        for (chunk.n_tokens = 0; chunk.n_tokens < MIN(n_at_once, end - first);)
            chunk_add(head, first + chunk.n_tokens, &chunk);
        head->step->cpu->kernels->delta(&chunk, matrix);
        for (uint32_t t = 0; t < chunk.n_tokens; t++)
            if (first + t >= head->span->position)
                write_output(head, first + t, chunk.outputs[t]);
    }
}

static void ring_store(const struct head *head, uint32_t first, uint32_t end) {
    for (uint32_t position = first; position < end; position++)
        for (size_t k = 0; k <= DELTA_ALPHA; k++)
            memcpy(ring_input(head, k, position), input_at(head, k, position),
                   (k < N_CONVOLVED ? head->size : 1) * sizeof(float));
}

/* Brings the stored matrix and the window up to the start of the span. */
static void catch_up(struct head *head, float *matrix) {
    uint32_t start = head->span->position, n_waiting = 0;

    if (start == 0)
        memset(matrix, 0, head->op->matrices->columns * sizeof(*matrix));
    else if (head->ring[0] < (float)start)
        n_waiting =
            (uint32_t)fminf((float)start - fmaxf(head->ring[0], 0), DELTA_SHORT_SPAN_MAX - 1);
    for (uint32_t back = 1; back < DELTA_TAPS && back <= start - n_waiting; back++)
        window_load(head, start - n_waiting - back);
    advance(head, matrix, start - n_waiting, start, 1);
}

/* A short span goes token by token, so that each row has the bits that decoding would give it. */
static void run_head(struct head *head) {
    uint32_t start = head->span->position, end = start + head->span->n_tokens;
    bool is_short = head->span->n_tokens <= DELTA_SHORT_SPAN_MAX;
    uint32_t settled = is_short ? start + 1 : end;
    float *matrix = state_row(head, head->op->matrices);

    head_locate(head);
    catch_up(head, matrix);
    advance(head, matrix, start, settled, DELTA_CHUNK);
    if (settled < end) {
        _Alignas(64) float copy[DELTA_MATRIX_VALUES(DELTA_HEAD_SIZE_MAX)];

        memcpy(copy, matrix, head->op->matrices->columns * sizeof(*matrix));
        advance(head, copy, settled, end, 1);
    }
    ring_store(head, is_short ? start : end - (DELTA_TAPS - 1), end);
    head->ring[0] = (float)settled;
}

static void run_heads(const void *job, size_t begin, size_t end) {
    const struct step *step = job;
    const struct delta_op *op = &step->op->delta;

    for (size_t item = begin; item < end; item++)
        run_head(&(struct head){
            .step = step,
            .op = op,
            .span = &step->batch->spans[item % step->batch->n_spans],
            .index = (uint32_t)(item / step->batch->n_spans),
            .size = op->head_size,
        });
}

static void run_delta(const struct step *step) {
    pool_run(step->cpu->pool, run_heads, step,
             (size_t)step->batch->n_spans * step->op->delta.n_value_heads);
}

const struct cpu_op cpu_delta = {.run = run_delta};
