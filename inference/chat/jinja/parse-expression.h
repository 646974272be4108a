/* The parser of expressions. */
#pragma once

#include "inference/chat/jinja/scan.h"

struct node *parse_expression(struct parser *parser);
/* An expression that stops before `if`. */
struct node *parse_disjunction(struct parser *parser);
/* "(a, name=b)", or nothing. */
struct node *parse_arguments(struct parser *parser);
/* An expression, or several with commas between them. */
struct node *parse_tuple(struct parser *parser);
/* A filter's name and arguments, which follow a bar. */
struct node *parse_filter(struct parser *parser, struct node *subject);
