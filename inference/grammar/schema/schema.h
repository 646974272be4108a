/* Compiles a JSON schema into a rule of a grammar. Every text that the rule matches is a value that
 * the schema allows. The rule may match fewer: docs/structured-output.md lists the differences. */
#pragma once

#include "common/json.h"
#include "inference/grammar/grammar.h"

/* The most branches of one anyOf or oneOf, and the most optional properties of one object. */
#define SCHEMA_CHOICES_MAX 1000

enum value_type {
    TYPE_NULL = 1 << 0,
    TYPE_TRUE = 1 << 1,
    TYPE_FALSE = 1 << 2,
    TYPE_INTEGER = 1 << 3,
    TYPE_FRACTION = 1 << 4,
    TYPE_STRING = 1 << 5,
    TYPE_ARRAY = 1 << 6,
    TYPE_OBJECT = 1 << 7,
    TYPES_BOOLEAN = TYPE_TRUE | TYPE_FALSE,
    TYPES_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPES_ALL = 0xff,
};

/* How values are written, where a model's tool calls differ from JSON. A zeroed struct is JSON. */
struct value_syntax {
    /* If set, a string is plain text between two of these, with no escapes. Keys have no quotes and
     * come in alphabetical order, and there is no white space. */
    const char *quote;

    /* If set, the outermost object is a list of tags. Each member is tag_open, the key, tag_middle,
     * the value, a newline, tag_close and a newline. A value that is a string has no quotes. */
    const char *tag_open, *tag_middle, *tag_close;
};

/* Adds a rule for the schema's values of these types, for use with grammar_call(). A NULL schema
 * allows any value. Returns -EINVAL or -E2BIG, with a message that names the keyword, or -ENOMEM. A
 * failure spoils the grammar. */
int schema_compile(struct grammar *grammar, const cJSON *schema, unsigned types,
                   const struct value_syntax *syntax, node_id *ret_rule, struct error *error);
