#include "inference/grammar/schema/array.h"

#include "inference/grammar/schema/expand.h"

#define MIN_ITEMS_MAX 10000
/* A set has a node for each subset of its values, so each value doubles its size. */
#define SET_VALUES_MAX 10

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

static struct term_list item_terms(struct schema_compiler *compiler, const struct term_list *list,
                                   uint32_t index) {
    struct term_list item = {TYPES_ALL};

    TERMS_FOREACH(term, list) {
        const cJSON *prefix = prefix_of(term);

        if (prefix && !compiler_spend(compiler, 1 + index / 4))
            break;
        term_list_add(compiler, &item, term,
                      cJSON_GetArrayItem(prefix, (int)index) ?: rest_of(term));
    }
    return item;
}

static node_id item_rule(struct schema_compiler *compiler, const struct term_list *list,
                         uint32_t index) {
    const struct term_list item = item_terms(compiler, list, index);
    return compiler_rule(compiler, &item);
}

static node_id compile_item(struct schema_compiler *compiler, node_id rule, bool is_first,
                            node_id next) {
    next = compiler_space(compiler, grammar_call(compiler->grammar, rule, next));
    return grammar_literal(compiler->grammar, is_first ? "" : ",", next);
}

/* Sets. A grammar cannot remember free text, so only items from a short list can be kept unique. */

struct set_values {
    const cJSON *values[SET_VALUES_MAX];
    uint32_t count;
    bool is_open; /* an item may be something else too */
};

static void add_set_value(struct set_values *set, const cJSON *value) {
    set->is_open |= value->child != NULL;
    for (uint32_t i = 0; i < set->count && !set->is_open; i++)
        if (cJSON_Compare(set->values[i], value, true))
            return;
    set->is_open |= set->count == SET_VALUES_MAX;
    if (!set->is_open)
        set->values[set->count++] = value;
}

static void on_item_case(_unused_ struct schema_compiler *compiler, const struct term_list *list,
                         void *userdata) {
    struct set_values *set = userdata;

    TERMS_FOREACH(term, list) {
        bool several = term->kind == TERM_SCALARS;

        if (term->is_rival || (!several && term->kind != TERM_VALUE))
            continue;
        for (const cJSON *value = several ? term->json->child : term->json; value && !set->is_open;
             value = several ? value->next : NULL)
            add_set_value(set, value);
        return;
    }
    set->is_open = true;
}

static node_id compile_set(struct schema_compiler *compiler, const struct term_list *list,
                           struct size_bounds bounds, bool has_prefix, node_id close) {
    const struct term_list item = item_terms(compiler, list, 0);
    struct set_values set = {.is_open = has_prefix};
    node_id rules[SET_VALUES_MAX], after[1U << SET_VALUES_MAX] = {0};

    term_list_expand(compiler, &item, on_item_case, &set);
    if (set.is_open) {
        compiler_refuse(compiler, "uniqueItems", "the items must be an enum of up to %d scalars",
                        SET_VALUES_MAX);
        return NODE_FAIL;
    }
    for (uint32_t i = 0; i < set.count; i++) {
        struct term_list one = item;

        term_list_add(compiler, &one, &(struct term){.kind = TERM_VALUE}, set.values[i]);
        rules[i] = compiler_rule(compiler, &one);
    }

    for (uint32_t written = 1U << set.count; written-- > 0 && compiler_spend(compiler, 1);) {
        uint32_t size = (uint32_t)__builtin_popcount(written);
        node_id any = NODE_FAIL;

        for (uint32_t i = 0; i < set.count && size < bounds.max; i++)
            if (!(written & 1U << i))
                any = grammar_either(
                    compiler->grammar, any,
                    grammar_call(compiler->grammar, rules[i], after[written | 1U << i]));
        any =
            grammar_literal(compiler->grammar, size > 0 ? "," : "", compiler_space(compiler, any));
        after[written] =
            grammar_either(compiler->grammar, size >= bounds.min ? close : NODE_FAIL, any);
    }
    return grammar_literal(compiler->grammar, "[", after[0]);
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
    if (bounds.min > MIN_ITEMS_MAX)
        compiler_refuse(compiler, "minItems", "it is above %d", MIN_ITEMS_MAX);
    if (bounds.min > bounds.max)
        return NODE_FAIL;

    node_id close = compiler_space(compiler, grammar_literal(grammar, "]", NODE_RETURN));
    TERMS_FOREACH(term, list)
        if (cJSON_IsTrue(term_get(term, "uniqueItems")) && !term->is_rival && bounds.max > 1)
            return compile_set(compiler, list, bounds, n_prefix > 0, close);

    /* The first items get nodes of their own, and a loop takes the others. */
    uint32_t n_fixed = MIN(MAX(MAX(n_prefix, bounds.min), 1), bounds.max);
    node_id rest = bounds.max > n_prefix ? item_rule(compiler, list, n_prefix) : NODE_FAIL;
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
