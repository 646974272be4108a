/* Turns a call's arguments into JSON as the model writes them, from any of the value syntaxes. */
#pragma once

#include "inference/grammar/schema/schema.h"

/* Fill in the first two members and zero the rest. */
struct argument_reader {
    const struct value_syntax *syntax;
    const cJSON *schema; /* the tool's parameters, for the types that tags leave out; may be NULL */

    unsigned depth;
    uint64_t is_object; /* a bit for each open container, the innermost lowest */
    bool in_string, after_backslash, wants_key, in_key;

    bool has_member, in_tag;
    unsigned tag_types;
    size_t n_searched; /* the tag does not close within this many bytes */
};

/* Moves what it can from the start of `held` to `out`. Returns true once the arguments have ended,
 * with the text that follows them still held. */
bool arguments_read(struct argument_reader *reader, struct buffer *held, struct buffer *out);
