#include "inference/chat/reply.h"

#include "common/text.h"
#include "inference/chat/calls/tools.h"
#include "inference/grammar/regex.h"
#include "inference/sample/stop.h"

#define SPACE " \t\r\n"
#define ENDERS_MAX (CALL_OPENERS_MAX + 2)
#define HEADER_MAX_BYTES 1024

/* Each read_ function returns 1 after a change of state, 0 if it needs more text, or a negative
 * errno. `last` says that no more text will come. */

static int enter(struct reply_parser *parser, enum reply_state state) {
    parser->state = state;
    parser->has_text = false;
    return 1;
}

static int read_start(struct reply_parser *parser, bool last) {
    const struct reply_format *format = &parser->format;
    const char *text = parser->held.data, *opener = format->thoughts->open;
    size_t n_spaces = strspn(text, SPACE);

    if (format->start == START_IN_ANSWER) {
        parser->state = REPLY_IN_ANSWER;
        parser->has_text = true;
        return 1;
    }
    if (format->thoughts->has_channels)
        return enter(parser, REPLY_IN_HEADER);
    if (startswith(text + n_spaces, opener)) {
        buffer_consume(&parser->held, n_spaces + strlen(opener));
        return enter(parser, REPLY_IN_THOUGHT);
    }
    if (!last && startswith(opener, text + n_spaces))
        return 0;

    /* SentencePiece puts a space before the first word. */
    if (n_spaces == 1)
        buffer_consume(&parser->held, 1);
    return enter(parser, format->start == START_IN_THOUGHT ? REPLY_IN_THOUGHT : REPLY_IN_ANSWER);
}

/* Calls */

/* Returns the size of the text's start that the pattern matches, -EAGAIN, -EBADMSG or -ENOMEM. */
static ssize_t match(const char *pattern, struct automaton *compiled, const char *text, bool last) {
    if (compiled->n_states == 0) {
        _cleanup_free_ char *whole = text_format("^(%s)$", pattern);
        struct work_allowance allowance = ALLOWANCE_FULL;

        if (!whole || regex_compile(whole, &allowance, compiled, NULL) < 0)
            return -ENOMEM;
    }
    return automaton_match_start(compiled, text, last);
}

/* Matches a tool's name and what follows it, up to the arguments. */
static ssize_t match_name(struct reply_parser *parser, const char *name, const char *text,
                          bool last) {
    const struct call_format *calls = parser->format.calls;
    const char *rest = startswith(text, name);

    if (!rest)
        return !last && startswith(name, text) ? -EAGAIN : -EBADMSG;
    ssize_t size = match(calls->after_name, &parser->after_name, rest, last);
    if (size < 0)
        return size;
    if (!calls->syntax.tag_open && rest[size] != '{')
        return !last && !rest[size] ? -EAGAIN : -EBADMSG;
    return rest - text + size;
}

/* Starts the call whose name comes at this offset, which may be a failure of match() instead.
 * Returns as a read_ function does, or -EBADMSG if no offered tool is called there. */
static int start_call(struct reply_parser *parser, ssize_t offset, bool last) {
    const cJSON *tool;
    ssize_t r = offset < 0 ? offset : -EBADMSG;

    cJSON_ArrayForEach(tool, (offset < 0 ? NULL : parser->format.tools)) {
        ssize_t size = match_name(parser, tool_name(tool), parser->held.data + offset, last);

        r = size == -EBADMSG ? r : size;
        if (size < 0)
            continue;
        buffer_consume(&parser->held, (size_t)(offset + size));
        parser->arguments =
            (struct argument_reader){&parser->format.calls->syntax, tool_parameters(tool)};
        return parser->on_call(tool_name(tool), parser->userdata)
                   ?: enter(parser, REPLY_IN_ARGUMENTS);
    }
    return r == -EAGAIN ? 0 : (int)r;
}

static int start_call_at(struct reply_parser *parser, size_t offset, bool last) {
    ssize_t size = match(parser->format.calls->before_name, &parser->before_name,
                         parser->held.data + offset, last);
    return start_call(parser, size < 0 ? size : (ssize_t)offset + size, last);
}

static int send_text(struct reply_parser *parser, enum reply_part part, size_t size) {
    if (size == 0)
        return 0;

    _cleanup_free_ char *text = strndup(parser->held.data, size);
    buffer_consume(&parser->held, size);
    return text ? parser->on_text(part, text, parser->userdata) : -ENOMEM;
}

/* The held text starts with an opener, which is ASCII. */
static int read_call(struct reply_parser *parser, bool last) {
    int r = start_call_at(parser, 0, last);
    if (r != -EBADMSG)
        return r;

    parser->state = REPLY_IN_ANSWER;
    parser->has_text = true;
    return send_text(parser, REPLY_CONTENT, 1) ?: 1;
}

static int read_arguments(struct reply_parser *parser, _unused_ bool last) {
    _cleanup_buffer_ struct buffer json = {0};

    bool has_ended = arguments_read(&parser->arguments, &parser->held, &json);
    int r = buffer_status(&json);
    if (r == 0 && json.size > 0)
        r = parser->on_text(REPLY_ARGUMENTS, json.data, parser->userdata);
    return r ?: has_ended ? enter(parser, REPLY_AFTER_ARGUMENTS) : 0;
}

/* Drops the text that the pattern matches, if it does, and goes on in `next`. */
static int skip(struct reply_parser *parser, const char *pattern, struct automaton *compiled,
                enum reply_state next) {
    /* At the end of the reply, a start of that text is dropped too. */
    ssize_t size = match(pattern, compiled, parser->held.data, false);

    if (size == -EAGAIN || size == -ENOMEM)
        return size == -EAGAIN ? 0 : -ENOMEM;
    buffer_consume(&parser->held, (size_t)MAX(size, 0));
    return enter(parser, next);
}

static int read_call_end(struct reply_parser *parser, _unused_ bool last) {
    const struct call_format *calls = parser->format.calls;

    return skip(parser, calls->after_arguments, &parser->after_arguments,
                calls->before_next_name ? REPLY_IN_CALL_LIST : REPLY_IN_ANSWER);
}

static int read_call_list(struct reply_parser *parser, bool last) {
    const struct call_format *calls = parser->format.calls;

    int r = start_call(
        parser, match(calls->before_next_name, &parser->before_next_name, parser->held.data, last),
        last);
    return r != -EBADMSG ? r
                         : skip(parser, calls->after_last, &parser->after_last, REPLY_IN_ANSWER);
}

/* The header of a Harmony message says what its body is. */
static int read_header(struct reply_parser *parser, bool last) {
    struct buffer *held = &parser->held;
    const char *end = strstr(held->data, HARMONY_BODY);

    if (!end && !last && held->size < HEADER_MAX_BYTES)
        return 0;
    if (!end && (startswith(held->data, "<|") || startswith(held->data, " to=")) && last)
        return 0;
    if (!end)
        return enter(parser, REPLY_IN_ANSWER);

    size_t size = (size_t)(end - held->data);
    if (parser->format.tools && parser->format.calls->in_channels) {
        const char *header = startswith(held->data, "<|start|>assistant") ?: held->data;

        int r = start_call_at(parser, (size_t)(header - held->data), last);
        if (r != -EBADMSG)
            return r;
    }

    bool is_thought = memmem(held->data, size, "analysis", strlen("analysis"));
    buffer_consume(held, size + strlen(HARMONY_BODY));
    return enter(parser, is_thought ? REPLY_IN_THOUGHT : REPLY_IN_ANSWER);
}

/* Thinking and the answer */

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

/* Lists the markers that end the present part. NULL ends the list. */
static void list_enders(const struct reply_parser *parser, const char *ret[static ENDERS_MAX + 1]) {
    const struct reply_format *format = &parser->format;
    const struct thought_format *thoughts = format->thoughts;
    bool in_thought = parser->state == REPLY_IN_THOUGHT;
    bool in_text = !in_thought && !format->is_json;

    if (in_thought || (in_text && (thoughts->is_loose || thoughts->has_channels)))
        *ret++ = thoughts->close;
    if (in_text && thoughts->is_loose)
        *ret++ = thoughts->open;
    if (format->tools && (in_text || (in_thought && thoughts->is_loose)))
        for (const char *const *opener = format->calls->openers; *opener; opener++)
            *ret++ = *opener;
    *ret = NULL;
}

/* Sends the text up to the part's end, without the white space just before that. */
static int read_text(struct reply_parser *parser, bool last) {
    const struct thought_format *thoughts = parser->format.thoughts;
    enum reply_part part = parser->state == REPLY_IN_THOUGHT ? REPLY_REASONING : REPLY_CONTENT;
    struct buffer *held = &parser->held;
    const char *enders[ENDERS_MAX + 1], *ender;

    if (!skip_blank_lines(parser))
        return 0;

    list_enders(parser, enders);
    size_t size = markers_search(enders, held, &ender);
    if (last && !ender)
        return send_text(parser, part, held->size);
    while (enders[0] && size > 0 && strchr(SPACE, held->data[size - 1]))
        size--;

    int r = send_text(parser, part, size);
    if (r < 0 || !ender)
        return r;
    buffer_consume(held, strspn(held->data, SPACE));
    if (ender != thoughts->open && ender != thoughts->close)
        return enter(parser, REPLY_AT_CALL);

    buffer_consume(held, strlen(ender));
    if (thoughts->has_channels)
        return enter(parser, REPLY_IN_HEADER);
    return enter(parser, ender == thoughts->open ? REPLY_IN_THOUGHT : REPLY_IN_ANSWER);
}

/* A call that starts the answer needs no opener. */
static int read_answer(struct reply_parser *parser, bool last) {
    int r = -EBADMSG;

    if (parser->format.tools && !parser->has_text)
        r = start_call_at(parser, strspn(parser->held.data, SPACE), last);
    return r == -EBADMSG ? read_text(parser, last) : r;
}

static int read_all_held(struct reply_parser *parser, const char *text, bool last) {
    static int (*const readers[])(struct reply_parser *, bool) = {
        [REPLY_AT_START] = read_start,
        [REPLY_IN_HEADER] = read_header,
        [REPLY_IN_THOUGHT] = read_text,
        [REPLY_IN_ANSWER] = read_answer,
        [REPLY_AT_CALL] = read_call,
        [REPLY_IN_ARGUMENTS] = read_arguments,
        [REPLY_AFTER_ARGUMENTS] = read_call_end,
        [REPLY_IN_CALL_LIST] = read_call_list,
    };

    buffer_puts(&parser->held, text);
    int r = buffer_status(&parser->held) ?: 1;
    while (r > 0)
        r = readers[parser->state](parser, last);
    return r;
}

int reply_parser_feed(struct reply_parser *parser, const char *text) {
    return read_all_held(parser, text, false);
}

int reply_parser_finish(struct reply_parser *parser) {
    return read_all_held(parser, "", true);
}

void reply_parser_done(struct reply_parser *parser) {
    buffer_done(&parser->held);
    automaton_done(&parser->before_name);
    automaton_done(&parser->after_name);
    automaton_done(&parser->after_arguments);
    automaton_done(&parser->before_next_name);
    automaton_done(&parser->after_last);
}

void reply_format_markers(const struct reply_format *format,
                          const char *ret[static REPLY_MARKERS_MAX + 1]) {
    for (const char *const *marker = format->thoughts->markers; *marker; marker++)
        *ret++ = *marker;
    for (const char *const *marker = format->calls->markers; *marker; marker++)
        *ret++ = *marker;
    *ret = NULL;
}
