#include "inference/tokenizer/special.h"

#include <string.h>

#include "inference/tokenizer/vocabulary.h"

static const char *const start_key = TOKENIZER_KEY("bos_token_id");
static const char *const end_keys[] = {
    TOKENIZER_KEY("eos_token_id"),
    TOKENIZER_KEY("eot_token_id"),
    TOKENIZER_KEY("eom_token_id"),
};

/* A file names one token as the end, and a chat model often stops with another. */
static const char *const end_spellings[] = {
    "<|im_end|>",
    "<|endoftext|>", /* ChatML */
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|eot|>", /* Llama 3 and 4 */
    "<|end|>", /* Phi */
    "<|return|>",
    "<|call|>", /* gpt-oss */
    "<end_of_turn>",
    "<turn|>",
    "<|tool_response>",
    "<eos>",                 /* Gemma */
    "<｜end▁of▁sentence｜>", /* DeepSeek */
};

void named_tokens_read(const struct gguf *gguf, struct named_tokens *ret) {
    for (size_t i = 0; i < ELEMENTSOF(ret->ids); i++) {
        ret->ids[i] = UINT32_MAX;
        /* special_tokens_load() reports a key of the wrong type. */
        (void)gguf_get_u32(gguf, i < ELEMENTSOF(end_keys) ? end_keys[i] : start_key, GGUF_OPTIONAL,
                           &ret->ids[i], NULL);
    }
}

static bool is_spelled(struct gguf_string spelling, const char *text) {
    return spelling.size == strlen(text) && memcmp(spelling.data, text, spelling.size) == 0;
}

bool token_must_be_control(const struct named_tokens *named, int32_t id,
                           struct gguf_string spelling) {
    for (size_t i = 0; i < ELEMENTSOF(named->ids); i++)
        if (named->ids[i] == (uint32_t)id)
            return true;
    for (size_t i = 0; i < ELEMENTSOF(end_spellings); i++)
        if (is_spelled(spelling, end_spellings[i]))
            return true;
    return is_spelled(spelling, "<start_of_turn>") || is_spelled(spelling, "<|turn>") ||
           (spelling.size > strlen("<||>") && memcmp(spelling.data, "<|", 2) == 0 &&
            memcmp(spelling.data + spelling.size - 2, "|>", 2) == 0);
}

int32_t tokenizer_find_marker(const struct tokenizer *tokenizer, const char *spelling) {
    return string_table_find(&tokenizer->added.ids, spelling, strlen(spelling));
}

/* `id` holds the default. Converters write ids outside the vocabulary to mean none. */
static int load_id(const struct tokenizer *tokenizer, const struct gguf *gguf, const char *key,
                   int32_t *id, struct error *error) {
    uint32_t value = (uint32_t)*id;

    int r = gguf_get_u32(gguf, key, GGUF_OPTIONAL, &value, error);
    *id = value < (uint32_t)tokenizer->info.n_tokens ? (int32_t)value : TOKEN_NONE;
    return MIN(r, 0);
}

static int load_flag(const struct gguf *gguf, const char *key, bool *flag, struct error *error) {
    int r = gguf_get_bool(gguf, key, GGUF_OPTIONAL, flag, error);
    return MIN(r, 0);
}

static void mark_end(struct tokenizer *tokenizer, int32_t id) {
    if (id == TOKEN_NONE)
        return;

    tokenizer->flags[id] |= TOKEN_END;
    if (tokenizer->flags[id] & TOKEN_MARKER)
        tokenizer->flags[id] |= TOKEN_CONTROL;
}

static int load_ends(struct tokenizer *tokenizer, const struct gguf *gguf, struct error *error) {
    mark_end(tokenizer, tokenizer->info.eos);
    for (size_t i = 0; i < ELEMENTSOF(end_keys); i++) {
        int32_t id = TOKEN_NONE;

        int r = load_id(tokenizer, gguf, end_keys[i], &id, error);
        if (r < 0)
            return r;
        mark_end(tokenizer, id);
    }
    for (size_t i = 0; i < ELEMENTSOF(end_spellings); i++)
        mark_end(tokenizer, tokenizer_find_marker(tokenizer, end_spellings[i]));

    /* In gpt-oss's format <|end|> only separates the messages of one reply. */
    int32_t separator = tokenizer_find_marker(tokenizer, "<|end|>");
    if (separator != TOKEN_NONE && tokenizer_find_marker(tokenizer, "<|return|>") != TOKEN_NONE &&
        tokenizer_find_marker(tokenizer, "<|call|>") != TOKEN_NONE)
        tokenizer->flags[separator] &= (uint8_t)~TOKEN_END;
    return 0;
}

/* WordPiece always wraps its input, in the tokens that its makers call CLS and SEP. */
static int load_wordpiece_ids(struct tokenizer *tokenizer, const struct gguf *gguf,
                              struct error *error) {
    struct tokenizer_info *info = &tokenizer->info;

    tokenizer->unknown = tokenizer_find_marker(tokenizer, "[UNK]");
    info->add_bos = info->add_eos = true;
    int r = load_id(tokenizer, gguf, TOKENIZER_KEY("cls_token_id"), &info->bos, error)
         ?: load_id(tokenizer, gguf, TOKENIZER_KEY("seperator_token_id"), &info->eos, error)
         ?: load_id(tokenizer, gguf, TOKENIZER_KEY("unknown_token_id"), &tokenizer->unknown, error);
    if (r == 0 &&
        (info->bos == TOKEN_NONE || info->eos == TOKEN_NONE || tokenizer->unknown == TOKEN_NONE))
        return gguf_error(gguf, error, EBADMSG, "its vocabulary lacks [CLS], [SEP] or [UNK]");
    return r;
}

static void set_defaults(struct tokenizer *tokenizer) {
    struct tokenizer_info *info = &tokenizer->info;

    switch (tokenizer->kind) {
    case TOKENIZER_SENTENCEPIECE:
        info->bos = 1;
        info->eos = 2;
        info->add_bos = true;
        break;
    case TOKENIZER_BYTE_BPE:
        info->bos = info->eos = TOKEN_NONE;
        info->add_bos = tokenizer->rule->add_bos;
        break;
    case TOKENIZER_CHARACTER_BPE:
        info->bos = tokenizer_find_marker(tokenizer, "<bos>");
        info->eos = tokenizer_find_marker(tokenizer, "<eos>");
        break;
    case TOKENIZER_WORDPIECE:
        info->bos = tokenizer_find_marker(tokenizer, "[CLS]");
        info->eos = tokenizer_find_marker(tokenizer, "[SEP]");
        break;
    }
}

int special_tokens_load(struct tokenizer *tokenizer, const struct gguf *gguf, struct error *error) {
    struct tokenizer_info *info = &tokenizer->info;

    set_defaults(tokenizer);
    int r = load_id(tokenizer, gguf, start_key, &info->bos, error)
         ?: load_id(tokenizer, gguf, end_keys[0], &info->eos, error)
         ?: load_flag(gguf, TOKENIZER_KEY("add_bos_token"), &info->add_bos, error)
         ?: load_flag(gguf, TOKENIZER_KEY("add_eos_token"), &info->add_eos, error);
    if (r == 0 && tokenizer->kind == TOKENIZER_WORDPIECE)
        r = load_wordpiece_ids(tokenizer, gguf, error);
    if (r < 0)
        return r;

    /* Gemma 4 needs its start token, although early files say that it does not. */
    info->add_bos |= tokenizer->kind == TOKENIZER_CHARACTER_BPE;
    info->add_bos &= info->bos != TOKEN_NONE;
    info->add_eos &= info->eos != TOKEN_NONE;
    return load_ends(tokenizer, gguf, error);
}
