#include "inference/cpu/cpu.h"

#include <assert.h>

#include "common/text.h"
#include "inference/cpu/step.h"

static const struct cpu_op *const cpu_ops[] = {
    [OP_EMBED] = &cpu_embed,
    [OP_NORM] = &cpu_norm,
    [OP_PROJECT] = &cpu_project,
    [OP_GATED] = &cpu_gated,
    [OP_ATTENTION] = &cpu_attention,
    [OP_ROUTE] = &cpu_route,
    [OP_DAMP] = &cpu_damp,
    [OP_DELTA] = &cpu_delta,
    [OP_CARRY] = &cpu_carry,
    [OP_ADD_NORM] = &cpu_add_norm,
    [OP_LAYER_INPUT] = &cpu_layer_input,
    [OP_LAYER_NORM] = &cpu_layer_norm,
    [OP_GELU] = &cpu_gelu,
};
static_assert(ELEMENTSOF(cpu_ops) == N_OP_KINDS, "the CPU must run every kind of operation");

void cpu_run(struct cpu *cpu, const struct op *op, const struct batch *batch,
             void *const *addresses) {
    const struct step step = {.cpu = cpu, .op = op, .batch = batch, .addresses = addresses};

    cpu_ops[op->kind]->run(&step);
}

const float *cpu_logits(struct cpu *cpu, const struct program *program, uint32_t first_row,
                        uint32_t n_rows, void *const *addresses) {
    cpu_run(cpu, &program->to_logits,
            &(struct batch){.n_tokens = n_rows, .first_input_row = first_row}, addresses);
    return addresses[program_logits(program)->index];
}

static struct cpu_scratch_counts scratch_counts(const struct program *program) {
    /* No count is 0, so that a NULL from the allocator always means failure. */
    struct cpu_scratch_counts counts = {1, 1, 1};
    const struct op *op;

    for (size_t i = 0; (op = program_op_at(program, i)); i++)
        if (cpu_ops[op->kind]->plan)
            cpu_ops[op->kind]->plan(op, program->batch_size, &counts);
    return counts;
}

uint64_t cpu_scratch_bytes(const struct program *program) {
    struct cpu_scratch_counts counts = scratch_counts(program);

    return counts.normed * sizeof(float) + counts.rounded_bytes + counts.slots * sizeof(uint32_t);
}

static int choose_kernels(const struct cpu_kernels **ret, struct error *error) {
    const char *wanted = getenv("BERTH_CPU_KERNELS");

    for (const struct cpu_kernels *const *set = cpu_kernel_sets; *set; set++)
        if ((isempty(wanted) || streq(wanted, (*set)->name)) && (*set)->supported()) {
            *ret = *set;
            return 0;
        }
    return error_set(error, EINVAL,
                     "BERTH_CPU_KERNELS is \"%s\", which this processor cannot run: "
                     "the sets are avx512, avx2 and portable",
                     wanted);
}

void *cpu_allocate(size_t size_bytes) {
    const size_t line_bytes = 64;

    return aligned_alloc(line_bytes, ROUND_UP(size_bytes, line_bytes));
}

int cpu_new(const struct program *program, unsigned n_threads, struct cpu **ret,
            struct error *error) {
    _cleanup_(cpu_freep) struct cpu *cpu = calloc(1, sizeof(*cpu));
    struct cpu_scratch_counts counts = scratch_counts(program);
    int r;

    if (!cpu)
        return error_oom(error);
    if (n_threads > POOL_THREADS_MAX)
        return error_set(error, EINVAL, "%u threads are too many: the most is %d", n_threads,
                         POOL_THREADS_MAX);
    r = choose_kernels(&cpu->kernels, error);
    if (r < 0)
        return r;

    cpu->normed = cpu_allocate(counts.normed * sizeof(*cpu->normed));
    cpu->rounded = cpu_allocate(counts.rounded_bytes);
    cpu->slots = cpu_allocate(counts.slots * sizeof(*cpu->slots));
    if (!cpu->normed || !cpu->rounded || !cpu->slots)
        return error_oom(error);

    r = pool_new(n_threads ?: pool_default_threads(), &cpu->pool);
    if (r < 0)
        return error_set(error, r, "cannot start the CPU's threads: %m");
    *ret = TAKE_PTR(cpu);
    return 0;
}

void cpu_free(struct cpu *cpu) {
    if (!cpu)
        return;
    pool_free(cpu->pool);
    free(cpu->normed);
    free(cpu->rounded);
    free(cpu->slots);
    free(cpu);
}
