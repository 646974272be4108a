#include "inference/grammar/schema/compiler.h"

#include <stdarg.h>

#include "common/array.h"

#define RULE_STEPS 64

void compiler_refuse(struct schema_compiler *compiler, const char *keyword, const char *format,
                     ...) {
    char reason[sizeof(struct error)];
    va_list arguments;

    if (compiler->grammar->status < 0)
        return;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);
    (void)grammar_note(
        compiler->grammar,
        error_set(compiler->error, EINVAL, "\"%s\" cannot be enforced: %s", keyword, reason));
    compiler->is_explained = true;
}

bool compiler_check(struct schema_compiler *compiler, const char *keyword, int r,
                    const struct error *cause) {
    if (r == -E2BIG)
        compiler_refuse(compiler, keyword, "it makes the schema too large or too complex");
    else if (r == -EINVAL && cause)
        compiler_refuse(compiler, keyword, "%s", cause->message);
    return grammar_note(compiler->grammar, r) == 0;
}

bool compiler_spend(struct schema_compiler *compiler, size_t n_steps) {
    return grammar_note(compiler->grammar,
                        allowance_spend(&compiler->grammar->allowance, n_steps)) == 0;
}

void term_list_add(struct schema_compiler *compiler, struct term_list *list,
                   const struct term *parent, const cJSON *json) {
    const struct term added = {json, parent->kind, parent->is_rival};

    if (!json || (added.kind == TERM_SCHEMA && cJSON_IsTrue(json)))
        return;
    TERMS_FOREACH(term, list)
        if (term->json == json && term->is_rival == added.is_rival)
            return;
    if (list->count == TERMS_MAX)
        compiler_refuse(compiler, "allOf", "more than %d schemas apply to one value", TERMS_MAX);
    else
        list->terms[list->count++] = added;
}

node_id compiler_rule(struct schema_compiler *compiler, const struct term_list *list) {
    struct grammar *grammar = compiler->grammar;
    size_t size = offsetof(struct term_list, terms) + list->count * sizeof(struct term);

    if (!compiler_spend(compiler, 1 + size / 4))
        return NODE_FAIL;

    int id = intern(&compiler->lists, list, size);
    if (id >= 0 && (size_t)id == compiler->n_rules && compiler_spend(compiler, RULE_STEPS))
        (void)grammar_note(
            grammar, ARRAY_APPEND(compiler->rules, compiler->n_rules, grammar_forward(grammar)));
    return grammar_note(grammar, id) < 0 ? NODE_FAIL : compiler->rules[id];
}

const cJSON *term_get(const struct term *term, const char *keyword) {
    return term->kind == TERM_SCHEMA ? json_get(term->json, keyword) : NULL;
}

struct size_bounds term_list_bounds(const struct term_list *list, const char *min_keyword,
                                    const char *max_keyword) {
    double min = 0, max = LIMIT_NONE;

    TERMS_FOREACH(term, list) {
        const cJSON *low = term_get(term, min_keyword), *high = term_get(term, max_keyword);

        if (low)
            min = MAX(min, low->valuedouble);
        if (high)
            max = MIN(max, high->valuedouble);
    }
    return (struct size_bounds){(uint32_t)MIN(min, LIMIT_NONE - 1), (uint32_t)max};
}

void term_list_refuse_any(struct schema_compiler *compiler, const struct term_list *list,
                          const char *const *keywords) {
    for (; *keywords; keywords++)
        TERMS_FOREACH(term, list)
            if (term_get(term, *keywords))
                compiler_refuse(compiler, *keywords, "this keyword is not supported");
}

node_id compiler_space(struct schema_compiler *compiler, node_id next) {
    if (compiler->syntax.quote)
        return next;
    return grammar_text(compiler->grammar, compiler->space, LIMIT_NONE, next);
}
