/* The parser of expressions. */
#pragma once

#include "inference/chat/jinja/scan.h"

struct node *parse_expression(struct parser *parser);
/* An expression that stops before `if`. */
struct node *parse_disjunction(struct parser *parser);
/* "(a, name=b)", or nothing. */
struct node *parse_arguments(struct parser *parser);
