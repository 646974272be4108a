#include "inference/engine/costs.h"

#include <math.h>

/* docs/performance.md has the measurements that these come from. */
#define GPU_ROW_ARITHMETIC 0.02F
#define CPU_ROW_ARITHMETIC 0.4F
/* Chance only ever makes a step slower. So an estimate falls to any lower measurement at once, and
 * rises by at most this share of a step. */
#define RISE_MAX 0.05F

static void add_op(struct read_bytes *bytes, const struct op *op) {
    const struct op_product *product = op_product(op);

    for (size_t i = 0; product && i < product_n_matrices(product); i++)
        *(product->experts ? &bytes->experts : &bytes->shared) +=
            tensor_layer_bytes(product->matrices[i]) * product_slots_per_token(product);
    if (op->kind == OP_ATTENTION && op->attention.output && op->attention.window == 0)
        bytes->per_position += 2 * tensor_layer_bytes(op->attention.key_cache) / PAGE_TOKENS;
}

struct cost_model cost_model_of(const struct program *program, bool on_gpu) {
    struct cost_model model = {.row_arithmetic = on_gpu ? GPU_ROW_ARITHMETIC : CPU_ROW_ARITHMETIC};

    for (size_t i = 0; i < program->n_ops; i++)
        add_op(&model.step, &program->ops[i]);
    add_op(&model.step, &program->to_logits);
    for (size_t i = 0; i < program->n_draft_ops; i++)
        add_op(&model.draft, &program->draft_ops[i]);
    return model;
}

static float total_bytes(const struct read_bytes *bytes, float of_shared, size_t position) {
    return of_shared * (float)bytes->shared +
           (float)(bytes->experts + bytes->per_position * position);
}

struct step_costs costs_at(const struct cost_model *model, size_t position) {
    float step_bytes = total_bytes(&model->step, 1, position);

    return (struct step_costs){
        .batch = model->batch,
        .row = total_bytes(&model->step, model->row_arithmetic, position) / step_bytes,
        .draft = total_bytes(&model->draft, 1, position) / step_bytes,
    };
}

void cost_model_learn(struct cost_model *model, struct timed_step step, usec_t end_usec) {
    float usec_per_byte =
        (float)(end_usec - step.start_usec) / total_bytes(&model->step, 1, step.position);

    if (step.n_tokens == 1) {
        float most = model->usec_per_byte > 0 ? model->usec_per_byte * (1 + RISE_MAX) : INFINITY;

        model->usec_per_byte = MIN(usec_per_byte, most);
    } else if (step.n_tokens > 1 && model->usec_per_byte > 0) {
        float of_rows = (float)(step.n_tokens - 1) * costs_at(model, step.position).row;
        float batch = usec_per_byte / model->usec_per_byte - 1 - of_rows;

        model->batch = MAX(MIN(batch, model->batch + RISE_MAX), 0);
    }
}
