/* Which tokens start a prompt and end a reply. Files often say this incompletely or wrongly. */
#pragma once

#include "inference/tokenizer/tokenizer.h"

/* The ids that a file's keys give for the start and the ends of text, unchecked. */
struct named_tokens {
    uint32_t ids[4];
};

void named_tokens_read(const struct gguf *gguf, struct named_tokens *ret);

/* Whether a token in brackets is a control token, although the file types it as ordinary or unused.
 * Left so, a template's marker would be tokenised in pieces, and a reply would not stop at it. */
bool token_must_be_control(const struct named_tokens *named, int32_t id,
                           struct gguf_string spelling);

/* Fills in the tokenizer's info and marks the ends, once its tokens are loaded. */
int special_tokens_load(struct tokenizer *tokenizer, const struct gguf *gguf, struct error *error);
