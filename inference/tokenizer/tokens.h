/* A growable list of token ids. */
#pragma once

#include "common/macro.h"

/* A zeroed struct is empty. */
struct tokens {
    int32_t *ids;
    size_t count;
};

int tokens_append(struct tokens *tokens, int32_t id);
void tokens_done(struct tokens *tokens);
#define _cleanup_tokens_ _cleanup_(tokens_done)
