/* Reads a template's tokens, for the parsers of expressions and of statements. */
#pragma once

#include "inference/chat/jinja/syntax.h"

struct parser {
    struct jinja_run *run;
    const char *source, *cursor;
    struct node spare; /* stands in for new nodes after a failure */
};

#define NODE(parser, kind, name, ...) \
    node_new(parser, kind, name, (struct node *[NODE_OPERANDS_MAX]){__VA_ARGS__})
struct node *node_new(struct parser *parser, enum node_kind kind, const char *name,
                      struct node *const operands[static NODE_OPERANDS_MAX]);

void parser_advance(struct parser *parser, size_t size);

/* These skip white space first. A token is a word, or punctuation. After a failure none is seen. */
bool parser_sees(struct parser *parser, const char *token);
bool parser_accept(struct parser *parser, const char *token);
void parser_expect(struct parser *parser, const char *token);
const char *parse_name(struct parser *parser);
/* A string or a number, or NULL if neither is next. */
struct node *parse_literal(struct parser *parser);
