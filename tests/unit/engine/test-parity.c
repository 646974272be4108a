/* The check of a whole model, given a CPU back end with a planted fault in place of a GPU. */
#include <string.h>

#include "inference/cpu/backend.h"
#include "inference/selftest/checks.h"
#include "tests/unit/engine/sample.h"
#include "tests/unit/test.h"

#define N_LAYERS 8

static struct op *last_route(struct program *program) {
    assert_int_equal(program->ops[program->n_ops - 3].kind, OP_ROUTE);
    return &program->ops[program->n_ops - 3];
}

static int check_with(enum architecture architecture, void (*plant)(struct program *program),
                      struct check *check) {
    _cleanup_(program_done) struct program right = {0}, wrong = {0};
    struct recipe recipe = sample_recipe("F32");
    struct backend *backend;

    recipe.architecture = architecture;
    recipe.expert_width = architecture == ARCHITECTURE_GEMMA4 ? 32 : 0;
    recipe.n_layers = N_LAYERS;
    _cleanup_sample_ struct sample sample = sample_make(recipe, (struct sample_edits){0});
    assert_int_equal(check_build_program(sample.model, &right, NULL), 0);
    assert_int_equal(check_build_program(sample.model, &wrong, NULL), 0);
    if (plant)
        plant(&wrong);

    assert_int_equal(
        cpu_backend_new(&wrong, &(struct backend_options){.n_threads = 1}, &backend, NULL), 0);
    int r = check_backend(backend, &right, check);
    backend->ops->free(backend);
    return r;
}

TEST(a_sound_back_end_does_not_deviate) {
    for (enum architecture a = ARCHITECTURE_QWEN3MOE; a <= ARCHITECTURE_GPT_OSS; a++) {
        struct check check = {0};

        assert_true(check_with(a, NULL, &check) >= 0);
        assert_true(check.deviation < 5e-3); /* a last bit can round a cached half the other way */
    }
}

static void use_the_first_router_last(struct program *program) {
    const struct op *first = program->ops;

    while (first->kind != OP_ROUTE)
        first++;
    last_route(program)->route.product.matrices[0] = first->route.product.matrices[0];
}

TEST(a_wrong_route_is_not_followed) {
    struct check check = {0};

    assert_int_equal(check_with(ARCHITECTURE_QWEN3MOE, use_the_first_router_last, &check), -EIO);
    assert_non_null(strstr(check.detail.message, "blk.7.ffn_gate_inp.weight clearly chooses"));
}

static void swap_gate_and_up_in_the_last_experts(struct program *program) {
    struct op_product *product = &last_route(program)[1].gated.product;
    const struct tensor *gate = product->matrices[0];

    product->matrices[0] = product->matrices[1];
    product->matrices[1] = gate;
}

TEST(wrong_experts_in_one_layer_are_past_the_tolerance) {
    struct check check = {0};

    assert_true(check_with(ARCHITECTURE_QWEN3MOE, swap_gate_and_up_in_the_last_experts, &check) >=
                0);
    assert_true(check.deviation > check.tolerance);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_back_end_does_not_deviate),
        cmocka_unit_test(a_wrong_route_is_not_followed),
        cmocka_unit_test(wrong_experts_in_one_layer_are_past_the_tolerance),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
