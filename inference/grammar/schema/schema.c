#include "inference/grammar/schema/schema.h"

#include <string.h>

#include "inference/grammar/schema/array.h"
#include "inference/grammar/schema/expand.h"
#include "inference/grammar/schema/number.h"
#include "inference/grammar/schema/object.h"
#include "inference/grammar/schema/string.h"

/* A model that may write any amount of white space sometimes never stops. */
#define SPACE_PATTERN " |\\n[ \\t]{0,64}|"

struct rule_builder {
    unsigned types; /* those asked of the rule, before its terms narrow them */
    node_id cases;
};

static void add_case(struct schema_compiler *compiler, const struct term_list *list,
                     void *userdata) {
    /* In a tag, models also spell these as Python does, because their templates do. */
    static const struct {
        unsigned type;
        const char *json, *python;
    } words[] = {
        {TYPE_NULL, "null", "None"}, {TYPE_TRUE, "true", "True"}, {TYPE_FALSE, "false", "False"}};
    struct rule_builder *rule = userdata;
    struct grammar *grammar = compiler->grammar;
    node_id any = NODE_FAIL;

    for (size_t i = 0; i < ELEMENTSOF(words); i++) {
        if (!(list->types & words[i].type))
            continue;
        any = grammar_either(grammar, any, grammar_literal(grammar, words[i].json, NODE_RETURN));
        if (list->place == PLACE_IN_TAG)
            any = grammar_either(grammar, any,
                                 grammar_literal(grammar, words[i].python, NODE_RETURN));
    }
    if (list->types & TYPES_NUMBER)
        any = grammar_either(grammar, any, compile_number(compiler, list));
    if (list->types & TYPE_STRING)
        any = grammar_either(grammar, any, compile_string(compiler, list, rule->types));
    if (list->types & TYPE_ARRAY)
        any = grammar_either(grammar, any, compile_array(compiler, list));
    if (list->types & TYPE_OBJECT)
        any = grammar_either(grammar, any, compile_object(compiler, list));
    rule->cases = grammar_either(grammar, rule->cases, any);
}

/* Defining a rule may ask for more rules, which join the end of the list. */
static void define_rules(struct schema_compiler *compiler) {
    for (size_t i = 0; i < compiler->n_rules && compiler->grammar->status == 0; i++) {
        struct term_list list;
        size_t size;
        const void *key = intern_key(&compiler->lists, i, &size);

        memcpy(&list, key, size);
        struct rule_builder rule = {list.types, NODE_FAIL};
        term_list_expand(compiler, &list, add_case, &rule);
        grammar_define(compiler->grammar, compiler->rules[i], rule.cases);
    }
}

static void compiler_done(struct schema_compiler *compiler) {
    intern_table_done(&compiler->lists);
    free(compiler->rules);
    free(compiler->overlaps);
}

int schema_compile(struct grammar *grammar, const cJSON *schema, unsigned types,
                   const struct value_syntax *syntax, node_id *ret_rule, struct error *error) {
    _cleanup_(compiler_done) struct schema_compiler compiler = {
        grammar, schema, *syntax, error, .space = grammar_keep_pattern(grammar, SPACE_PATTERN)};
    struct term_list list = {types, syntax->tag_open ? PLACE_TAGS : PLACE_NESTED};

    term_list_add(&compiler, &list, &(struct term){0}, schema);
    node_id rule = compiler_rule(&compiler, &list);
    define_rules(&compiler);
    if (grammar->status == 0)
        grammar_measure(grammar, rule);

    if (compiler.has_reference && compiler.has_inner_id)
        compiler_refuse(&compiler, "$id", "a schema with a $ref may have one only at its root");
    for (size_t i = 0; i < compiler.n_overlaps; i++)
        if (grammar_can_match(grammar, compiler.overlaps[i]))
            compiler_refuse(&compiler, "oneOf", "a value could match two branches; use anyOf");

    if (compiler.is_explained)
        return grammar->status;
    if (grammar->status == -ENOMEM)
        return error_oom(error);
    if (grammar->status < 0)
        return error_set(error, grammar->status, "the schema is too large or too complex");
    if (!grammar_can_match(grammar, rule))
        return grammar_note(
            grammar,
            error_set(error, EINVAL, "the schema allows no %s that nests less than %d deep",
                      types == TYPE_OBJECT ? "object" : "value", GRAMMAR_DEPTH_MAX));
    *ret_rule = rule;
    return 0;
}
