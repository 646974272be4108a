/* What a tokenizer holds: load.c and special.c load it, and the encoders work from it.
 *
 * A token's spelling is the string in the file. Byte-level BPE spells every byte as a printable
 * character, and the other kinds spell a space as U+2581. A token's piece is the plain bytes. */
#pragma once

#include "inference/tokenizer/info.h"
#include "inference/tokenizer/split.h"
#include "inference/tokenizer/table.h"

#define SPELLING_BYTES_MAX 1024 /* four times the longest in a published vocabulary */
#define SENTENCEPIECE_SPACE "\xe2\x96\x81"

#define TOKENIZER_KEY(name) "tokenizer.ggml." name

enum tokenizer_kind {
    TOKENIZER_SENTENCEPIECE, /* merges characters, by their scores */
    TOKENIZER_BYTE_BPE,      /* merges bytes, by rank, within the words of a split rule */
    TOKENIZER_CHARACTER_BPE, /* Gemma 4: merges characters, by rank, within a line */
    TOKENIZER_WORDPIECE,     /* BERT: takes the longest piece that starts what is left of a word */
};

enum token_flag {
    TOKEN_CONTROL = 1 << 0,
    TOKEN_MARKER = 1 << 1, /* only markup may spell it */
    TOKEN_END = 1 << 2,
};

/* Tokens that are found whole in the text, before anything is split or merged. */
struct added_tokens {
    struct string_table ids;
    size_t size_max;
    bool has_size[SPELLING_BYTES_MAX + 1];
    bool has_first_byte[256], has_last_byte[256];
};

struct tokenizer {
    enum tokenizer_kind kind;
    struct tokenizer_info info;
    uint8_t *flags;
    char *pieces;            /* all of them, back to back */
    uint32_t *piece_offsets; /* one more than there are tokens */

    struct string_table ordinary; /* what merging may yield, which is never a marker */
    struct added_tokens added;

    /* For each two bytes, the size of the longest piece in which they are neighbours. */
    uint16_t longest_piece_with[256][256];

    struct string_table merges; /* both kinds of BPE: "left right" to its rank */
    int32_t byte_ids[256];      /* for characters that have no token */

    /* Byte-level BPE. */
    const struct split_rule *rule;
    struct splitter *splitter;

    /* SentencePiece. */
    float *scores;
    bool add_space_prefix;
    bool spans_words; /* some token has a space after other text */

    /* WordPiece. */
    int32_t unknown;
    bool lower_case, strip_accents;
};

/* The character that byte-level BPE writes for a byte: itself if it is printable in Latin-1, and
 * otherwise the next free one from U+0100. */
static inline uint32_t byte_to_character(uint8_t byte) {
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + byte - 0x7f;
    return byte == 0xad ? 0x143 : byte;
}
