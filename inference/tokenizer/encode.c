/* Encoding cuts the text at added tokens, splits the text between them into words, and merges each
 * word into tokens. */
#include "common/text.h"
#include "common/units.h"
#include "inference/tokenizer/merge.h"
#include "inference/tokenizer/vocabulary.h"
#include "inference/tokenizer/wordpiece.h"

struct encoder {
    const struct tokenizer *tokenizer;
    struct tokens *out;
    size_t n_max;
    struct buffer word; /* in the vocabulary's spelling */
    struct merger merger;
    bool after_text; /* false at the start, and right after an added token */
};

static void encoder_done(struct encoder *encoder) {
    buffer_done(&encoder->word);
    merger_done(&encoder->merger);
}

/* With `try_whole`, a word that is a token is taken without merging. */
static int flush_word(struct encoder *encoder, bool try_whole) {
    const struct tokenizer *tokenizer = encoder->tokenizer;
    struct buffer *word = &encoder->word;
    int32_t id = TOKEN_NONE;

    if (word->failed || word->size == 0)
        return buffer_status(word);

    if (try_whole)
        id = string_table_find(&tokenizer->ordinary, word->data, word->size);
    int r = id >= 0 ? tokens_append(encoder->out, id)
                    : merger_run(&encoder->merger, tokenizer, word->data, word->size, encoder->out);
    buffer_truncate(word, 0);
    return r == 0 && encoder->out->count > encoder->n_max ? -EMSGSIZE : r;
}

static int encode_bpe_word(const char *word, size_t size, void *userdata) {
    struct encoder *encoder = userdata;

    for (size_t i = 0; i < size; i++)
        utf8_append(&encoder->word, byte_to_character((uint8_t)word[i]));
    return flush_word(encoder, encoder->tokenizer->rule->whole_words);
}

static bool word_ends_in_space(const struct buffer *word) {
    const size_t size = strlen(SENTENCEPIECE_SPACE);

    return word->size >= size && streq(word->data + word->size - size, SENTENCEPIECE_SPACE);
}

/* SentencePiece merges across the whole text. Where no token spans words, merging word by word
 * gives the same result in linear time. */
static int encode_sentencepiece(struct encoder *encoder, const char *text, size_t size) {
    if (!encoder->after_text && encoder->tokenizer->add_space_prefix)
        buffer_puts(&encoder->word, SENTENCEPIECE_SPACE);
    encoder->after_text = true;

    for (size_t i = 0; i < size; i++) {
        if (text[i] != ' ') {
            buffer_putc(&encoder->word, text[i]);
            continue;
        }
        if (!encoder->tokenizer->spans_words && !word_ends_in_space(&encoder->word)) {
            int r = flush_word(encoder, false);
            if (r < 0)
                return r;
        }
        buffer_puts(&encoder->word, SENTENCEPIECE_SPACE);
    }
    return flush_word(encoder, false);
}

/* A word is a whole line, or a run of newlines. */
static int encode_lines(struct encoder *encoder, const char *text, size_t size) {
    for (size_t i = 0; i < size; i++) {
        bool is_newline = text[i] == '\n';

        if (text[i] == ' ')
            buffer_puts(&encoder->word, SENTENCEPIECE_SPACE);
        else
            buffer_putc(&encoder->word, text[i]);

        if (i + 1 == size || is_newline != (text[i + 1] == '\n')) {
            int r = flush_word(encoder, is_newline);
            if (r < 0)
                return r;
        }
    }
    return 0;
}

static int encode_fragment(struct encoder *encoder, const char *text, size_t size) {
    const struct tokenizer *tokenizer = encoder->tokenizer;

    if (size == 0)
        return 0;
    switch (tokenizer->kind) {
    case TOKENIZER_SENTENCEPIECE:
        return encode_sentencepiece(encoder, text, size);
    case TOKENIZER_BYTE_BPE:
        return splitter_run(tokenizer->splitter, text, size, encode_bpe_word, encoder);
    case TOKENIZER_CHARACTER_BPE:
        return encode_lines(encoder, text, size);
    case TOKENIZER_WORDPIECE:
        return wordpiece_encode(tokenizer, text, size, encoder->n_max, encoder->out);
    }
    return -EINVAL;
}

/* Plain text has no markup flags. As in the reference tokenizers, it may spell any added token
 * except a control token. */
static bool token_is_allowed(uint8_t flags, const char *is_markup, size_t size) {
    if (!is_markup)
        return !(flags & TOKEN_CONTROL);
    return !(flags & TOKEN_MARKER) || !memchr(is_markup, false, size);
}

/* The size of the longest added token that starts the text, or 0. */
static size_t match_added(const struct tokenizer *tokenizer, const char *text,
                          const char *is_markup, size_t size, int32_t *ret_id) {
    const struct added_tokens *added = &tokenizer->added;

    if (!added->has_first_byte[(uint8_t)text[0]])
        return 0;

    for (size = MIN(size, added->size_max); size > 0; size--) {
        if (!added->has_size[size] || !added->has_last_byte[(uint8_t)text[size - 1]])
            continue;

        *ret_id = string_table_find(&added->ids, text, size);
        if (*ret_id >= 0 && token_is_allowed(tokenizer->flags[*ret_id], is_markup, size))
            break;
    }
    return size;
}

/* The size of the spelled marker that starts the text and is not all markup, or 0. */
static size_t match_forged(const char *const *markers, const char *text, const char *is_markup) {
    for (; markers && *markers; markers++)
        if (text[0] == **markers && startswith(text, *markers) &&
            memchr(is_markup, false, strlen(*markers)))
            return strlen(*markers);
    return 0;
}

/* Encodes a marker as the token `id` if there is one, and else as a token for each character. */
static int encode_marker(struct encoder *encoder, const char *text, size_t size, int32_t id) {
    int r = 0;

    if (id != TOKEN_NONE) {
        encoder->after_text = false;
        return tokens_append(encoder->out, id);
    }
    for (size_t i = 0; i < size && r >= 0; i++)
        r = encode_fragment(encoder, text + i, 1);
    return r;
}

static int encode(const struct tokenizer *tokenizer, const char *text, const char *is_markup,
                  const char *const *spelled_markers, size_t size, size_t n_max,
                  struct tokens *out) {
    _cleanup_(encoder_done) struct encoder encoder = {
        .tokenizer = tokenizer, .out = out, .n_max = n_max};
    size_t start = 0;

    /* The vocabulary's spelling can make a word three times as long, and offsets into a word have
     * 32 bits. */
    if (size >= GIB)
        return -E2BIG;

    for (size_t i = 0; i < size;) {
        const char *flags = is_markup ? is_markup + i : NULL;
        int32_t id = TOKEN_NONE;

        size_t n = match_forged(spelled_markers, text + i, flags)
                       ?: match_added(tokenizer, text + i, flags, size - i, &id);
        if (n == 0) {
            i++;
            continue;
        }
        int r = encode_fragment(&encoder, text + start, i - start)
                    ?: encode_marker(&encoder, text + i, n, id);
        if (r < 0)
            return r;
        start = i += n;
    }
    return encode_fragment(&encoder, text + start, size - start);
}

int tokenizer_encode(const struct tokenizer *tokenizer, const char *text, size_t size,
                     struct tokens *out) {
    return encode(tokenizer, text, NULL, NULL, size, SIZE_MAX, out);
}

/* A byte is at least one nth of a token, where n is the size of the longest piece that can hold it
 * beside one of its neighbours. WordPiece drops characters, so it has no such bound. */
size_t tokenizer_fewest_tokens(const struct tokenizer *tokenizer, const char *text, size_t size) {
    const uint8_t *bytes = (const uint8_t *)text;
    double n_tokens = 0;

    for (size_t i = 1; i + 1 < size && tokenizer->kind != TOKENIZER_WORDPIECE; i++) {
        unsigned longest = MAX(tokenizer->longest_piece_with[bytes[i - 1]][bytes[i]],
                               tokenizer->longest_piece_with[bytes[i]][bytes[i + 1]]);

        n_tokens += 1.0 / MAX(longest, 1U);
    }
    return (size_t)n_tokens;
}

int tokenizer_encode_at_most(const struct tokenizer *tokenizer, const struct prompt *prompt,
                             size_t n_max, struct tokens *out) {
    if (prompt->text.failed || prompt->is_markup.failed)
        return -ENOMEM;
    if (prompt->text.size > n_max &&
        tokenizer_fewest_tokens(tokenizer, prompt->text.data, prompt->text.size) > n_max)
        return -EMSGSIZE;

    int r = encode(tokenizer, buffer_string(&prompt->text), buffer_string(&prompt->is_markup),
                   prompt->spelled_markers, prompt->text.size, n_max, out);
    return r == 0 && out->count > n_max ? -EMSGSIZE : r;
}

int tokenizer_encode_prompt(const struct tokenizer *tokenizer, const struct prompt *prompt,
                            struct tokens *out) {
    return tokenizer_encode_at_most(tokenizer, prompt, SIZE_MAX, out);
}

static void prompt_add(struct prompt *prompt, const char *text, size_t size, bool is_markup) {
    struct buffer *flags = &prompt->is_markup;

    buffer_append(&prompt->text, text, size);
    buffer_append(flags, text, size);
    if (size > 0 && !flags->failed)
        memset(flags->data + flags->size - size, is_markup, size);
}

void prompt_add_markup(struct prompt *prompt, const char *markup) {
    prompt_add(prompt, markup, strlen(markup), true);
}

void prompt_add_text(struct prompt *prompt, const char *text, size_t size) {
    prompt_add(prompt, text, size, false);
}

void prompt_done(struct prompt *prompt) {
    buffer_done(&prompt->text);
    buffer_done(&prompt->is_markup);
}
