/* The words, punctuation and literals inside a tag. */

#include <ctype.h>

#include "common/text.h"
#include "inference/chat/jinja/scan.h"

#define CODEPOINT_MAX 0x10ffff

struct node *node_new(struct parser *parser, enum node_kind kind, const char *name,
                      struct node *const operands[static NODE_OPERANDS_MAX]) {
    struct node *node = run_alloc(parser->run, sizeof(*node)) ?: &parser->spare;

    *node = (struct node){.kind = kind, .line = parser->run->line, .name = name};
    memcpy((void *)node->operands, (const void *)operands, sizeof(node->operands));
    return node;
}

void parser_advance(struct parser *parser, size_t size) {
    for (; size > 0; size--)
        parser->run->line += *parser->cursor++ == '\n';
}

static void skip_space(struct parser *parser) {
    parser_advance(parser, strspn(parser->cursor, " \t\n"));
}

static bool is_word_character(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

/* The size of the token at `p`, if it is not a literal. */
static size_t token_size(const char *p) {
    static const char *const long_tokens[] = {
        "-%}", "+%}", "-}}", "%}", "==", "!=", "<=", ">=", "//", "**"};
    size_t size = 0;

    for (size_t i = 0; i < ELEMENTSOF(long_tokens); i++)
        if (startswith(p, long_tokens[i]))
            return strlen(long_tokens[i]);
    while (is_word_character(p[size]))
        size++;
    return size ?: *p != '\0';
}

bool parser_sees(struct parser *parser, const char *token) {
    skip_space(parser);
    return parser->run->status == 0 && startswith(parser->cursor, token) &&
           token_size(parser->cursor) <= strlen(token);
}

bool parser_accept(struct parser *parser, const char *token) {
    if (!parser_sees(parser, token))
        return false;
    parser_advance(parser, strlen(token));
    return true;
}

static void fail_expecting(struct parser *parser, const char *expected) {
    if (*parser->cursor)
        run_fail(parser->run, "expected %s, not \"%.*s\"", expected,
                 (int)token_size(parser->cursor), parser->cursor);
    else
        run_fail(parser->run, "expected %s before the end", expected);
}

void parser_expect(struct parser *parser, const char *token) {
    if (!parser_accept(parser, token))
        fail_expecting(parser, token);
}

const char *parse_name(struct parser *parser) {
    skip_space(parser);
    if (!is_word_character(*parser->cursor) || isdigit((unsigned char)*parser->cursor))
        fail_expecting(parser, "a name");

    size_t size = token_size(parser->cursor);
    char *name = run_alloc(parser->run, size + 1);
    if (!name)
        return "";
    memcpy(name, parser->cursor, size);
    parser_advance(parser, size);
    return name;
}

/* Takes what follows a backslash, and returns how much of it. */
static size_t unescape(struct jinja_run *run, const char *p, struct buffer *out) {
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    const char *letter = *p ? strchr(letters, *p) : NULL;
    size_t n_digits = *p == 'x' ? 2 : *p == 'u' ? 4 : *p == 'U' ? 8 : 0;

    if (letter)
        buffer_putc(out, meanings[letter - letters]);
    if (letter || *p == '\n')
        return 1;
    if (n_digits == 0 && !isdigit((unsigned char)*p)) {
        buffer_putc(out, '\\');
        return 0;
    }

    char digits[9] = {0};
    strncpy(digits, p + 1, n_digits);
    unsigned long codepoint = strtoul(digits, NULL, 16);
    if (strspn(digits, "0123456789abcdefABCDEF") < MAX(n_digits, 1) || codepoint > CODEPOINT_MAX) {
        run_fail(run, "a string has an escape that is not understood");
        return 0;
    }
    utf8_append(out, (uint32_t)codepoint);
    return 1 + n_digits;
}

static void scan_quoted(struct parser *parser, struct buffer *out) {
    const char *p = parser->cursor, quote = *p++;

    for (; *p && *p != quote; p++)
        if (*p == '\\')
            p += unescape(parser->run, p + 1, out);
        else
            buffer_putc(out, *p);

    if (!*p)
        run_fail(parser->run, "a string does not end");
    parser_advance(parser, (size_t)(p - parser->cursor) + (*p != '\0'));
}

static bool sees_quote(struct parser *parser) {
    return parser_sees(parser, "'") || parser_sees(parser, "\"");
}

/* Neighbouring strings are one. */
static struct value scan_string(struct parser *parser) {
    _cleanup_buffer_ struct buffer text = {0};

    while (sees_quote(parser))
        scan_quoted(parser, &text);
    if (text.failed)
        run_fail_oom(parser->run);

    char *bytes = run_alloc(parser->run, text.size);
    return bytes ? value_markup(parser->run, memcpy(bytes, buffer_string(&text), text.size),
                                text.size)
                 : UNDEFINED;
}

static struct value scan_number(struct parser *parser) {
    const char *start = parser->cursor;
    char *end;

    struct value number = value_integer(strtoll(start, &end, 10));
    /* In "list.0.1" the dots index. */
    if (start[-1] != '.' && ((end[0] == '.' && isdigit((unsigned char)end[1])) ||
                             (end[0] == 'e' && strspn(end + 1, "-+0123456789") > 0)))
        number = value_float(strtod(start, &end));
    parser_advance(parser, (size_t)(end - start));
    return number;
}

struct node *parse_literal(struct parser *parser) {
    bool is_string = sees_quote(parser);

    if (!is_string && !isdigit((unsigned char)*parser->cursor))
        return NULL;

    struct node *node = NODE(parser, NODE_CONSTANT, NULL, NULL);
    node->constant = is_string ? scan_string(parser) : scan_number(parser);
    return node;
}
