#include "inference/gpu/plan.h"

#include "common/text.h"
#include "inference/gpu/ops.h"
#include "inference/gpu/repack.h"
#include "kernels/gpu/arguments.h"

/* This is a multiple of every GPU's cache line. */
#define TENSOR_ALIGNMENT 256

static int parse_kind(const char *name, size_t length, bool *kinds) {
    for (enum op_kind kind = 0; kind < N_OP_KINDS; kind++) {
        const char *known = op_kind_name(kind);

        if (strlen(known) == length && memcmp(name, known, length) == 0) {
            kinds[kind] = true;
            return 0;
        }
    }
    return -EINVAL;
}

static int parse_kinds(const char *list, bool kinds[static N_OP_KINDS], struct error *error) {
    if (streq(list, "all")) {
        for (enum op_kind kind = 0; kind < N_OP_KINDS; kind++)
            kinds[kind] = true;
        return 0;
    }

    for (const char *name = list; *name; name += strspn(name, ",")) {
        size_t length = strcspn(name, ",");

        if (parse_kind(name, length, kinds) < 0) {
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
    return parse_kinds(getenv("BERTH_CPU_OPS") ?: "", ret->on_cpu, error);
}

static bool has_kernels(const struct op *op, struct error *why_not) {
    const struct gpu_op *row = gpu_op_find(op->kind);

    if (!row)
        error_format(why_not, 0, "the %s operation will run on the CPU: it has no GPU kernel",
                     op_kind_name(op->kind));
    return row && (!row->supports || row->supports(op, why_not));
}

bool op_runs_on_gpu(const struct op *op, const struct gpu_settings *settings) {
    return !settings->on_cpu[op->kind] && has_kernels(op, NULL);
}

static void plan_scratch(struct plan *plan, const struct program *program, const struct op *op) {
    const struct gpu_op *row = gpu_op_find(op->kind);
    bool to_logits = op == &program->to_logits;

    scratch_need(&plan->scratch, SCRATCH_BATCH, sizeof(struct batch_state));
    scratch_need(&plan->scratch, SCRATCH_PAGE_TABLES, page_tables_bytes(program));
    if (row->plan)
        row->plan(op, to_logits ? program->n_logit_rows : program->batch_size, &plan->scratch);
    if (to_logits)
        launch_select_plan(program_logits(program), &plan->scratch);
}

static void plan_operands(struct plan *plan, const struct op *op, bool on_gpu) {
    struct operand_list operands = op_operands(op);

    for (size_t i = 0; i < operands.count; i++) {
        struct tensor_plan *planned = &plan->tensors[operands.items[i].tensor->index];

        planned->used_by_kernels |= on_gpu;
        planned->used_by_host |= !on_gpu;
        planned->packed |= on_gpu && (operands.items[i].use & OPERAND_MATRIX);
    }
}

static enum tensor_home choose_home(enum tensor_role role, const struct tensor_plan *planned) {
    /* The host reads weights from the file's mapping, so they need no shared memory. */
    bool kernels = planned->used_by_kernels, host = planned->used_by_host && role != ROLE_WEIGHT;

    if (host)
        return role == ROLE_STATE && !kernels ? HOME_HOST : HOME_SHARED;
    if (kernels)
        return role == ROLE_ACTIVATION ? HOME_PRIVATE : HOME_RESIDENT;
    return HOME_NONE;
}

/* matvec reads whole steps of rows, and drops the results of those past the matrix's last. */
static uint64_t spare_bytes(const struct tensor *tensor, const struct tensor_plan *planned) {
    uint64_t n_rows = ROUND_UP(tensor->rows, MATVEC_STEP_ROWS) - tensor->rows;

    return planned->packed ? n_rows * packed_row_bytes(tensor->type, tensor->columns) : 0;
}

static void place_tensors(struct plan *plan, const struct program *program, enum tensor_role role) {
    for (size_t i = 0; i < program->n_tensors; i++) {
        const struct tensor *tensor = program->tensors[i];
        struct tensor_plan *planned = &plan->tensors[i];

        if (tensor->role != role)
            continue;
        planned->home = choose_home(role, planned);
        planned->bytes = tensor->bytes;
        if (planned->packed)
            planned->bytes = (uint64_t)tensor->depth * tensor->rows *
                             packed_row_bytes(tensor->type, tensor->columns);
        if (planned->home == HOME_RESIDENT) {
            planned->offset_bytes = plan->resident_bytes;
            plan->resident_bytes +=
                ROUND_UP(planned->bytes + spare_bytes(tensor, planned), TENSOR_ALIGNMENT);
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
    plan.tensors[program_logits(program)->index].used_by_host = true;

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
    bool warned[N_OP_KINDS] = {0};
    struct error why_not;
    const struct op *op;

    for (size_t i = 0; (op = program_op_at(program, i)); i++) {
        (op_runs_on_gpu(op, settings) ? on_gpu : on_cpu)[op->kind]++;
        if (!warned[op->kind] && !has_kernels(op, &why_not)) {
            log_warning("%s", why_not.message);
            warned[op->kind] = true;
        }
    }
    for (enum op_kind kind = 0; settings->trace && kind < N_OP_KINDS; kind++) {
        const char *how = unified ? " in place" : " through copies";

        if (on_gpu[kind] + on_cpu[kind] > 0)
            log_info("%s: %u on the GPU, %u on the CPU%s", op_kind_name(kind), on_gpu[kind],
                     on_cpu[kind], on_cpu[kind] > 0 ? how : "");
    }
}
