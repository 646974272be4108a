#include "inference/chat/reply.h"

#include "common/text.h"
#include "inference/sample/stop.h"

#define SPACE " \t\r\n"

/* Each read_ function returns 1 after a change of state, 0 if it needs more text, or a negative
 * errno. `last` says that no more text will come. */

static int enter(struct reply_parser *parser, int state) {
    parser->state = state;
    parser->has_text = false;
    parser->searched = 0;
    return 1;
}

static int read_start(struct reply_parser *parser, bool last) {
    const char *text = parser->held.data, *opener = parser->format.thought_open;
    size_t n_spaces = strspn(text, SPACE);

    if (startswith(text + n_spaces, opener)) {
        buffer_consume(&parser->held, n_spaces + strlen(opener));
        return enter(parser, REPLY_IN_THOUGHT);
    }
    if (!last && startswith(opener, text + n_spaces))
        return 0;

    /* SentencePiece puts a space before the first word. */
    if (n_spaces == 1)
        buffer_consume(&parser->held, 1);
    return enter(parser, parser->format.in_thought ? REPLY_IN_THOUGHT : REPLY_IN_ANSWER);
}

/* Drops blank lines before a part's text, but not its indentation. Returns whether it has begun. */
static bool skip_blank_lines(struct reply_parser *parser) {
    struct buffer *held = &parser->held;
    size_t n_spaces = strspn(held->data, SPACE);

    if (!parser->has_text && n_spaces < held->size) {
        const char *newline = memrchr(held->data, '\n', n_spaces);
        buffer_consume(held, newline ? (size_t)(newline - held->data) + 1 : 0);
        parser->has_text = true;
    }
    return parser->has_text;
}

static int send_text(struct reply_parser *parser, enum reply_part part, size_t size) {
    if (size == 0)
        return 0;

    _cleanup_free_ char *text = strndup(parser->held.data, size);
    buffer_consume(&parser->held, size);
    return text ? parser->on_text(part, text, parser->userdata) : -ENOMEM;
}

/* Sends the text up to the first of `enders`, without the white space just before that. Returns 1
 * if an ender was found; the held text then starts with it. */
static int read_text(struct reply_parser *parser, enum reply_part part, const char *const *enders,
                     bool last) {
    struct buffer *held = &parser->held;
    const char *ender;

    if (!skip_blank_lines(parser))
        return 0;

    size_t size = markers_search(enders, held, &ender);
    if (last && !ender)
        return send_text(parser, part, held->size);
    while (enders && size > 0 && strchr(SPACE, held->data[size - 1]))
        size--;

    int r = send_text(parser, part, size);
    if (r < 0 || !ender)
        return r;
    buffer_consume(held, strspn(held->data, SPACE));
    return 1;
}

static int read_thought(struct reply_parser *parser, bool last) {
    const char *const enders[] = {parser->format.thought_close, NULL};

    int r = read_text(parser, REPLY_REASONING, enders, last);
    if (r <= 0)
        return r;
    buffer_consume(&parser->held, strlen(enders[0]));
    return enter(parser, REPLY_IN_ANSWER);
}

static int read_answer(struct reply_parser *parser, bool last) {
    const struct reply_format *format = &parser->format;

    int r = read_text(parser, REPLY_CONTENT, format->tools ? format->calls->openers : NULL, last);
    return r <= 0 ? r : enter(parser, REPLY_IN_CALL);
}

/* Sends the call that ends at `end`. */
static int send_call(struct reply_parser *parser, const char *end) {
    const struct call_format *calls = parser->format.calls;
    const char *start = startswith(parser->held.data, calls->open) ?: parser->held.data;
    _cleanup_free_ char *text = strndup(start, (size_t)(end - start));
    _cleanup_(tool_call_done) struct tool_call call = {0};

    int r = text ? calls->parse(text, parser->format.tools, &call) : -ENOMEM;
    if (r < 0)
        return r;

    buffer_consume(&parser->held,
                   (size_t)((startswith(end, calls->close) ?: end) - parser->held.data));
    return parser->on_call(&call, parser->userdata)
               ?: enter(parser, parser->format.single_call ? REPLY_COMPLETE : REPLY_IN_ANSWER);
}

static int read_call(struct reply_parser *parser, bool last) {
    const struct call_format *calls = parser->format.calls;
    struct buffer *held = &parser->held;

    /* An argument may hold the closing marker too, so try each one until the call parses. */
    for (const char *end = held->data + parser->searched; (end = strstr(end, calls->close));
         end++) {
        int r = send_call(parser, end);
        if (r != -EBADMSG)
            return r;
    }
    parser->searched = held->size - MIN(held->size, strlen(calls->close) - 1);
    if (!last)
        return 0;

    int r = send_call(parser, held->data + held->size);
    return r == -EBADMSG ? send_text(parser, REPLY_CONTENT, held->size) : r;
}

static int read_all_held(struct reply_parser *parser, const char *text, bool last) {
    static int (*const readers[])(struct reply_parser *, bool) = {
        [REPLY_AT_START] = read_start,
        [REPLY_IN_THOUGHT] = read_thought,
        [REPLY_IN_ANSWER] = read_answer,
        [REPLY_IN_CALL] = read_call,
    };

    buffer_puts(&parser->held, text);
    int r = buffer_status(&parser->held) ?: 1;
    while (r > 0 && parser->state != REPLY_COMPLETE)
        r = readers[parser->state](parser, last);
    return r;
}

int reply_parser_feed(struct reply_parser *parser, const char *text) {
    return read_all_held(parser, text, false);
}

int reply_parser_finish(struct reply_parser *parser) {
    int r = read_all_held(parser, "", true);
    return MIN(r, 0);
}

void reply_parser_done(struct reply_parser *parser) {
    buffer_done(&parser->held);
}

void reply_format_markers(const struct reply_format *format,
                          const char *ret[static REPLY_MARKERS_MAX + 1]) {
    const char *const markers[REPLY_MARKERS_MAX + 1] = {format->thought_open, format->thought_close,
                                                        format->calls->open, format->calls->close};

    memcpy((void *)ret, (const void *)markers, sizeof(markers));
}
