#include "common/text.h"
#include "tests/unit/engine/sample.h"
#include "tests/unit/gguf/memory-file.h"

#define WAY_OUT "berthctl run -- llama-server --model m.gguf"

/* Only a sound file is worth taking to llama-server. */
static void assert_refused(struct recipe recipe, struct sample_edits edits, int code,
                           const char *cause) {
    _cleanup_sample_ struct sample sample = sample_make(recipe, edits);

    assert_message(sample.error.message, cause);
    assert_int_equal(sample.status, -code);
    assert_int_equal(!!strstr(sample.error.message, WAY_OUT), code == EOPNOTSUPP);
}

static void assert_key_refused(struct key_edit key, int code, const char *cause) {
    assert_refused(sample_recipe("F32"), (struct sample_edits){.key = key}, code, cause);
}

static struct key_edit count(const char *key, double value) {
    return (struct key_edit){.key = key, .type = VALUE_U32, .number = value};
}

static struct key_edit real(const char *key, double value) {
    return (struct key_edit){.key = key, .type = VALUE_F32, .number = value};
}

static struct key_edit text(const char *key, const char *value) {
    return (struct key_edit){.key = key, .type = VALUE_STRING, .text = value};
}

#define LAYERS(name, ...) \
    ((struct key_edit){.key = (name), .type = VALUE_ARRAY, .items = {__VA_ARGS__}})

TEST(senseless_hyperparameters_are_named) {
    assert_key_refused((struct key_edit){.key = "llama.block_count"}, EBADMSG, "llama.block_count");
    assert_key_refused(count("llama.block_count", 0), EBADMSG, "llama.block_count is 0");
    assert_key_refused(count("llama.attention.head_count", 0), EBADMSG, "head_count is 0");
    assert_key_refused(count("llama.attention.head_count_kv", 0), EBADMSG, "head_count_kv is 0");
    assert_key_refused(count("llama.attention.head_count_kv", 3), EBADMSG,
                       "4 heads cannot share 3");
    assert_key_refused(count("llama.context_length", 0), EBADMSG, "context_length is 0");
    assert_key_refused(count("llama.rope.dimension_count", 18), EBADMSG, "turn 18 values");
    assert_key_refused(count("llama.rope.dimension_count", 7), EBADMSG, "turn 7 values");
    assert_key_refused(real("llama.rope.freq_base", 1), EBADMSG, "freq_base is 1");
    assert_key_refused(real("llama.rope.scaling.factor", -2), EBADMSG, "factor is -2");
    assert_key_refused(real("llama.attention.layer_norm_rms_epsilon", 0), EBADMSG, "epsilon is 0");
    assert_key_refused(LAYERS("llama.attention.head_count", 4, 4, 4), EBADMSG, "head_count is not");
    assert_key_refused(LAYERS("llama.attention.head_count", 4, UINT32_MAX), EBADMSG,
                       "head_count is not");
    assert_key_refused(LAYERS("llama.block_count", 0), EBADMSG, "block_count is not");
}

TEST(hyperparameters_must_match_the_tensors) {
    assert_key_refused(count("llama.block_count", 1000), EBADMSG,
                       "blk.2.attn_norm.weight is missing");
    assert_key_refused(count("llama.embedding_length", 1 << 20), EBADMSG,
                       "token_embd.weight is 64x100");
    assert_key_refused(count("llama.feed_forward_length", 97), EBADMSG, "ffn_gate.weight is 64x96");
    assert_key_refused(count("llama.attention.head_count_kv", 4), EBADMSG,
                       "attn_k.weight is 64x32");
    assert_key_refused(LAYERS("llama.attention.head_count_kv", 2, 4), EBADMSG,
                       "blk.1.attn_k.weight is 64x32");
    assert_key_refused(text("general.architecture", "qwen3"), EBADMSG, "qwen3.block_count");
}

TEST(experts_are_counted_before_use) {
    struct recipe recipe = sample_recipe("F32");

    recipe.architecture = ARCHITECTURE_QWEN3MOE;
    assert_refused(recipe, (struct sample_edits){.key = count("qwen3moe.expert_used_count", 7)},
                   EBADMSG, "7 experts out of 6");
    assert_refused(recipe, (struct sample_edits){.key = count("qwen3moe.expert_used_count", 0)},
                   EBADMSG, "expert_used_count is 0");
    assert_refused(recipe, (struct sample_edits){.key = count("qwen3moe.expert_count", 0)}, EBADMSG,
                   "ffn_gate_inp.weight is 64x6");
    assert_refused(recipe, (struct sample_edits){.key = count("qwen3moe.expert_count", 513)},
                   EOPNOTSUPP, "expert_count is 513");
}

TEST(what_would_change_the_answer_is_refused) {
    assert_key_refused(text("general.architecture", "mamba"), EOPNOTSUPP, "\"mamba\"");
    assert_key_refused(text("llama.rope.scaling.type", "longrope"), EOPNOTSUPP, "\"longrope\"");
    assert_key_refused(real("llama.final_logit_softcapping", 30), EOPNOTSUPP, "softcapping");
    assert_key_refused(count("llama.expert_shared_count", 1), EOPNOTSUPP, "expert_shared_count");
    assert_key_refused(count("llama.attention.key_length", 12), EOPNOTSUPP, "heads of 12");
    assert_key_refused(count("llama.attention.value_length", 8), EOPNOTSUPP, "different lengths");
    assert_key_refused(count("llama.pooling_type", 4), EOPNOTSUPP, "pooling_type is 4");
    assert_key_refused(count("llama.block_count", 1), EOPNOTSUPP, "tensor blk.1.");
    assert_key_refused((struct key_edit){.key = "llama.attention.causal", .type = VALUE_BOOL},
                       EOPNOTSUPP, "causal = false");
}

TEST(settings_that_change_nothing_are_accepted) {
    const struct key_edit keys[] = {
        real("llama.logit_scale", 1),
        real("llama.rope.scaling.factor", 0),
        count("llama.expert_shared_count", 0),
        text("llama.rope.scaling.type", "none"),
        text("llama.some_note", "hello"),
        LAYERS("llama.attention.head_count", 4, 4),
        LAYERS("llama.attention.head_count_kv", 2, 2),
        LAYERS("llama.feed_forward_length", 96, 96),
    };

    for (size_t i = 0; i < ELEMENTSOF(keys); i++) {
        _cleanup_sample_ struct sample sample =
            sample_make(sample_recipe("F32"), (struct sample_edits){.key = keys[i]});

        assert_int_equal(sample.status, 0);
    }
}

static void use_tq2_0(struct planned_tensor *tensor) {
    if (streq(tensor->name, "blk.1.ffn_up.weight"))
        tensor->type = 35;
}

static void use_integers(struct planned_tensor *tensor) {
    if (streq(tensor->name, "output.weight"))
        tensor->type = TENSOR_I32;
}

static void halve_a_norm(struct planned_tensor *tensor) {
    if (streq(tensor->name, "output_norm.weight"))
        tensor->type = TENSOR_F16;
}

static void lose_the_embeddings(struct planned_tensor *tensor) {
    if (streq(tensor->name, "token_embd.weight"))
        tensor->name[0] = 'x';
}

static void zero_the_divisors(struct planned_tensor *tensor) {
    if (streq(tensor->name, "rope_freqs.weight"))
        tensor->distribution = (struct distribution){0};
}

TEST(unfit_tensors_are_named) {
    struct recipe recipe = sample_recipe("F32");

    recipe.rope_factors = true;
    assert_refused(recipe, (struct sample_edits){.edit_tensor = use_tq2_0}, EOPNOTSUPP,
                   "blk.1.ffn_up.weight has type TQ2_0");
    assert_refused(recipe, (struct sample_edits){.edit_tensor = use_integers}, EOPNOTSUPP,
                   "output.weight has type I32");
    assert_refused(recipe, (struct sample_edits){.edit_tensor = halve_a_norm}, EOPNOTSUPP,
                   "output_norm.weight has type F16");
    assert_refused(recipe, (struct sample_edits){.edit_tensor = lose_the_embeddings}, EBADMSG,
                   "token_embd.weight is missing");
    assert_refused(recipe, (struct sample_edits){.edit_tensor = zero_the_divisors}, EBADMSG,
                   "rope_freqs.weight holds");
}

static void assert_way_out(const char *file_name, const char *argument) {
    _cleanup_sample_ struct sample sample = sample_make(
        sample_recipe("F32"), (struct sample_edits){.file_name = file_name,
                                                    .key = text("general.architecture", "mamba")});

    assert_string_equal(strstr(sample.error.message, "--model "), argument);
}

TEST(the_way_out_is_safe_to_paste) {
    assert_way_out("my $(models)/m.gguf", "--model 'my $(models)/m.gguf'");
    assert_way_out("it's.gguf", "--model 'FILE'");
}

TEST(a_token_reads_only_the_experts_it_uses) {
    struct recipe recipe = sample_recipe("F32");

    recipe.architecture = ARCHITECTURE_QWEN3MOE;
    _cleanup_sample_ struct sample sample = sample_make(recipe, (struct sample_edits){0});
    const size_t attention = 64 + 32 + 32 + 64, router = 6, experts = (size_t)2 * 3 * 96,
                 output = 100;

    assert_int_equal(model_info(sample.model)->weight_bytes_per_token,
                     sizeof(float) * 64 * (2 * (attention + router + experts) + output));
}

/* Builds a model of two layers, and gives the attention of each. */
static void build_layers(struct sample_edits edits, struct program *program,
                         const struct attention_op *ret[static 2]) {
    _cleanup_sample_ struct sample sample = sample_make(sample_recipe("F32"), edits);

    assert_int_equal(sample.status, 0);
    assert_int_equal(model_build_program(sample.model, (struct program_options){0}, program, NULL),
                     0);
    /* The embedding comes first, and attention is the second of a layer's five operations. */
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(program->ops[2 + 5 * i].kind, OP_ATTENTION);
        ret[i] = &program->ops[2 + 5 * i].attention;
    }
}

TEST(each_layer_has_its_own_head_count) {
    _cleanup_(program_done) struct program program = {0};
    const struct attention_op *layers[2];

    build_layers((struct sample_edits){.key = LAYERS("llama.attention.head_count_kv", 2, 4),
                                       .edit_tensor = double_the_last_kv_heads},
                 &program, layers);
    assert_int_equal(layers[0]->key_cache->rows, 2 * PAGE_TOKENS);
    assert_int_equal(layers[1]->key_cache->rows, 4 * PAGE_TOKENS);
    assert_int_equal(layers[1]->keys->columns, 4 * 16);
    assert_ptr_equal(layers[0]->rotations, layers[1]->rotations);
}

TEST(layers_with_different_rope_settings_get_different_tables) {
    _cleanup_(program_done) struct program program = {0};
    const struct attention_op *layers[2];

    build_layers((struct sample_edits){.key = LAYERS("llama.rope.dimension_count", 16, 8)},
                 &program, layers);
    assert_int_equal(layers[0]->rotations->columns, 16);
    assert_int_equal(layers[1]->rotations->columns, 8);
    assert_int_equal(program_computed_bytes(&program), sizeof(float) * 1024 * (16 + 8));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(senseless_hyperparameters_are_named),
        cmocka_unit_test(hyperparameters_must_match_the_tensors),
        cmocka_unit_test(experts_are_counted_before_use),
        cmocka_unit_test(what_would_change_the_answer_is_refused),
        cmocka_unit_test(settings_that_change_nothing_are_accepted),
        cmocka_unit_test(unfit_tensors_are_named),
        cmocka_unit_test(the_way_out_is_safe_to_paste),
        cmocka_unit_test(a_token_reads_only_the_experts_it_uses),
        cmocka_unit_test(each_layer_has_its_own_head_count),
        cmocka_unit_test(layers_with_different_rope_settings_get_different_tables),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
