/* A tool call, and the description of how one family of models writes it. */
#pragma once

#include "common/buffer.h"
#include "common/json.h"

struct tool_call {
    char *name;
    char *arguments; /* a JSON object */
};

static inline void tool_call_done(struct tool_call *call) {
    free(call->name);
    free(call->arguments);
}

struct call_format {
    /* Whether a chat template with this source teaches the model this format. */
    bool (*detect)(const char *template_source);

    /* The markers around a call. They may be control tokens. */
    const char *open, *close;
    /* Every string that starts a call in a reply, `open` among them. NULL ends the list. */
    const char *const *openers;

    /* Reads the text between the markers into a zeroed call, which the caller cleans up in any
     * case. `tools` give the types that the text leaves out. -EBADMSG if it is not a call. */
    int (*parse)(const char *text, const cJSON *tools, struct tool_call *call);

    /* To force a call, the prompt ends with `forced_open`. To force one tool, the output of
     * write_name() follows, which is the call's text up to its arguments. */
    const char *forced_open;
    void (*write_name)(const char *name, struct buffer *out);
};
