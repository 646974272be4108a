/* Takes an assistant's reply apart as it is written: thinking, the answer, and tool calls. How the
 * text is cut into pieces makes no difference to the result. */
#pragma once

#include "common/buffer.h"
#include "inference/chat/calls/call.h"

enum reply_part {
    REPLY_REASONING,
    REPLY_CONTENT,
};

struct reply_format {
    const char *thought_open, *thought_close;
    bool in_thought;    /* the prompt ends inside the thinking */
    const cJSON *tools; /* NULL if no call is expected */
    bool single_call;   /* the reply ends with its first call */
    const struct call_format *calls;
};

#define REPLY_MARKERS_MAX 4
/* The markers that the parser must see even if they are control tokens. NULL ends the list. */
void reply_format_markers(const struct reply_format *format,
                          const char *ret[static REPLY_MARKERS_MAX + 1]);

/* Fill in the first four members and zero the rest. A callback returns 0 or a negative errno. */
struct reply_parser {
    struct reply_format format;
    int (*on_text)(enum reply_part part, const char *text, void *userdata);
    /* A call comes whole. One that is malformed comes as content instead. */
    int (*on_call)(const struct tool_call *call, void *userdata);
    void *userdata;

    enum {
        REPLY_AT_START,
        REPLY_IN_THOUGHT,
        REPLY_IN_ANSWER,
        REPLY_IN_CALL,
        REPLY_COMPLETE,
    } state;
    struct buffer held; /* text that has come and is not passed on yet */
    bool has_text;      /* this part has had more than white space */
    size_t searched;    /* the call does not end within this many bytes */
};

void reply_parser_done(struct reply_parser *parser);

/* Returns 1 once nothing more is wanted, else 0 or a negative errno. */
int reply_parser_feed(struct reply_parser *parser, const char *text);
int reply_parser_finish(struct reply_parser *parser);
