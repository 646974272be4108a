/* Reads one character a byte at a time, as UTF-8 or as part of a JSON string. A token may end in
 * the middle of a character, so the question is which characters the bytes so far can still be. */
#pragma once

#include "inference/grammar/automaton.h"

#define SPELLING_MAX_BYTES 12 /* a surrogate pair, as two escapes */

struct partial_character {
    bool is_whole; /* the bytes are all of one character, which is then the only range */
    size_t n_ranges;
    struct character_range ranges[2];
};

/* The result has no ranges if no character starts like this. All bytes but the last must have given
 * a result that has ranges and is not whole. */
struct partial_character spelling_read(const uint8_t *bytes, size_t size, bool in_json);
