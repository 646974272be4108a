#include <math.h>

#include "common/text.h"
#include "inference/cpu/step.h"
#include "kernels/cpu/dequantize.h"

void rms_norm(const float *values, const struct tensor *norm, float epsilon, float *out) {
    const float *weights = norm->data;
    size_t n = norm->columns, i = 0;
    float sums[8] = {0}, total = 0, scale;

    for (; i + 8 <= n; i += 8)
        for (size_t j = 0; j < 8; j++)
            sums[j] += values[i + j] * values[i + j];
    for (; i < n; i++)
        total += values[i] * values[i];
    for (size_t j = 0; j < 8; j++)
        total += sums[j];

    scale = 1 / sqrtf(total / (float)n + epsilon);
    for (i = 0; i < n; i++)
        out[i] = values[i] * scale * weights[i];
}

static void embed_tokens(const void *job, size_t begin, size_t end) {
    const struct step *step = job;
    const struct tensor *table = step->op->matrices[0];
    size_t row_bytes = tensor_row_bytes(table->type, table->columns);

    for (size_t t = begin; t < end; t++)
        dequantize(table->type, (const char *)table->data + step->batch->tokens[t] * row_bytes,
                   table->columns, step_row(step, step->op->outputs[0], t));
}

static void norm_tokens(const void *job, size_t begin, size_t end) {
    const struct step *step = job;
    const struct op *op = step->op;

    for (size_t t = begin; t < end; t++)
        rms_norm(step_row(step, op->input, t), op->norm, op->epsilon,
                 step_row(step, op->outputs[0], t));
}

void cpu_run(struct cpu *cpu, const struct op *op, const struct batch *batch,
             void *const *addresses) {
    const struct step step = {.cpu = cpu, .op = op, .batch = batch, .addresses = addresses};

    switch (op->kind) {
    case OP_EMBED:
        pool_run(cpu->pool, embed_tokens, &step, batch->n_tokens);
        break;
    case OP_NORM:
        pool_run(cpu->pool, norm_tokens, &step, batch->n_tokens);
        break;
    case OP_PROJECT:
        cpu_project(&step);
        break;
    case OP_GATED:
        cpu_gated(&step);
        break;
    case OP_ATTENTION:
        cpu_attention(&step);
        break;
    case OP_ROUTE:
        cpu_route(&step);
        break;
    case N_OP_KINDS:
        break;
    }
}

const float *cpu_logits(struct cpu *cpu, const struct program *program, size_t row,
                        void **addresses) {
    const struct op *op = &program->to_logits;
    float *residual = addresses[op->input->index];

    addresses[op->input->index] = residual + row * op->input->columns;
    cpu_run(cpu, op, &(struct batch){.n_tokens = 1}, addresses);
    addresses[op->input->index] = residual;
    return addresses[op->outputs[0]->index];
}

/* In items, each at least 1. */
struct scratch_counts {
    uint64_t normed, rounded, products;
};

static struct scratch_counts scratch_counts(const struct program *program) {
    struct scratch_counts counts = {1, 1, (uint64_t)program->batch_size * EXPERTS_USED_MAX};

    for (size_t i = 0; i <= program->n_ops; i++) {
        const struct op *op = i < program->n_ops ? &program->ops[i] : &program->to_logits;
        uint64_t n_values, n_columns;

        if (!op->input || !op->matrices[0])
            continue;
        n_values = (uint64_t)program->batch_size * op->input->columns;
        n_columns = op->matrices[0]->columns;
        if (op->norm)
            counts.normed = MAX(counts.normed, n_values);
        counts.rounded =
            MAX(counts.rounded, n_values / n_columns * DIV_ROUND_UP(n_columns, SUPERBLOCK_VALUES));
    }
    return counts;
}

uint64_t cpu_scratch_bytes(const struct program *program) {
    struct scratch_counts counts = scratch_counts(program);

    return counts.normed * sizeof(float) + counts.rounded * sizeof(struct rounded) +
           counts.products * sizeof(uint32_t);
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
    struct scratch_counts counts = scratch_counts(program);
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
    cpu->rounded = cpu_allocate(counts.rounded * sizeof(*cpu->rounded));
    cpu->products = cpu_allocate(counts.products * sizeof(*cpu->products));
    if (!cpu->normed || !cpu->rounded || !cpu->products)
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
    free(cpu->products);
    free(cpu);
}
