#include "inference/tokenizer/tokens.h"

#include "common/array.h"

int tokens_append(struct tokens *tokens, int32_t id) {
    return ARRAY_APPEND(tokens->ids, tokens->count, id);
}

void tokens_done(struct tokens *tokens) {
    free(tokens->ids);
    *tokens = (struct tokens){0};
}
