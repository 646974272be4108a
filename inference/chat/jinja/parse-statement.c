/* Text, tags and the white space around them, with Jinja's trim_blocks and lstrip_blocks on. */

#include <ctype.h>

#include "common/text.h"
#include "inference/chat/jinja/parse-expression.h"
#include "inference/chat/jinja/parse-statement.h"

#define SPACE " \t\n\v\f"

static struct node *parse_statements(struct parser *parser);

/* Skips what the end of a tag takes with it. `sign` is the character before its closer. */
static void trim_after_tag(struct parser *parser, char sign, bool is_block) {
    if (sign == '-')
        parser_advance(parser, strspn(parser->cursor, SPACE));
    else if (sign != '+' && is_block && *parser->cursor == '\n')
        parser_advance(parser, 1);
}

/* Where the text from `start` ends, less what the tag takes with it. */
static const char *trim_before_tag(const struct parser *parser, const char *start,
                                   const char *tag) {
    const char *end = tag;

    if (tag[2] == '-') {
        while (end > start && strchr(SPACE, end[-1]))
            end--;
        return end;
    }
    if (tag[2] == '+' || tag[1] == '{')
        return tag;

    while (end > start && (end[-1] == ' ' || end[-1] == '\t'))
        end--;
    return end == parser->source || end[-1] == '\n' ? end : tag;
}

static void close_tag(struct parser *parser, const char *closer) {
    bool is_block = closer[0] == '%';
    char sign = '\0';

    if (parser_accept(parser, is_block ? "-%}" : "-}}"))
        sign = '-';
    else if (is_block && parser_accept(parser, "+%}"))
        sign = '+';
    else
        parser_expect(parser, closer);
    trim_after_tag(parser, sign, is_block);
}

static void skip_comment(struct parser *parser) {
    const char *end = strstr(parser->cursor, "#}");

    if (!end) {
        run_fail(parser->run, "a comment does not end");
        return;
    }
    char sign = *MAX(end - 1, parser->cursor);
    parser_advance(parser, (size_t)(end - parser->cursor) + 2);
    trim_after_tag(parser, sign, true);
}

/* The end of the opening tag, the statements, and the tag that closes them. */
static struct node *parse_block(struct parser *parser, const char *ender) {
    close_tag(parser, "%}");
    struct node *body = parse_statements(parser);
    parser_expect(parser, ender);
    return body;
}

static struct node *parse_else(struct parser *parser, const char *ender) {
    if (parser_accept(parser, "else"))
        return parse_block(parser, ender);
    parser_expect(parser, ender);
    return NULL;
}

static struct node *parse_if(struct parser *parser) {
    struct node *first = NULL, **tail = &first;

    do {
        struct node *condition = parse_expression(parser);
        close_tag(parser, "%}");
        *tail = NODE(parser, NODE_IF, NULL, condition, parse_statements(parser));
        tail = &(*tail)->operands[2];
    } while (parser_accept(parser, "elif"));

    *tail = parse_else(parser, "endif");
    return first;
}

/* A variable, a member of a namespace, or a list of variables. */
static struct node *parse_target(struct parser *parser) {
    bool parenthesized = parser_accept(parser, "(");
    struct node *first = NODE(parser, NODE_VARIABLE, parse_name(parser), NULL), *last = first;

    if (!parenthesized && parser_accept(parser, "."))
        return NODE(parser, NODE_ATTRIBUTE, parse_name(parser), first);

    while (parser_accept(parser, ","))
        last = last->next = NODE(parser, NODE_VARIABLE, parse_name(parser), NULL);
    if (parenthesized)
        parser_expect(parser, ")");
    return first == last ? first : NODE(parser, NODE_LIST, NULL, first);
}

static struct node *parse_for(struct parser *parser) {
    struct node *node = NODE(parser, NODE_FOR, NULL, parse_target(parser));

    parser_expect(parser, "in");
    node->operands[1] = parse_disjunction(parser);
    node->operands[2] = parser_accept(parser, "if") ? parse_expression(parser) : NULL;
    close_tag(parser, "%}");
    node->operands[3] = parse_statements(parser);
    node->operands[4] = parse_else(parser, "endfor");
    return node;
}

/* A block whose output is a value, after the filters that its opening tag names. */
static struct node *parse_captured(struct parser *parser, bool has_filter, const char *ender) {
    struct node *capture = NODE(parser, NODE_CAPTURE, NULL, NULL), *node = capture;

    for (; has_filter; has_filter = parser_accept(parser, "|"))
        node = parse_filter(parser, node);
    capture->operands[0] = parse_block(parser, ender);
    return node;
}

static struct node *parse_set(struct parser *parser) {
    struct node *node = NODE(parser, NODE_SET, NULL, parse_target(parser));

    node->operands[1] = parser_accept(parser, "=")
                            ? parse_tuple(parser)
                            : parse_captured(parser, parser_accept(parser, "|"), "endset");
    return node;
}

static struct node *parse_macro(struct parser *parser) {
    const char *name = parse_name(parser);
    struct node *node = NODE(parser, NODE_MACRO, name, parse_arguments(parser));

    for (const struct node *p = node->operands[0]; p && parser->run->status == 0; p = p->next)
        if (p->kind != NODE_VARIABLE && p->kind != NODE_KEYWORD)
            run_fail(parser->run, "a parameter of %s is not a name", name);
    node->operands[1] = parse_block(parser, "endmacro");
    return node;
}

static struct node *output_text(struct parser *parser, const char *start, const char *end) {
    struct node *text = NODE(parser, NODE_CONSTANT, NULL, NULL);

    text->constant = value_markup(parser->run, start, (size_t)(end - start));
    return NODE(parser, NODE_OUTPUT, NULL, text);
}

/* The opening tag's line end stays, as in Jinja. */
static struct node *parse_raw(struct parser *parser) {
    if (parser_accept(parser, "-%}"))
        trim_after_tag(parser, '-', true);
    else
        parser_expect(parser, "%}");

    const char *start = parser->cursor, *tag = start;
    while ((tag = strstr(tag, "{%")) &&
           !startswith(tag + 2 + strspn(tag + 2, "-+" SPACE), "endraw"))
        tag++;
    if (!tag) {
        run_fail(parser->run, "a raw block does not end");
        return &parser->spare;
    }
    parser_advance(parser, (size_t)(strstr(tag, "endraw") - start) + strlen("endraw"));
    return output_text(parser, start, trim_before_tag(parser, start, tag));
}

/* NULL for a tag that continues or ends an enclosing statement, or is not known. */
static struct node *parse_statement(struct parser *parser) {
    if (parser_accept(parser, "if"))
        return parse_if(parser);
    if (parser_accept(parser, "for"))
        return parse_for(parser);
    if (parser_accept(parser, "set"))
        return parse_set(parser);
    if (parser_accept(parser, "macro"))
        return parse_macro(parser);
    if (parser_accept(parser, "break"))
        return NODE(parser, NODE_BREAK, NULL, NULL);
    if (parser_accept(parser, "continue"))
        return NODE(parser, NODE_CONTINUE, NULL, NULL);
    if (parser_accept(parser, "filter"))
        return NODE(parser, NODE_OUTPUT, NULL, parse_captured(parser, true, "endfilter"));
    if (parser_accept(parser, "raw"))
        return parse_raw(parser);
    /* transformers' mark around the assistant's words, which matters only in training. */
    if (parser_accept(parser, "generation"))
        return NODE(parser, NODE_OUTPUT, NULL, parse_captured(parser, false, "endgeneration"));
    return NULL;
}

/* Takes the text and the opener of the next tag, whose second character is returned, or NUL at the
 * end of the source. */
static char parse_text(struct parser *parser, struct node **ret) {
    const char *start = parser->cursor, *tag = start;

    while (*(tag = strchrnul(tag, '{')) && !(tag[1] && strchr("{%#", tag[1])))
        tag++;

    const char *end = *tag ? trim_before_tag(parser, start, tag) : tag;
    if (end > start)
        *ret = output_text(parser, start, end);

    parser_advance(parser, (size_t)(tag - start));
    if (!*tag)
        return '\0';
    parser_advance(parser, tag[2] == '-' || tag[2] == '+' ? 3 : 2);
    return tag[1];
}

/* Stops at the end of the source, or inside a tag that starts no statement: then returns true. */
static bool parse_until_ender(struct parser *parser, struct node **tail) {
    while (parser->run->status == 0) {
        char opener = parse_text(parser, tail);
        if (!opener)
            break;

        tail = *tail ? &(*tail)->next : tail;
        if (opener == '#') {
            skip_comment(parser);
            continue;
        }

        *tail = opener == '{' ? NODE(parser, NODE_OUTPUT, NULL, parse_expression(parser))
                              : parse_statement(parser);
        if (!*tail)
            return true;
        tail = &(*tail)->next;
        close_tag(parser, opener == '{' ? "}}" : "%}");
    }
    return false;
}

static struct node *parse_statements(struct parser *parser) {
    struct node *first = NULL;

    if (run_enter(parser->run)) {
        (void)parse_until_ender(parser, &first);
        run_leave(parser->run);
    }
    return first;
}

/* Jinja reads every kind of line end as a newline, and drops the last. */
static char *normalize_newlines(struct jinja_run *run, const char *source) {
    char *copy = run_alloc(run, strlen(source) + 1), *end = copy;
    if (!copy)
        return NULL;

    for (const char *p = source; *p; p++)
        if (*p != '\r')
            *end++ = *p;
        else if (p[1] != '\n')
            *end++ = '\n';
    if (end > copy && end[-1] == '\n')
        end[-1] = '\0';
    return copy;
}

struct node *parse_template(struct jinja_run *run, const char *source) {
    struct parser parser = {.run = run, .source = normalize_newlines(run, source)};
    struct node *first = NULL;

    parser.cursor = parser.source;
    if (parser.source && parse_until_ender(&parser, &first))
        run_fail(run, "the tag \"%s\" is not understood here", parse_name(&parser));
    return run->status < 0 || first == &parser.spare ? NULL : first;
}
