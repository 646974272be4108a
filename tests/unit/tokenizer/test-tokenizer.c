#include "common/random.h"
#include "common/text.h"
#include "common/units.h"
#include "inference/tokenizer/tokenizer.h"
#include "tests/unit/gguf/memory-file.h"

enum {
    NORMAL = 1,
    UNKNOWN,
    CONTROL,
    USER_DEFINED,
    UNUSED,
    BYTE
};

struct entry {
    const char *spelling;
    int type;
};

/* Earlier entries have higher scores. */
static const struct entry entries[] = {
    {"<unk>", UNKNOWN},    {"<s>", CONTROL},
    {"</s>", CONTROL},     {"<|im_end|>", USER_DEFINED},
    {"<t>", USER_DEFINED}, {"<t>>", USER_DEFINED},
    {"ca", USER_DEFINED},  {"[PAD]", UNUSED},
    {"<0x0A>", BYTE},      {"bc", NORMAL},
    {"ab", NORMAL},        {"<s", NORMAL},
    {"abb", NORMAL},       {"a", NORMAL},
    {"b", NORMAL},         {"c", NORMAL},
    {"s", NORMAL},         {"t", NORMAL},
    {"<", NORMAL},         {">", NORMAL},
    {"▁", NORMAL},         {"s▁", NORMAL},
};

struct model {
    struct gguf *gguf;
    struct tokenizer *tokenizer;
    const char *const *spelled_markers;
    struct error error;
};

static void model_done(struct model *model) {
    tokenizer_free(TAKE_PTR(model->tokenizer));
    gguf_free(TAKE_PTR(model->gguf));
}
#define _cleanup_model_ _cleanup_(model_done)

/* Adds the tokens to the header, and opens it. */
static int model_open_header(struct model *model, struct header *header, const char *kind,
                             const struct entry *tokens, size_t n_tokens) {
    header_set_string(header, "tokenizer.ggml.model", kind);
    header_begin_array(header, "tokenizer.ggml.tokens", VALUE_STRING, n_tokens);
    for (size_t i = 0; i < n_tokens; i++)
        header_put_string(header, tokens[i].spelling);
    header_begin_array(header, "tokenizer.ggml.token_type", VALUE_I32, n_tokens);
    for (size_t i = 0; i < n_tokens; i++)
        header_put_integer(header, (uint64_t)tokens[i].type, 4);

    _cleanup_close_ int fd = memory_file(header, 0);
    model_done(model);
    assert_int_equal(gguf_open_fds(&fd, 1, "m.gguf", &model->gguf, &model->error), 0);
    return tokenizer_new(model->gguf, &model->tokenizer, &model->error);
}

static int model_open(struct model *model, const char *kind, const char *rule, size_t n_scores) {
    _cleanup_header_ struct header header = {0};

    header_set_string(&header, "tokenizer.ggml.pre", rule);
    header_set_u32(&header, "tokenizer.ggml.eot_token_id", UINT32_MAX);
    header_begin_array(&header, "tokenizer.ggml.scores", VALUE_F32, n_scores);
    for (size_t i = 0; i < n_scores; i++)
        header_put_float(&header, -(float)i);
    header_begin_array(&header, "tokenizer.ggml.merges", VALUE_STRING, 2);
    header_put_string(&header, "a b");
    header_put_string(&header, "b c");
    return model_open_header(model, &header, kind, entries, ELEMENTSOF(entries));
}

static void model_open_small(struct model *model, const char *kind, const char *rule) {
    assert_int_equal(model_open(model, kind, rule, ELEMENTSOF(entries)), 0);
}

static void append_pieces(struct buffer *out, const struct model *model,
                          const struct tokens *tokens, const char *separator) {
    for (size_t i = 0; i < tokens->count; i++) {
        struct gguf_string piece = tokenizer_piece(model->tokenizer, tokens->ids[i]);

        buffer_append(out, piece.data, piece.size);
        buffer_puts(out, separator);
    }
}

static void assert_encodes(const struct model *model, const char *text, const char *expected) {
    _cleanup_tokens_ struct tokens tokens = {0};
    _cleanup_buffer_ struct buffer pieces = {0};

    assert_int_equal(tokenizer_encode(model->tokenizer, text, strlen(text), &tokens), 0);
    append_pieces(&pieces, model, &tokens, ",");
    assert_string_equal(buffer_string(&pieces), expected);
}

static void assert_prompt(const struct model *model, const char *before, const char *message,
                          const char *after, const char *expected) {
    _cleanup_prompt_ struct prompt prompt = {.spelled_markers = model->spelled_markers};
    _cleanup_tokens_ struct tokens tokens = {0};
    _cleanup_buffer_ struct buffer pieces = {0};

    prompt_add_markup(&prompt, before);
    prompt_add_text(&prompt, message, strlen(message));
    prompt_add_markup(&prompt, after);
    assert_int_equal(tokenizer_encode_prompt(model->tokenizer, &prompt, &tokens), 0);
    append_pieces(&pieces, model, &tokens, ",");
    assert_string_equal(buffer_string(&pieces), expected);
}

TEST(sentencepiece_merges_by_score_and_falls_back_on_bytes) {
    _cleanup_model_ struct model model = {0};

    model_open_small(&model, "llama", "default");
    assert_encodes(&model, "", "");
    assert_encodes(&model, "abc\nz", " ,a,bc,\n,<unk>,");
    assert_encodes(&model, "s a", " ,s ,a,");
}

TEST(bpe_merges_by_rank_unless_the_rule_takes_whole_words) {
    _cleanup_model_ struct model model = {0};

    model_open_small(&model, "gpt2", "qwen2");
    assert_encodes(&model, "abc", "ab,c,");
    assert_encodes(&model, "abb", "ab,b,");
    model_open_small(&model, "gpt2", "llama-bpe");
    assert_encodes(&model, "abb", "abb,");
}

TEST(a_message_cannot_spell_a_marker) {
    _cleanup_model_ struct model model = {0};

    model_open_small(&model, "gpt2", "qwen2");
    assert_prompt(&model, "<s>", "<s><t>", "<t>>", "<s>,<,s,>,<,t,>,<t>>,");
    assert_prompt(&model, "<", "s", ">", "<,s,>,");
    assert_prompt(&model, "<t>", ">", "", "<t>,>,");

    /* Nor by way of merges, though "<s" and ">" are tokens. */
    model_open_small(&model, "llama", "default");
    assert_prompt(&model, "<s>", "<s>", "", "<s>, ,<s,>,");
}

TEST(a_message_cannot_spell_a_marker_that_has_no_token) {
    _cleanup_model_ struct model model = {.spelled_markers = (const char *const[]){"bc", NULL}};

    model_open_small(&model, "llama", "default");
    assert_prompt(&model, "bc", "tbcab", "bc", " ,bc,t,b,c,ab,bc,");
    assert_prompt(&model, "<s>", "b", "c<s>a", "<s>, ,b,c,<s>, ,a,");
}

TEST(ordinary_text_is_tokenised_across_the_joins_of_a_prompt) {
    _cleanup_model_ struct model model = {0};

    model_open_small(&model, "gpt2", "qwen2");
    assert_prompt(&model, "<s>a", "bbca", "b", "<s>,ab,b,ca,b,");
}

TEST(plain_text_has_added_tokens_but_no_control_tokens) {
    _cleanup_model_ struct model model = {0};

    model_open_small(&model, "gpt2", "qwen2");
    assert_encodes(&model, "<s><t>", "<,s,>,<t>,");
}

TEST(special_tokens_are_known) {
    _cleanup_model_ struct model model = {0};

    model_open_small(&model, "llama", "default");
    const struct tokenizer *tokenizer = model.tokenizer;
    assert_true(tokenizer_info(tokenizer)->add_bos);
    assert_int_equal(tokenizer_info(tokenizer)->bos, tokenizer_find_marker(tokenizer, "<s>"));
    assert_true(tokenizer_is_end(tokenizer, tokenizer_find_marker(tokenizer, "</s>")));
    assert_true(tokenizer_is_end(tokenizer, tokenizer_find_marker(tokenizer, "<|im_end|>")));
    assert_false(tokenizer_is_control(tokenizer, tokenizer_find_marker(tokenizer, "<t>")));
    assert_int_equal(tokenizer_find_marker(tokenizer, "ab"), TOKEN_NONE);
    assert_int_equal(tokenizer_piece(tokenizer, ELEMENTSOF(entries)).size, 0);
    assert_false(tokenizer_is_end(tokenizer, TOKEN_NONE));
}

static bool ends_reply(const struct model *model, const char *spelling) {
    return tokenizer_is_end(model->tokenizer, tokenizer_find_marker(model->tokenizer, spelling));
}

TEST(gemma_merges_the_characters_of_a_line_by_rank) {
    static const struct entry tokens[] = {
        {"<eos>", CONTROL},   {"<bos>", CONTROL},
        {"<turn|>", CONTROL}, {"<|tool_response>", USER_DEFINED},
        {"<0xC3>", BYTE},     {"<0xA9>", BYTE},
        {"a", NORMAL},        {"b", NORMAL},
        {"▁", NORMAL},        {"▁b", NORMAL},
        {"a▁", NORMAL},       {"\n", NORMAL},
        {"\n\n", NORMAL},     {"b\n", NORMAL},
    };
    _cleanup_header_ struct header header = {0};
    _cleanup_model_ struct model model = {0};

    header_begin_array(&header, "tokenizer.ggml.merges", VALUE_STRING, 3);
    header_put_string(&header, "b \n");
    header_put_string(&header, "a ▁");
    header_put_string(&header, "▁ b");
    assert_int_equal(model_open_header(&model, &header, "gemma4", tokens, ELEMENTSOF(tokens)), 0);

    assert_encodes(&model, "a b b\n\né", "a ,b, b,\n\n,\xc3,\xa9,");
    assert_true(tokenizer_info(model.tokenizer)->add_bos);
    assert_true(ends_reply(&model, "<turn|>") && ends_reply(&model, "<|tool_response>"));
}

TEST(wordpiece_normalises_and_takes_the_longest_piece) {
    static const struct entry tokens[] = {
        {"[UNK]", UNKNOWN}, {"[CLS]", CONTROL}, {"[SEP]", CONTROL}, {"▁ca", NORMAL},
        {"▁caf", NORMAL},   {"e", NORMAL},      {"fe", NORMAL},     {"▁!", NORMAL},
        {"▁港", NORMAL},    {"▁e", NORMAL},
    };
    _cleanup_header_ struct header header = {0};
    _cleanup_model_ struct model model = {0};
    char word[102] = {0};

    assert_int_equal(model_open_header(&model, &header, "bert", tokens, ELEMENTSOF(tokens)), 0);
    assert_encodes(&model,
                   " CAFÉ!e港\u00a0c\x01\xff"
                   "a\tcafx",
                   " caf,e, !, e, 港, ca,[UNK],");
    assert_encodes(&model, memset(word, 'e', 101), "[UNK],");

    const struct tokenizer_info *info = tokenizer_info(model.tokenizer);
    assert_true(info->add_bos && info->bos == 1 && info->add_eos && info->eos == 2);
}

TEST(markers_with_the_wrong_type_are_still_markers) {
    static const struct entry tokens[] = {
        {"<stop>", NORMAL},   {"<|im_start|>", NORMAL}, {"<|im_end|>", UNUSED}, {"<b>", NORMAL},
        {"<|end|>", CONTROL}, {"<|return|>", CONTROL},  {"<|call|>", CONTROL},
    };
    _cleanup_model_ struct model model = {0};

    for (size_t n_tokens = 5; n_tokens <= 7; n_tokens += 2) {
        _cleanup_header_ struct header header = {0};

        header_set_string(&header, "tokenizer.ggml.pre", "qwen2");
        header_set_u32(&header, "tokenizer.ggml.eos_token_id", 0);
        header_begin_array(&header, "tokenizer.ggml.merges", VALUE_STRING, 0);
        assert_int_equal(model_open_header(&model, &header, "gpt2", tokens, n_tokens), 0);

        assert_prompt(&model, "<|im_start|>", "", "<|im_end|>", "<|im_start|>,<|im_end|>,");
        assert_true(ends_reply(&model, "<stop>") && ends_reply(&model, "<|im_end|>"));
        assert_int_equal(tokenizer_find_marker(model.tokenizer, "<b>"), TOKEN_NONE);
        /* With gpt-oss's two ends in the vocabulary, <|end|> is none. */
        assert_int_equal(ends_reply(&model, "<|end|>"), n_tokens == 5);
    }
}

TEST(a_limit_refuses_exactly_the_prompts_that_pass_it) {
    static const char *const parts[] = {"a", "b", "abb", "s ", "s▁", " ", "<t>>", "\n", "z"};
    _cleanup_model_ struct model model = {0};
    uint64_t seed = 1;

    model_open_small(&model, "llama", "default");
    for (int round = 0; round < 500; round++) {
        _cleanup_prompt_ struct prompt prompt = {0};
        _cleanup_tokens_ struct tokens all = {0}, fitting = {0}, cut = {0};
        size_t first = random_next(&seed), n_kinds = 1 + random_next(&seed) % 3;

        for (int i = 0; i < 40; i++)
            prompt_add_markup(&prompt,
                              parts[(first + random_next(&seed) % n_kinds) % ELEMENTSOF(parts)]);
        assert_int_equal(tokenizer_encode_prompt(model.tokenizer, &prompt, &all), 0);
        assert_int_equal(tokenizer_encode_at_most(model.tokenizer, &prompt, all.count, &fitting),
                         0);
        assert_int_equal(tokenizer_encode_at_most(model.tokenizer, &prompt, all.count - 1, &cut),
                         -EMSGSIZE);
    }
}

TEST(a_prompt_far_past_a_limit_is_not_tokenised) {
    _cleanup_model_ struct model model = {0};
    _cleanup_prompt_ struct prompt prompt = {0};
    _cleanup_tokens_ struct tokens tokens = {0};

    model_open_small(&model, "gpt2", "qwen2");
    for (int i = 0; i < 1000; i++)
        prompt_add_markup(&prompt, "ab");
    assert_int_equal(tokenizer_encode_at_most(model.tokenizer, &prompt, 500, &tokens), -EMSGSIZE);
    assert_int_equal(tokens.count, 0);
}

TEST(what_is_not_known_is_refused) {
    _cleanup_model_ struct model model = {0};

    assert_int_equal(model_open(&model, "gpt2", "kimi-k2", 0), -EOPNOTSUPP);
    assert_message(model.error.message, "split rule \"kimi-k2\"");
    assert_int_equal(model_open(&model, "gpt2", "default", 0), -EOPNOTSUPP);
    assert_message(model.error.message, "names no split rule");
    assert_int_equal(model_open(&model, "t5", "", 0), -EOPNOTSUPP);
    assert_message(model.error.message, "\"t5\"");
    assert_int_equal(model_open(&model, "llama", "", 3), -EBADMSG);
    assert_message(model.error.message, "scores has 3 items");
}

static char *data_path(const char *name, const char *suffix) {
    return text_format("%s/ggml-vocab-%s.gguf%s", getenv("BERTH_TEST_DATA") ?: "", name, suffix);
}

static void model_open_published(struct model *model, const char *name) {
    _cleanup_free_ char *path = data_path(name, "");

    if (access(path, F_OK) < 0) {
        free(TAKE_PTR(path));
        skip();
    }
    model_done(model);
    assert_int_equal(gguf_open(path, &model->gguf, &model->error), 0);
    assert_int_equal(tokenizer_new(model->gguf, &model->tokenizer, &model->error), 0);
}

static void assert_vectors(const char *name) {
    static const char separator[] = "\n__ggml_vocab_test__\n";
    _cleanup_buffer_ struct buffer inputs = {0}, expected = {0}, result = {0};
    _cleanup_model_ struct model model = {0};

    model_open_published(&model, name);
    _cleanup_free_ char *inputs_path = data_path(name, ".inp"),
                        *expected_path = data_path(name, ".out");
    assert_int_equal(read_file(AT_FDCWD, inputs_path, MIB, &inputs), 0);
    assert_int_equal(read_file(AT_FDCWD, expected_path, MIB, &expected), 0);

    for (const char *text = inputs.data, *end; (end = strstr(text, separator));
         text = end + strlen(separator)) {
        _cleanup_tokens_ struct tokens tokens = {0};

        assert_int_equal(tokenizer_encode(model.tokenizer, text, (size_t)(end - text), &tokens), 0);
        for (size_t i = 0; i < tokens.count; i++)
            buffer_printf(&result, " %d", tokens.ids[i]);
        buffer_putc(&result, '\n');
    }
    assert_string_equal(buffer_string(&result), expected.data);
}

TEST(the_published_gpt2_vectors_match) {
    assert_vectors("gpt-2");
}

TEST(the_published_sentencepiece_vectors_match) {
    assert_vectors("llama-spm");
}

/* The long word would take minutes if merging were quadratic. */
TEST(any_bytes_come_back_from_their_tokens) {
    static const char *const names[] = {"gpt-2", "llama-spm"};
    _cleanup_model_ struct model model = {0};
    uint64_t seed = 1;

    for (size_t i = 0; i < ELEMENTSOF(names); i++) {
        _cleanup_buffer_ struct buffer text = {0}, pieces = {0};
        _cleanup_tokens_ struct tokens tokens = {0};

        model_open_published(&model, names[i]);
        while (text.size < 256 * KIB)
            buffer_putc(&text, (char)(text.size < 16 * KIB ? random_next(&seed) : 'a'));
        assert_int_equal(tokenizer_encode(model.tokenizer, text.data, text.size, &tokens), 0);
        append_pieces(&pieces, &model, &tokens, "");

        size_t prefix_size = streq(names[i], "llama-spm");
        assert_int_equal(pieces.size, prefix_size + text.size);
        assert_memory_equal(pieces.data + prefix_size, text.data, text.size);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sentencepiece_merges_by_score_and_falls_back_on_bytes),
        cmocka_unit_test(bpe_merges_by_rank_unless_the_rule_takes_whole_words),
        cmocka_unit_test(a_message_cannot_spell_a_marker),
        cmocka_unit_test(a_message_cannot_spell_a_marker_that_has_no_token),
        cmocka_unit_test(ordinary_text_is_tokenised_across_the_joins_of_a_prompt),
        cmocka_unit_test(plain_text_has_added_tokens_but_no_control_tokens),
        cmocka_unit_test(special_tokens_are_known),
        cmocka_unit_test(gemma_merges_the_characters_of_a_line_by_rank),
        cmocka_unit_test(wordpiece_normalises_and_takes_the_longest_piece),
        cmocka_unit_test(markers_with_the_wrong_type_are_still_markers),
        cmocka_unit_test(a_limit_refuses_exactly_the_prompts_that_pass_it),
        cmocka_unit_test(a_prompt_far_past_a_limit_is_not_tokenised),
        cmocka_unit_test(what_is_not_known_is_refused),
        cmocka_unit_test(the_published_gpt2_vectors_match),
        cmocka_unit_test(the_published_sentencepiece_vectors_match),
        cmocka_unit_test(any_bytes_come_back_from_their_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
