/* A draft block guesses the token after next (multi-token prediction, or MTP). It is one more layer
 * with a KV cache of its own. Its input is a token, joined with the model's last hidden values for
 * the token before. */
#pragma once

#include "inference/arch/arch.h"

/* Call this after the head has been added. If the file has a draft block, it fills in
 * program.draft_ops, and appends to program.ops what keeps the block's cache up to date. */
void add_draft_block(struct builder *builder, const struct architecture *architecture);
