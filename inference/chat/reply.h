/* Takes an assistant's reply apart as it is written: thinking, the answer, and tool calls. How the
 * text is cut into pieces makes no difference to the result. */
#pragma once

#include "inference/chat/calls/arguments.h"
#include "inference/chat/calls/formats.h"
#include "inference/chat/thoughts.h"

enum reply_part {
    REPLY_REASONING,
    REPLY_CONTENT,
    REPLY_ARGUMENTS, /* of the latest call, as JSON */
};

struct reply_format {
    const struct thought_format *thoughts;
    const struct call_format *calls;
    const cJSON *tools; /* NULL if no call is expected */
    bool is_json;       /* the answer is one JSON value, so a marker inside it is only text */

    /* Where the prompt leaves off. */
    enum reply_start {
        START_MAY_THINK,
        START_NO_THOUGHT,
        START_IN_THOUGHT,
        START_IN_ANSWER, /* the model continues the client's last message */
    } start;
};

#define REPLY_MARKERS_MAX (THOUGHT_MARKERS_MAX + CALL_MARKERS_MAX)
/* The markers that the parser must see even if they are control tokens. NULL ends the list. */
void reply_format_markers(const struct reply_format *format,
                          const char *ret[static REPLY_MARKERS_MAX + 1]);

/* Fill in the first four members and zero the rest. A callback returns 0 or a negative errno. */
struct reply_parser {
    struct reply_format format;
    int (*on_text)(enum reply_part part, const char *text, void *userdata);
    /* A call starts once its tool is known. Text that only looks like a call comes as content. */
    int (*on_call)(const char *name, void *userdata);
    void *userdata;

    enum reply_state {
        REPLY_AT_START,
        REPLY_IN_HEADER,
        REPLY_IN_THOUGHT,
        REPLY_IN_ANSWER,
        REPLY_AT_CALL,
        REPLY_IN_ARGUMENTS,
        REPLY_AFTER_ARGUMENTS,
        REPLY_IN_CALL_LIST,
    } state;
    struct buffer held; /* text that has come and is not passed on yet */
    bool has_text;      /* this part has had more than white space */
    struct argument_reader arguments;
    /* The format's patterns, compiled when they are first needed. */
    struct automaton before_name, after_name, after_arguments, before_next_name, after_last;
};

void reply_parser_done(struct reply_parser *parser);

/* These return 0 or a negative errno. */
int reply_parser_feed(struct reply_parser *parser, const char *text);
int reply_parser_finish(struct reply_parser *parser);
