/* Expressions, by recursive descent. The functions are in order of precedence, tightest first. */

#include <ctype.h>

#include "common/text.h"
#include "inference/chat/jinja/parse-expression.h"

static struct node *constant(struct parser *parser, struct value value) {
    struct node *node = NODE(parser, NODE_CONSTANT, NULL, NULL);

    node->constant = value;
    return node;
}

static struct node *nested(struct parser *parser, struct node *(*parse)(struct parser *)) {
    if (!run_enter(parser->run))
        return &parser->spare;

    struct node *node = parse(parser);
    run_leave(parser->run);
    return node;
}

/* Items up to `closer`. One item may be several nodes. */
static struct node *parse_items(struct parser *parser, struct node *(*parse)(struct parser *),
                                const char *closer) {
    struct node *first = NULL, **tail = &first;

    while (!parser_sees(parser, closer)) {
        *tail = parse(parser);
        if (parser->run->status < 0)
            break;
        while (*tail)
            tail = &(*tail)->next;
        if (!parser_accept(parser, ","))
            break;
    }
    parser_expect(parser, closer);
    return first;
}

static struct node *parse_pair(struct parser *parser) {
    struct node *key = parse_expression(parser);

    parser_expect(parser, ":");
    key->next = parse_expression(parser);
    return key;
}

static struct node *parse_argument(struct parser *parser) {
    struct node *node = parse_expression(parser);

    if (node->kind == NODE_VARIABLE && parser_accept(parser, "="))
        return NODE(parser, NODE_KEYWORD, node->name, parse_expression(parser));
    return node;
}

struct node *parse_arguments(struct parser *parser) {
    return parser_accept(parser, "(") ? parse_items(parser, parse_argument, ")") : NULL;
}

/* A tuple is a list. */
static struct node *parse_parenthesized(struct parser *parser) {
    if (parser_accept(parser, ")"))
        return NODE(parser, NODE_LIST, NULL, NULL);

    struct node *first = parse_expression(parser);
    if (!parser_accept(parser, ",")) {
        parser_expect(parser, ")");
        return first;
    }
    first->next = parse_items(parser, parse_expression, ")");
    return NODE(parser, NODE_LIST, NULL, first);
}

static struct node *parse_primary(struct parser *parser) {
    struct node *literal = parse_literal(parser);
    if (literal)
        return literal;

    if (parser_accept(parser, "true") || parser_accept(parser, "True"))
        return constant(parser, value_bool(true));
    if (parser_accept(parser, "false") || parser_accept(parser, "False"))
        return constant(parser, value_bool(false));
    if (parser_accept(parser, "none") || parser_accept(parser, "None"))
        return constant(parser, NONE);
    if (parser_accept(parser, "("))
        return parse_parenthesized(parser);
    if (parser_accept(parser, "["))
        return NODE(parser, NODE_LIST, NULL, parse_items(parser, parse_expression, "]"));
    if (parser_accept(parser, "{"))
        return NODE(parser, NODE_DICT, NULL, parse_items(parser, parse_pair, "}"));

    const char *name = parse_name(parser);
    if (parser_sees(parser, "("))
        return NODE(parser, NODE_FUNCTION, name, NULL, parse_arguments(parser));
    return NODE(parser, NODE_VARIABLE, name, NULL);
}

static struct node *parse_bound(struct parser *parser) {
    return parser_sees(parser, ":") || parser_sees(parser, "]") ? NULL : parse_expression(parser);
}

static struct node *parse_subscript(struct parser *parser, struct node *container) {
    struct node *node = NODE(parser, NODE_INDEX, NULL, container, parse_bound(parser));

    for (size_t i = 2; i <= 3 && parser_accept(parser, ":"); i++) {
        node->kind = NODE_SLICE;
        node->operands[i] = parse_bound(parser);
    }
    parser_expect(parser, "]");
    return node;
}

static struct node *parse_attribute(struct parser *parser, struct node *subject) {
    struct node *key = parse_literal(parser);
    if (key)
        return NODE(parser, NODE_INDEX, NULL, subject, key);

    const char *name = parse_name(parser);
    if (parser_sees(parser, "("))
        return NODE(parser, NODE_METHOD, name, subject, parse_arguments(parser));

    struct node *node = NODE(parser, NODE_ATTRIBUTE, name, subject);
    node->constant = value_text(name);
    return node;
}

static struct node *parse_postfix(struct parser *parser) {
    const char *sign = parser_accept(parser, "-") ? "-" : parser_accept(parser, "+") ? "+" : NULL;
    if (sign) {
        struct node *zero = constant(parser, value_integer(0));
        return NODE(parser, NODE_OPERATOR, sign, zero, nested(parser, parse_postfix));
    }

    for (struct node *node = parse_primary(parser);;)
        if (parser_accept(parser, "."))
            node = parse_attribute(parser, node);
        else if (parser_accept(parser, "["))
            node = parse_subscript(parser, node);
        else
            return node;
}

/* One argument needs no parentheses: "x is equalto 3". */
static struct node *parse_test_arguments(struct parser *parser) {
    static const char *const followers[] = {"and", "or", "else", "if", "is", "in", "not"};

    for (size_t i = 0; i < ELEMENTSOF(followers); i++)
        if (parser_sees(parser, followers[i]))
            return NULL;

    char c = *parser->cursor;
    if (isalnum((unsigned char)c) || (c && strchr("_'\"[{", c)))
        return nested(parser, parse_postfix);
    return parse_arguments(parser);
}

struct node *parse_filter(struct parser *parser, struct node *subject) {
    const char *name = parse_name(parser);

    return NODE(parser, NODE_FILTER, name, subject, parse_arguments(parser));
}

static struct node *parse_filtered(struct parser *parser) {
    for (struct node *node = parse_postfix(parser);;)
        if (parser_accept(parser, "|")) {
            node = parse_filter(parser, node);
        } else if (parser_accept(parser, "is")) {
            bool negated = parser_accept(parser, "not");
            const char *name = parse_name(parser);
            node = NODE(parser, NODE_TEST, name, node, parse_test_arguments(parser));
            node = negated ? NODE(parser, NODE_NOT, NULL, node) : node;
        } else {
            return node;
        }
}

static const char *accept_any(struct parser *parser, const char *const *tokens) {
    while (*tokens && !parser_accept(parser, *tokens))
        tokens++;
    return *tokens;
}

#define TOKENS(...) ((const char *const[]){__VA_ARGS__, NULL})

static struct node *parse_chain(struct parser *parser, struct node *(*parse)(struct parser *),
                                const char *const *operators) {
    struct node *node = parse(parser);

    for (const char *name; (name = accept_any(parser, operators));)
        node = NODE(parser, NODE_OPERATOR, name, node, parse(parser));
    return node;
}

static struct node *parse_power(struct parser *parser) {
    return parse_chain(parser, parse_filtered, TOKENS("**"));
}

static struct node *parse_product(struct parser *parser) {
    return parse_chain(parser, parse_power, TOKENS("*", "/", "//", "%"));
}

static struct node *parse_concatenation(struct parser *parser) {
    return parse_chain(parser, parse_product, TOKENS("~"));
}

static struct node *parse_sum(struct parser *parser) {
    return parse_chain(parser, parse_concatenation, TOKENS("+", "-"));
}

static struct node *parse_comparison(struct parser *parser) {
    struct node *left = parse_sum(parser);

    if (parser_accept(parser, "not")) {
        parser_expect(parser, "in");
        return NODE(parser, NODE_NOT, NULL,
                    NODE(parser, NODE_OPERATOR, "in", left, parse_sum(parser)));
    }

    const char *name = accept_any(parser, TOKENS("==", "!=", "<", "<=", ">", ">=", "in"));
    return name ? NODE(parser, NODE_OPERATOR, name, left, parse_sum(parser)) : left;
}

static struct node *parse_negation(struct parser *parser) {
    if (parser_accept(parser, "not"))
        return NODE(parser, NODE_NOT, NULL, nested(parser, parse_negation));
    return parse_comparison(parser);
}

static struct node *parse_conjunction(struct parser *parser) {
    return parse_chain(parser, parse_negation, TOKENS("and"));
}

struct node *parse_disjunction(struct parser *parser) {
    return parse_chain(parser, parse_conjunction, TOKENS("or"));
}

static struct node *parse_conditional(struct parser *parser) {
    struct node *node = parse_disjunction(parser);

    while (parser_accept(parser, "if")) {
        struct node *condition = parse_disjunction(parser);
        struct node *otherwise = parser_accept(parser, "else") ? parse_expression(parser) : NULL;
        node = NODE(parser, NODE_CONDITIONAL, NULL, condition, node, otherwise);
    }
    return node;
}

struct node *parse_expression(struct parser *parser) {
    return nested(parser, parse_conditional);
}

struct node *parse_tuple(struct parser *parser) {
    struct node *first = parse_expression(parser), *last = first;

    while (parser_accept(parser, ","))
        last = last->next = parse_expression(parser);
    return first == last ? first : NODE(parser, NODE_LIST, NULL, first);
}
