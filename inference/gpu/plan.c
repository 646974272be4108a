#include "inference/gpu/plan.h"

#include "common/text.h"
#include "inference/gpu/repack.h"
#include "kernels/gpu/arguments.h"

/* Each tensor starts on a line of every cache. */
#define TENSOR_ALIGNMENT 256

static int parse_kind(const char *name, size_t length, unsigned *kinds) {
    for (enum op_kind kind = 0; kind < N_OP_KINDS; kind++) {
        const char *known = op_kind_name(kind);

        if (strlen(known) == length && memcmp(name, known, length) == 0) {
            *kinds |= 1U << kind;
            return 0;
        }
    }
    return -EINVAL;
}

static int parse_kinds(const char *list, unsigned *ret, struct error *error) {
    *ret = streq(list, "all") ? ALL_OP_KINDS : 0;
    if (*ret)
        return 0;

    for (const char *name = list; *name; name += strspn(name, ",")) {
        size_t length = strcspn(name, ",");

        if (parse_kind(name, length, ret) < 0) {
            _cleanup_buffer_ struct buffer known = {0};

            for (enum op_kind kind = 0; kind < N_OP_KINDS; kind++)
                buffer_printf(&known, "%s%s", kind ? "," : "", op_kind_name(kind));
            return error_set(error, EINVAL, "BERTH_CPU_OPS is \"%s\", but takes all or some of %s",
                             list, buffer_string(&known));
        }
        name += length;
    }
    return 0;
}

int gpu_settings_read(struct gpu_settings *ret, struct error *error) {
    *ret = (struct gpu_settings){
        .no_graphs = streq(getenv("BERTH_GPU_GRAPHS") ?: "", "0"),
        .trace = streq(getenv("BERTH_TRACE_OPS") ?: "", "1"),
    };
    return parse_kinds(getenv("BERTH_CPU_OPS") ?: "", &ret->cpu_kinds, error);
}

const struct op *program_op_at(const struct program *program, size_t index) {
    if (index < program->n_ops)
        return &program->ops[index];
    if (index == program->n_ops)
        return &program->to_logits;
    return index == program->n_ops + 1 ? &program->to_hidden : NULL;
}

const char *op_lacks_kernel(const struct op *op) {
    const struct tensor *matrix = op->matrices[0];

    if (matrix && matrix->columns % 4 != 0)
        return "its rows are not a multiple of 4 weights long";
    if (matrix && matrix->columns > MATVEC_COLUMNS_MAX)
        return "its rows do not fit in shared memory";
    return NULL;
}

bool op_runs_on_gpu(const struct op *op, const struct gpu_settings *settings) {
    return !(settings->cpu_kinds & 1U << op->kind) && !op_lacks_kernel(op);
}

static void need_scratch(struct plan *plan, enum scratch which, uint64_t bytes) {
    plan->scratch_bytes[which] = MAX(plan->scratch_bytes[which], bytes);
}

static void plan_product_scratch(struct plan *plan, const struct op *op, uint64_t n_tokens) {
    const struct tensor *matrix = op->matrices[0];
    uint64_t n_slots = n_tokens * op_slots_per_token(op);
    uint64_t n_inputs = op->kind == OP_PROJECT ? n_slots : n_tokens;

    need_scratch(plan, SCRATCH_HALVES,
                 n_inputs * ROUND_UP((uint64_t)matrix->columns, MATMUL_STEP) * sizeof(uint16_t));
    need_scratch(plan, SCRATCH_HALF_SCALES, n_inputs * sizeof(float));
    if (op->kind == OP_ROUTE || (op->kind == OP_PROJECT && op->experts))
        need_scratch(plan, SCRATCH_PRODUCT, n_slots * matrix->rows * sizeof(float));
    if (op->experts) {
        need_scratch(plan, SCRATCH_LIST_COUNTS, matrix->depth * sizeof(uint32_t));
        need_scratch(plan, SCRATCH_LIST_SLOTS, matrix->depth * n_tokens * sizeof(uint32_t));
    }
}

static void plan_scratch(struct plan *plan, const struct program *program, const struct op *op) {
    need_scratch(plan, SCRATCH_BATCH, sizeof(struct batch_state));

    if (op == &program->to_logits) {
        /* Each pass leaves at most half as many keys as the last, and those of two are live. */
        uint64_t n_blocks = DIV_ROUND_UP(op->matrices[0]->rows, SELECT_SPAN);

        need_scratch(plan, SCRATCH_KEYS, 2 * n_blocks * SELECT_WANTED_MAX * sizeof(uint64_t));
    } else if (op->kind == OP_ATTENTION) {
        uint64_t n_parts = (uint64_t)op->attention.n_heads * ATTENTION_SPLITS_MAX;

        need_scratch(plan, SCRATCH_SPLIT_VALUES, n_parts * op->attention.head_size * sizeof(float));
        need_scratch(plan, SCRATCH_SPLIT_STATES, n_parts * sizeof(struct softmax_state));
    } else if (op->kind != OP_EMBED && op->kind != OP_NORM) {
        plan_product_scratch(plan, op, program->batch_size);
    }
}

static void plan_operands(struct plan *plan, const struct op *op, bool on_gpu) {
    struct operand operands[OP_OPERANDS_MAX];
    size_t n_operands = op_operands(op, operands);

    for (size_t i = 0; i < n_operands; i++) {
        const struct tensor *tensor = operands[i].tensor;
        enum tensor_home *home = &plan->tensors[tensor->index].home;

        if (tensor->role == ROLE_ACTIVATION)
            *home = on_gpu && *home != HOME_SHARED ? HOME_PRIVATE : HOME_SHARED;
        else if (on_gpu)
            *home = HOME_RESIDENT;
        else if (tensor->role == ROLE_STATE)
            *home = HOME_HOST;
    }
    for (size_t i = 0; on_gpu && i < OP_MATRICES_MAX && op->matrices[i]; i++)
        plan->tensors[op->matrices[i]->index].packed = true;
}

static void place_tensors(struct plan *plan, const struct program *program, enum tensor_role role) {
    for (size_t i = 0; i < program->n_tensors; i++) {
        const struct tensor *tensor = program->tensors[i];
        struct tensor_plan *planned = &plan->tensors[i];

        if (tensor->role != role)
            continue;
        planned->bytes = tensor->bytes;
        if (planned->packed)
            planned->bytes = (uint64_t)tensor->depth * tensor->rows *
                             packed_row_bytes(tensor->type, tensor->columns);
        if (planned->home == HOME_RESIDENT) {
            planned->offset_bytes = plan->resident_bytes;
            plan->resident_bytes += ROUND_UP(planned->bytes, TENSOR_ALIGNMENT);
        }
    }
}

int plan_make(const struct program *program, const struct gpu_settings *settings,
              struct plan *ret) {
    struct plan plan = {.tensors = calloc(program->n_tensors, sizeof(*plan.tensors))};
    const struct op *op;

    if (!plan.tensors)
        return -ENOMEM;

    for (size_t i = 0; (op = program_op_at(program, i)); i++) {
        bool on_gpu = op_runs_on_gpu(op, settings);

        plan_operands(&plan, op, on_gpu);
        if (on_gpu)
            plan_scratch(&plan, program, op);
        plan.uses_gpu |= on_gpu;
        plan.uses_cpu |= !on_gpu;
    }
    plan.tensors[program->to_logits.outputs[0]->index].home = HOME_SHARED;

    place_tensors(&plan, program, ROLE_WEIGHT);
    plan.weight_bytes = plan.resident_bytes;
    place_tensors(&plan, program, ROLE_STATE);
    place_tensors(&plan, program, ROLE_ACTIVATION);
    *ret = plan;
    return 0;
}

void plan_done(struct plan *plan) {
    free(TAKE_PTR(plan->tensors));
}

void plan_report(const struct program *program, const struct gpu_settings *settings, bool unified) {
    unsigned on_gpu[N_OP_KINDS] = {0}, on_cpu[N_OP_KINDS] = {0};
    bool warned = false;
    const struct op *op;

    for (size_t i = 0; (op = program_op_at(program, i)); i++) {
        (op_runs_on_gpu(op, settings) ? on_gpu : on_cpu)[op->kind]++;
        if (op_lacks_kernel(op) && !warned) {
            log_warning("%s and any matrix like it will run on the CPU: %s", op->matrices[0]->name,
                        op_lacks_kernel(op));
            warned = true;
        }
    }
    for (enum op_kind kind = 0; settings->trace && kind < N_OP_KINDS; kind++) {
        const char *how = unified ? " in place" : " through copies";

        if (on_gpu[kind] + on_cpu[kind] > 0)
            log_info("%s: %u on the GPU, %u on the CPU%s", op_kind_name(kind), on_gpu[kind],
                     on_cpu[kind], on_cpu[kind] > 0 ? how : "");
    }
}
