#include "inference/grammar/schema/string.h"

#include "common/array.h"
#include "inference/grammar/regex.h"
#include "inference/grammar/schema/formats.h"

static int require_words(const struct term *term, struct automaton *automaton,
                         struct work_allowance *allowance) {
    _cleanup_automaton_ struct automaton listed = {0};
    _cleanup_free_ const char **words = NULL;
    bool several = term->kind == TERM_SCALARS;
    size_t n_words = 0;

    for (const cJSON *value = several ? term->json->child : term->json; value;
         value = several ? value->next : NULL)
        if (cJSON_IsString(value) && ARRAY_APPEND(words, n_words, value->valuestring) < 0)
            return -ENOMEM;
    return automaton_of_words(words, n_words, allowance, &listed)
               ?: automaton_intersect(automaton, &listed, allowance);
}

static bool apply_term(struct schema_compiler *compiler, const struct term *term,
                       struct automaton *automaton) {
    struct work_allowance *allowance = &compiler->grammar->allowance;
    const char *pattern = cJSON_GetStringValue(term_get(term, "pattern"));
    const char *format = cJSON_GetStringValue(term_get(term, "format"));
    struct error cause;

    if (term->kind == TERM_VALUE || term->kind == TERM_SCALARS)
        return compiler_check(compiler, term->kind == TERM_VALUE ? "const" : "enum",
                              require_words(term, automaton, allowance), NULL);
    if (pattern && !compiler_check(compiler, "pattern",
                                   regex_require(automaton, pattern, allowance, &cause), &cause))
        return false;
    /* A format's pattern is narrower than the format, so it cannot show that a rival fails. */
    if (!format || term->is_rival)
        return true;

    /* zod names formats of its own, and gives each one's meaning as a pattern. */
    const char *meaning = string_format_pattern(format);
    if (!meaning && !pattern)
        compiler_refuse(compiler, "format", "the format \"%.100s\" is not known", format);
    return compiler_check(compiler, "format",
                          meaning ? regex_require(automaton, meaning, allowance, NULL) : 0, NULL);
}

bool string_set_of(struct schema_compiler *compiler, const struct term_list *list,
                   struct string_set *set) {
    struct size_bounds bounds = term_list_bounds(list, "minLength", "maxLength");

    int r = automaton_of_length(bounds.min, &compiler->grammar->allowance, &set->automaton);
    if (bounds.min == 0 ? grammar_note(compiler->grammar, r) < 0
                        : !compiler_check(compiler, "minLength", r, NULL))
        return false;

    set->max_length = bounds.max;
    TERMS_FOREACH(term, list)
        if (!apply_term(compiler, term, &set->automaton))
            return false;
    return true;
}

static bool forbid(struct schema_compiler *compiler, struct string_set *set, const char *pattern) {
    struct grammar *grammar = compiler->grammar;

    return grammar->status == 0 &&
           grammar_note(grammar,
                        regex_forbid(&set->automaton, pattern, &grammar->allowance, NULL)) == 0;
}

bool string_set_exclude(struct schema_compiler *compiler, struct string_set *set,
                        const char *marker) {
    _cleanup_buffer_ struct buffer pattern = {0};

    buffer_puts(&pattern, "\\0|");
    regex_escape(marker, &pattern);
    (void)grammar_note(compiler->grammar, buffer_status(&pattern));
    return forbid(compiler, set, pattern.data);
}

/* A string in a tag has no quotes, so it must not look like a value of another allowed type. */
static void exclude_look_alikes(struct schema_compiler *compiler, struct string_set *set,
                                unsigned tag_types) {
    static const struct {
        unsigned types;
        const char *pattern;
    } look_alikes[] = {
        {TYPE_NULL, "^\\s*(null|None)\\s*$"},
        {TYPES_BOOLEAN, "^\\s*([tT]rue|[fF]alse)\\s*$"},
        {TYPES_NUMBER, "^\\s*-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+-]?\\d+)?\\s*$"},
        {TYPE_ARRAY, "^\\s*\\["},
        {TYPE_OBJECT, "^\\s*\\{"},
    };

    for (size_t i = 0; i < ELEMENTSOF(look_alikes); i++)
        if (tag_types & look_alikes[i].types)
            (void)forbid(compiler, set, look_alikes[i].pattern);
}

node_id compile_quoted(struct schema_compiler *compiler, uint32_t automaton, uint32_t max_length,
                       node_id next) {
    struct grammar *grammar = compiler->grammar;
    const char *quote = compiler->syntax.quote;

    next = grammar_literal(grammar, quote ?: "\"", next);
    next = quote ? grammar_text(grammar, automaton, max_length, next)
                 : grammar_json_string(grammar, automaton, max_length, next);
    return grammar_literal(grammar, quote ?: "\"", next);
}

node_id compile_string(struct schema_compiler *compiler, const struct term_list *list,
                       unsigned tag_types) {
    _cleanup_(string_set_done) struct string_set set = {0};
    struct grammar *grammar = compiler->grammar;
    bool in_tag = list->place == PLACE_IN_TAG;
    const char *closer = in_tag ? compiler->syntax.tag_close : compiler->syntax.quote;

    if (!string_set_of(compiler, list, &set) ||
        (closer && !string_set_exclude(compiler, &set, closer)))
        return NODE_FAIL;
    if (in_tag)
        exclude_look_alikes(compiler, &set, tag_types);

    uint32_t automaton = grammar_keep(grammar, &set.automaton);
    return in_tag ? grammar_text(grammar, automaton, set.max_length, NODE_RETURN)
                  : compile_quoted(compiler, automaton, set.max_length, NODE_RETURN);
}
