/* Makes the grammar of a whole reply: free thinking, and then the answer or the calls. */
#pragma once

#include "inference/chat/reply.h"

/* What a client demands of a reply, beyond its format. */
struct reply_rules {
    const cJSON *callable; /* the names of the tools that may be called, or NULL for all */
    bool must_call;
    bool single_call;
    bool checks_all_tools; /* hold even tools that are not strict to their schemas, if it can */
    const cJSON *answer_schema; /* for a JSON answer; NULL for any object */
};

/* Gives NULL for a reply with neither tools nor a JSON answer, which may be any text. Returns
 * -EINVAL or -E2BIG for a schema that cannot be enforced, and then tells whether it is a tool's. */
int reply_grammar_new(const struct reply_format *format, const struct reply_rules *rules,
                      struct grammar **ret, bool *ret_blames_tool, struct error *error);
