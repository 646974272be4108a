#include <math.h>

#include "inference/engine/engine.h"
#include "tests/unit/engine/sample.h"
#include "tests/unit/gguf/memory-file.h"

#define N_VOCABULARY 100
#define N_TOKENS 40

static struct recipe recipe_of(enum architecture architecture) {
    struct recipe recipe = sample_recipe("F32");

    recipe.architecture = architecture;
    if (architecture == ARCHITECTURE_GEMMA4) {
        recipe.n_layers = 4;
        recipe.n_sharing_layers = 2;
        recipe.layer_input_width = 8;
        recipe.expert_width = 16;
    }
    return recipe;
}

/* Evaluates two sequences in one step, each with n_outputs outputs, and gives the last logits of
 * each. */
static void evaluate(const struct model *model, uint32_t n_outputs, float logits[2][N_VOCABULARY]) {
    _cleanup_(engine_freep) struct engine *engine = NULL;
    _cleanup_(sequence_freep) struct sequence *first = NULL, *second = NULL;
    int32_t tokens[N_TOKENS + 1];

    for (size_t i = 0; i < ELEMENTSOF(tokens); i++)
        tokens[i] = (int32_t)(i * 7 % N_VOCABULARY);
    assert_int_equal(engine_new(model, &(struct engine_options){0}, &engine, NULL), 0);
    assert_int_equal(sequence_new(engine, &first, NULL) ?: sequence_new(engine, &second, NULL), 0);

    const struct span spans[] = {{first, tokens, N_TOKENS, n_outputs},
                                 {second, tokens + 1, N_TOKENS, n_outputs}};
    assert_int_equal(engine_step(engine, spans, ELEMENTSOF(spans), NULL), 0);
    for (size_t i = 0; i < ELEMENTSOF(spans); i++) {
        const float *row;

        assert_int_equal(engine_logits(engine, (i + 1) * n_outputs - 1, &row, NULL), 0);
        memcpy(logits[i], row, sizeof(logits[i]));
    }
}

TEST(skipping_the_rows_that_nobody_reads_changes_no_output) {
    for (enum architecture a = ARCHITECTURE_LLAMA; a <= ARCHITECTURE_GPT_OSS; a++) {
        _cleanup_sample_ struct sample sample = sample_make(recipe_of(a), (struct sample_edits){0});
        float all[2][N_VOCABULARY], last[2][N_VOCABULARY];

        evaluate(sample.model, N_TOKENS, all);
        evaluate(sample.model, 1, last);
        for (size_t i = 0; i < N_VOCABULARY; i++)
            assert_true(fabsf(all[0][i] - last[0][i]) + fabsf(all[1][i] - last[1][i]) < 1e-4F);
    }
}

TEST(layers_that_share_a_cache_keep_nothing) {
    _cleanup_sample_ struct sample sample =
        sample_make(recipe_of(ARCHITECTURE_GEMMA4), (struct sample_edits){0});
    _cleanup_(program_done) struct program program = {0};

    assert_int_equal(model_build_program(sample.model, (struct program_options){0}, &program, NULL),
                     0);
    assert_string_equal(program.ops[program.n_keeping_ops - 1].attention.key_cache->name,
                        "blk.1.key_cache");
    assert_true(program.n_keeping_ops < program.n_ops / 2);
}

static void quantize_routers(struct planned_tensor *tensor) {
    if (strstr(tensor->name, "ffn_gate_inp.weight")) {
        tensor->type = TENSOR_Q8_0;
        tensor->size_bytes = tensor_row_bytes(TENSOR_Q8_0, tensor->shape[0]) * tensor->shape[1];
    }
}

TEST(no_router_gets_its_input_in_8_bits) {
    _cleanup_sample_ struct sample sample = sample_make(
        recipe_of(ARCHITECTURE_GEMMA4), (struct sample_edits){.edit_tensor = quantize_routers});
    _cleanup_(program_done) struct program program = {0};

    assert_int_equal(model_build_program(sample.model, (struct program_options){0}, &program, NULL),
                     0);
    for (const struct op *op = program.ops; op < program.ops + program.n_ops; op++)
        if (op_product(op))
            assert_int_equal(op_product(op)->precise, op->kind == OP_ROUTE);
}

TEST(suppressed_tokens_get_the_lowest_logits) {
    const struct key_edit key = {"tokenizer.ggml.suppress_tokens", VALUE_ARRAY,
                                 .items = {3, N_VOCABULARY, 98}};
    struct recipe recipe = recipe_of(ARCHITECTURE_GEMMA4);
    _cleanup_sample_ struct sample plain = sample_make(recipe, (struct sample_edits){0});
    _cleanup_sample_ struct sample edited = sample_make(recipe, (struct sample_edits){.key = key});
    float before[2][N_VOCABULARY], after[2][N_VOCABULARY];

    evaluate(plain.model, 1, before);
    evaluate(edited.model, 1, after);
    for (size_t i = 0; i < N_VOCABULARY; i++)
        assert_true(after[0][i] == (i == 3 || i == 98 ? -30 : before[0][i]));
}

TEST(an_mmproj_file_is_named_as_one) {
    const struct key_edit key = {"general.architecture", VALUE_STRING, .text = "clip"};
    _cleanup_sample_ struct sample sample =
        sample_make(sample_recipe("F32"), (struct sample_edits){.key = key});

    assert_int_equal(sample.status, -EINVAL);
    assert_message(sample.error.message, "mmproj");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(skipping_the_rows_that_nobody_reads_changes_no_output),
        cmocka_unit_test(layers_that_share_a_cache_keep_nothing),
        cmocka_unit_test(no_router_gets_its_input_in_8_bits),
        cmocka_unit_test(suppressed_tokens_get_the_lowest_logits),
        cmocka_unit_test(an_mmproj_file_is_named_as_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
