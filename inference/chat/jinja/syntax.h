/* A parsed template. */
#pragma once

#include "inference/chat/jinja/value.h"

#define NODE_OPERANDS_MAX 5

/* Beside each kind, what its operands are. A sequence is chained by `next`, and may be empty. */
enum node_kind {
    NODE_CONSTANT,
    NODE_VARIABLE,
    NODE_LIST,        /* items */
    NODE_DICT,        /* keys and values in turn */
    NODE_ATTRIBUTE,   /* container; the name is also the constant */
    NODE_INDEX,       /* container, key */
    NODE_SLICE,       /* container, start, stop, step */
    NODE_NOT,         /* operand */
    NODE_OPERATOR,    /* left, right */
    NODE_CONDITIONAL, /* condition, if true, if false */
    NODE_FUNCTION,    /* nothing, arguments */
    NODE_METHOD,      /* subject, arguments */
    NODE_FILTER,      /* subject, arguments */
    NODE_TEST,        /* subject, arguments */
    NODE_KEYWORD,     /* value: a named argument, or a macro's parameter and its default */
    NODE_CAPTURE,     /* statements, whose output is the value */

    NODE_OUTPUT, /* expression */
    NODE_IF,     /* condition, statements, other statements */
    NODE_FOR,    /* target, items, condition, statements, statements for no items */
    NODE_SET,    /* target, value */
    NODE_MACRO,  /* parameters, statements */
    NODE_BREAK,
    NODE_CONTINUE,
};

struct node {
    enum node_kind kind;
    unsigned line;
    const char *name; /* of a variable, an operator, something called, a keyword or a macro */
    struct value constant;
    struct node *operands[NODE_OPERANDS_MAX];
    struct node *next;
};
