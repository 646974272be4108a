#include "inference/tokenizer/wordpiece.h"

#include <ctype.h>
#include <utf8proc.h>

#include "common/text.h"
#include "inference/tokenizer/vocabulary.h"

#define WORD_CHARACTERS_MAX 100 /* a longer word is one unknown token */
#define DECOMPOSITION_MAX 4     /* Unicode's longest canonical one */

/* The vocabulary spells the first piece of a word with a space in front, and the others bare. */
struct word {
    char spelling[sizeof(SENTENCEPIECE_SPACE) + 4 * (size_t)WORD_CHARACTERS_MAX];
    size_t size, n_characters;
};

static void word_add(struct word *word, int32_t character) {
    if (word->n_characters == 0)
        word->size = (size_t)(stpcpy(word->spelling, SENTENCEPIECE_SPACE) - word->spelling);
    if (++word->n_characters <= WORD_CHARACTERS_MAX)
        word->size +=
            (size_t)utf8proc_encode_char(character, (uint8_t *)word->spelling + word->size);
}

/* Returns 1, or 0 if some part of the word starts no piece. */
static int append_pieces(const struct tokenizer *tokenizer, const struct word *word,
                         struct tokens *out) {
    for (size_t start = 0, size; start < word->size; start += size) {
        int32_t id = TOKEN_NONE;

        for (size = word->size - start; size > 0; size--)
            if ((id = string_table_find(&tokenizer->ordinary, word->spelling + start, size)) >= 0)
                break;
        if (id < 0)
            return 0;
        if (tokens_append(out, id) < 0)
            return -ENOMEM;
    }
    return 1;
}

static int word_flush(const struct tokenizer *tokenizer, struct word *word, struct tokens *out) {
    size_t count = out->count, n_characters = word->n_characters;

    if (n_characters == 0)
        return 0;
    word->n_characters = 0;

    int r = n_characters <= WORD_CHARACTERS_MAX ? append_pieces(tokenizer, word, out) : 0;
    if (r != 0)
        return MIN(r, 0);
    out->count = count;
    return tokens_append(out, tokenizer->unknown);
}

static bool is_space(int32_t character, utf8proc_category_t category) {
    return character == '\t' || character == '\n' || character == '\r' ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

static bool is_dropped(const struct tokenizer *tokenizer, int32_t character,
                       utf8proc_category_t category) {
    return character == 0xfffd || category == UTF8PROC_CATEGORY_CC ||
           category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_CO ||
           (category == UTF8PROC_CATEGORY_MN && tokenizer->strip_accents);
}

/* Punctuation and Chinese characters are words by themselves. */
static bool stands_alone(int32_t character, utf8proc_category_t category) {
    static const int32_t ideographs[][2] = {
        {0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},   {0x20000, 0x2a6df},
        {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f},
    };

    if (character < 0x80)
        return ispunct(character);
    for (size_t i = 0; i < ELEMENTSOF(ideographs); i++)
        if (character >= ideographs[i][0] && character <= ideographs[i][1])
            return true;
    return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

static int take_character(const struct tokenizer *tokenizer, int32_t character, struct word *word,
                          struct tokens *out) {
    utf8proc_category_t category = utf8proc_category(character);

    if (is_space(character, category))
        return word_flush(tokenizer, word, out);
    if (is_dropped(tokenizer, character, category))
        return 0;

    bool alone = stands_alone(character, category);
    if (alone && word_flush(tokenizer, word, out) < 0)
        return -ENOMEM;
    word_add(word, tokenizer->lower_case ? utf8proc_tolower(character) : character);
    return alone ? word_flush(tokenizer, word, out) : 0;
}

int wordpiece_encode(const struct tokenizer *tokenizer, const char *text, size_t size, size_t n_max,
                     struct tokens *out) {
    utf8proc_option_t options = tokenizer->strip_accents ? UTF8PROC_DECOMPOSE : 0;
    struct word word = {0};

    for (size_t i = 0; i < size;) {
        int32_t parts[DECOMPOSITION_MAX];
        uint32_t character;

        int n = utf8_decode(text + i, size - i, &character);
        i += (size_t)MAX(n, 1);
        if (n < 0)
            continue;

        ssize_t n_parts =
            utf8proc_decompose_char((int32_t)character, parts, DECOMPOSITION_MAX, options, NULL);
        for (ssize_t j = 0; j < MIN(n_parts, DECOMPOSITION_MAX); j++)
            if (take_character(tokenizer, parts[j], &word, out) < 0)
                return -ENOMEM;
        if (out->count > n_max)
            return -EMSGSIZE;
    }
    return word_flush(tokenizer, &word, out);
}
