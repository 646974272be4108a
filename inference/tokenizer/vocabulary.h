/* What a tokenizer holds: vocabulary.c loads it, and encode.c and merge.c work from it.
 *
 * A token's spelling is the string in the file. SentencePiece spells a space as U+2581, and
 * byte-level BPE spells every byte as a printable character. Its piece is the plain bytes. */
#pragma once

#include "inference/tokenizer/split.h"
#include "inference/tokenizer/table.h"
#include "inference/tokenizer/tokenizer.h"

#define SPELLING_BYTES_MAX 1024 /* four times the longest in a published vocabulary */
#define SENTENCEPIECE_SPACE "\xe2\x96\x81"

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
    struct tokenizer_info info;
    uint8_t *flags;
    char *pieces;            /* all of them, back to back */
    uint32_t *piece_offsets; /* one more than there are tokens */

    struct string_table ordinary; /* what merging may yield, which is never a marker */
    struct added_tokens added;

    /* Byte-level BPE. */
    const struct split_rule *rule; /* NULL for SentencePiece */
    struct splitter *splitter;
    struct string_table merges; /* "left right" to its rank */

    /* SentencePiece. */
    float *scores;
    int32_t byte_ids[256]; /* for characters that have no token */
    bool add_space_prefix;
    bool spans_words; /* some token has a space after other text */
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
