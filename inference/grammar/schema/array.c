#include "inference/grammar/schema/array.h"

#define MIN_ITEMS_MAX 10000

/* The schemas or values of the first items. Before draft 2020-12, that list was `items`. */
static const cJSON *prefix_of(const struct term *term) {
    const cJSON *items = term_get(term, "items");

    if (term->kind == TERM_VALUE)
        return term->json;
    return cJSON_IsArray(items) ? items : term_get(term, "prefixItems");
}

static const cJSON *rest_of(const struct term *term) {
    const cJSON *items = term_get(term, "items");
    return cJSON_IsArray(items) ? term_get(term, "additionalItems") : items;
}

static node_id item_rule(struct schema_compiler *compiler, const struct term_list *list,
                         uint32_t index) {
    struct term_list item = {TYPES_ALL};

    TERMS_FOREACH(term, list) {
        const cJSON *prefix = prefix_of(term);

        if (prefix && !compiler_spend(compiler, 1 + index / 4))
            return NODE_FAIL;
        term_list_add(compiler, &item, term,
                      cJSON_GetArrayItem(prefix, (int)index) ?: rest_of(term));
    }
    return compiler_rule(compiler, &item);
}

static node_id compile_item(struct schema_compiler *compiler, node_id rule, bool is_first,
                            node_id next) {
    next = compiler_space(compiler, grammar_call(compiler->grammar, rule, next));
    return grammar_literal(compiler->grammar, is_first ? "" : ",", next);
}

node_id compile_array(struct schema_compiler *compiler, const struct term_list *list) {
    static const char *const unsupported[] = {"contains", "unevaluatedItems", NULL};
    struct grammar *grammar = compiler->grammar;
    struct size_bounds bounds = term_list_bounds(list, "minItems", "maxItems");
    uint32_t n_prefix = 0;

    term_list_refuse_any(compiler, list, unsupported);
    TERMS_FOREACH(term, list) {
        uint32_t size = (uint32_t)cJSON_GetArraySize(prefix_of(term));

        n_prefix = MAX(n_prefix, size);
        if (term->kind == TERM_VALUE)
            bounds = (struct size_bounds){MAX(bounds.min, size), MIN(bounds.max, size)};
    }
    TERMS_FOREACH(term, list)
        if (cJSON_IsTrue(term_get(term, "uniqueItems")) && bounds.max > 1)
            compiler_refuse(compiler, "uniqueItems", "this keyword is not supported");
    if (bounds.min > MIN_ITEMS_MAX)
        compiler_refuse(compiler, "minItems", "it is above %d", MIN_ITEMS_MAX);
    if (bounds.min > bounds.max)
        return NODE_FAIL;

    /* The first items get nodes of their own, and a loop takes the others. */
    uint32_t n_fixed = MIN(MAX(MAX(n_prefix, bounds.min), 1), bounds.max);
    node_id rest = bounds.max > n_prefix ? item_rule(compiler, list, n_prefix) : NODE_FAIL;
    node_id close = compiler_space(compiler, grammar_literal(grammar, "]", NODE_RETURN));
    node_id node = close;

    if (bounds.max > n_fixed) {
        node = grammar_forward(grammar);
        node_id more =
            grammar_count(grammar, bounds.max == LIMIT_NONE ? LIMIT_NONE : bounds.max - n_fixed,
                          compile_item(compiler, rest, false, node));
        grammar_define(grammar, node, grammar_either(grammar, close, more));
    }
    for (uint32_t i = n_fixed; i-- > 0 && grammar->status == 0;) {
        node = compile_item(compiler, i < n_prefix ? item_rule(compiler, list, i) : rest, i == 0,
                            node);
        node = grammar_either(grammar, i >= bounds.min ? close : NODE_FAIL, node);
    }
    return grammar_literal(grammar, "[", node);
}
