/* Compiles a JSON schema into a rule of a grammar. Every text that the rule matches is a value that
 * the schema allows. The rule may match fewer: docs/structured-output.md lists the differences. */
#pragma once

#include "common/json.h"
#include "inference/grammar/grammar.h"
#include "inference/grammar/schema/value.h"

/* Adds a rule for the schema's values of these types, for use with grammar_call(). A NULL schema
 * allows any value. Returns -EINVAL or -E2BIG, with a message that names the keyword, or -ENOMEM. A
 * failure spoils the grammar. */
int schema_compile(struct grammar *grammar, const cJSON *schema, unsigned types,
                   const struct value_syntax *syntax, node_id *ret_rule, struct error *error);
