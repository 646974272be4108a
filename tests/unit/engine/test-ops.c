/* Operand lists, and the GPU back end with a row left out of its table. The kernels run as waves on
 * the simulated HIP runtime. */
#include <math.h>
#include <string.h>

#include "common/text.h"
#include "inference/gpu/gpu.h"
#include "inference/gpu/ops.h"
#include "inference/selftest/checks.h"
#include "kernels/cpu/half.h"
#include "kernels/embedded.h"
#include "tests/unit/engine/sample.h"
#include "tests/unit/test.h"

static const struct gpu_op *const all_rows[N_OP_KINDS] = {
    [OP_EMBED] = &gpu_embed,
    [OP_NORM] = &gpu_norm,
    [OP_PROJECT] = &gpu_project,
    [OP_GATED] = &gpu_gated,
    [OP_ATTENTION] = &gpu_attention,
    [OP_ROUTE] = &gpu_route,
    [OP_DAMP] = &gpu_damp,
    [OP_DELTA] = &gpu_delta,
    [OP_CARRY] = &gpu_carry,
    [OP_ADD_NORM] = &gpu_add_norm,
    [OP_LAYER_INPUT] = &gpu_layer_input,
    [OP_LAYER_NORM] = &gpu_layer_norm,
    [OP_GELU] = &gpu_gelu,
};
static const struct gpu_op *rows[N_OP_KINDS];

/* Replaces the product's table: the linker then has no reason to take gpu/ops.c. */
const struct gpu_op *gpu_op_find(enum op_kind kind) {
    return rows[kind];
}

static struct sample small_mixture(void) {
    struct recipe recipe = sample_recipe("F16");

    recipe.architecture = ARCHITECTURE_QWEN3MOE;
    recipe.width = recipe.ffn_width = 32;
    recipe.n_heads = 2;
    recipe.n_kv_heads = 1;
    return sample_make(recipe, (struct sample_edits){0});
}

/* Compares a prompt, decoding, and the last hidden values with a run on the CPU alone. */
static void assert_runs_as_on_the_cpu(const struct program *program, enum alloc_mode alloc) {
    _cleanup_free_ char *library =
        text_format("%s/fixtures/hip/libamdhip64.so", getenv("BERTH_BUILD") ?: "build");
    const struct device_options options = {
        .kind = DEVICE_HIP, .alloc = alloc, .hip_library = library};
    _cleanup_(device_freep) struct device *device = NULL;
    struct check check = {0};
    struct backend *backend;
    const float *logits, *hidden;

    assert_int_equal(device_open(&options, &device, NULL), 1);
    assert_int_equal(
        gpu_backend_new(program, device, &(struct backend_options){.n_threads = 1}, &backend, NULL),
        0);
    assert_true(check_backend(backend, program, &check) >= 0);
    assert_true(check.deviation < 5e-3);

    /* The logits have been checked, and the hidden values must lead to them. */
    const struct tensor *output = program->to_logits.project.product.matrices[0];
    float projected = 0;
    assert_int_equal(backend->ops->hidden(backend, &hidden, NULL), 0);
    for (size_t i = 0; i < output->columns; i++)
        projected += half_to_float(((const uint16_t *)output->data)[i]) * hidden[i];
    assert_int_equal(backend->ops->logits(backend, 0, &logits, NULL), 0);
    assert_true(fabsf(projected - logits[0]) < 1e-2F);
    backend->ops->free(backend);
}

static void require_waves(void) {
    if (!strstr(embedded_amd_targets, "gfx1151"))
        skip();
}

TEST(an_operation_with_no_row_runs_on_the_cpu) {
    require_waves();
    _cleanup_sample_ struct sample sample = small_mixture();
    _cleanup_(program_done) struct program program = {0};

    assert_int_equal(check_build_program(sample.model, &program, NULL), 0);
    for (enum op_kind kind = 0; kind < N_OP_KINDS; kind++) {
        memcpy((void *)rows, (const void *)all_rows, sizeof(rows));
        rows[kind] = NULL;
        assert_runs_as_on_the_cpu(&program, ALLOC_DEVICE);
    }
    assert_runs_as_on_the_cpu(&program, ALLOC_AUTO);
}

static const struct op *refused_op;

static bool supports_all_but_one(const struct op *op, struct error *why_not) {
    error_format(why_not, 0, "this operation is refused");
    return op != refused_op;
}

static struct op *next_attention(struct op *op) {
    while (op->kind != OP_ATTENTION)
        op++;
    return op;
}

/* With one cache for both layers, the first layer reads what the second stored for past tokens. */
TEST(state_passes_between_the_cpu_and_the_gpu) {
    require_waves();
    _cleanup_sample_ struct sample sample = small_mixture();
    _cleanup_(program_done) struct program program = {0};
    struct gpu_op choosy = gpu_attention;

    assert_int_equal(check_build_program(sample.model, &program, NULL), 0);
    struct op *first = next_attention(program.ops), *second = next_attention(first + 1);
    second->attention.key_cache = first->attention.key_cache;
    second->attention.value_cache = first->attention.value_cache;

    memcpy((void *)rows, (const void *)all_rows, sizeof(rows));
    choosy.supports = supports_all_but_one;
    rows[OP_ATTENTION] = &choosy;
    refused_op = second;
    assert_runs_as_on_the_cpu(&program, ALLOC_DEVICE);
}

TEST(layers_that_differ_run_on_both_back_ends) {
    require_waves();
    const struct key_edit key = {"llama.attention.head_count_kv", VALUE_ARRAY, .items = {2, 4}};
    _cleanup_sample_ struct sample sample =
        sample_make(sample_recipe("F16"),
                    (struct sample_edits){.key = key, .edit_tensor = double_the_last_kv_heads});
    _cleanup_(program_done) struct program program = {0};

    assert_int_equal(check_build_program(sample.model, &program, NULL), 0);
    memcpy((void *)rows, (const void *)all_rows, sizeof(rows));
    assert_runs_as_on_the_cpu(&program, ALLOC_AUTO);
}

TEST(a_projection_takes_no_more_matrices_than_it_has_room_for) {
    const struct tensor tensor = {0}, extra = {0};
    struct op op = {OP_PROJECT, .project = {.product = {{&tensor, &tensor}, .experts = &tensor},
                                            .expert_weights = &tensor}};

    for (size_t i = 0; i < OP_MATRICES_MAX; i++)
        assert_int_equal(project_add_matrix(&op.project, &tensor, &tensor, &tensor), 0);
    assert_int_equal(project_add_matrix(&op.project, &extra, &extra, &extra), -E2BIG);

    struct operand_list operands = op_operands(&op);
    assert_int_equal(operands.count, 4 + 3 * OP_MATRICES_MAX);
    for (size_t i = 0; i < operands.count; i++)
        assert_ptr_equal(operands.items[i].tensor, &tensor);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_operation_with_no_row_runs_on_the_cpu),
        cmocka_unit_test(state_passes_between_the_cpu_and_the_gpu),
        cmocka_unit_test(layers_that_differ_run_on_both_back_ends),
        cmocka_unit_test(a_projection_takes_no_more_matrices_than_it_has_room_for),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
