/* What must hold of the reply parser for any text. The seeded tests and the fuzzer share it. */
#pragma once

#include "inference/chat/reply-grammar.h"

/* Enough of each family's template for its format to be detected. */
#define QWEN "<tool_call>"
#define CODER "<tool_call><function="
#define GEMMA "<|tool_call>call: <channel|>"
#define HARMONY "<|channel|> functions."
#define LLAMA "ipython \"parameters\": "
#define NEMO "[TOOL_CALLS]"
#define MISTRAL "[TOOL_CALLS] [ARGS] [THINK]"
#define N_FAMILIES 7

/* One family's format, with a strict tool f and a tool fg that takes any object. */
struct reply_judge {
    cJSON *tools;
    struct reply_format format;
    struct grammar *replies;
    struct grammar *arguments; /* those of f, as JSON */
};

void reply_judge_init(struct reply_judge *judge, size_t family, bool must_call);
void reply_judge_done(struct reply_judge *judge);

/* Returns the property that the text breaks, or NULL. Adds to `n_calls` if the grammar allows the
 * text. */
const char *reply_judge_check(const struct reply_judge *judge, const char *text, size_t *n_calls);
