/* A number is a string of digits like any other, so each keyword narrows an automaton. */

#include "inference/grammar/schema/number.h"

#include <math.h>

#include "common/array.h"
#include "common/text.h"
#include "inference/grammar/regex.h"

/* The digits are limited, so that a model cannot go on writing them. */
#define WHOLE_PART "^-?(0|[1-9]\\d{0,20})"
#define FRACTION_PART "(\\.\\d{1,20})?"
#define EXPONENT_PART "([eE][+-]?\\d{1,2})?"
#define MAGNITUDE_END 1e21
#define PLACES_MAX 20

/* A number's digits, with no sign and no exponent. */
struct decimal {
    char text[48];
};

/* The shortest digits that are read back as `magnitude`, which is below MAGNITUDE_END. Returns
 * false if PLACES_MAX places are too few, and the digits are then only the nearest. */
static bool spell(double magnitude, struct decimal *ret) {
    for (int places = 0; places <= PLACES_MAX; places++) {
        (void)snprintf(ret->text, sizeof(ret->text), "%.*f", places, magnitude);
        if (strtod(ret->text, NULL) == magnitude)
            return true;
    }

    /* write_above() would take a shorter spelling of the same number for a smaller one. */
    char *end = strchr(ret->text, '\0');
    while (end[-1] == '0')
        end--;
    end[end[-1] == '.' ? -1 : 0] = '\0';
    return false;
}

/* A whole number past 2^53 is exact only in the spelling that the request's parser kept. */
static bool spell_value(const cJSON *number, struct decimal *ret) {
    const char *kept = number->valuestring ?: "";

    if (fabs(number->valuedouble) >= MAGNITUDE_END)
        return false;
    kept += *kept == '-';
    if (*kept < '1' || kept[strspn(kept, "0123456789")])
        return spell(fabs(number->valuedouble), ret);
    TEXT_COPY(ret->text, kept);
    return true;
}

/* Appends a pattern for the digits of magnitudes above this one, or also equal to it. */
static void write_above(const char *digits, bool or_equal, struct buffer *out) {
    size_t n_whole = strcspn(digits, "."), size = strlen(digits);

    buffer_printf(out, "(\\d{%zu}", n_whole + 1);
    for (size_t i = 0; i < size; i++) {
        if (digits[i] == '.' || digits[i] == '9')
            continue;
        if (i < n_whole)
            buffer_printf(out, "|%.*s[%c-9]\\d{%zu}", (int)i, digits, digits[i] + 1,
                          n_whole - i - 1);
        else
            buffer_printf(out, "|%.*s\\.%.*s[%c-9]", (int)n_whole, digits, (int)(i - n_whole - 1),
                          digits + n_whole + 1, digits[i] + 1);
    }
    buffer_printf(out, "|%.*s", (int)n_whole, digits);
    if (n_whole < size || !or_equal)
        buffer_printf(out, "\\.%s", n_whole < size ? digits + n_whole + 1 : "");
    buffer_puts(out, or_equal ? ")" : "0*[1-9])");
}

/* `direction` is 1 for a lower bound, and -1 for an upper one. */
static int apply_bound(struct automaton *automaton, const cJSON *bound, int direction,
                       bool is_exclusive, struct work_allowance *allowance) {
    _cleanup_buffer_ struct buffer pattern = {0};
    double value = bound->valuedouble;
    struct decimal digits = {0};

    /* If the bound is on this side of zero, it keeps the magnitudes past it. Otherwise it removes
     * those past it on the other side. */
    bool keeps = value * direction > 0 || (value == 0 && is_exclusive);
    if (fabs(value) >= MAGNITUDE_END)
        return keeps ? -ERANGE : 0;

    /* A client reads a number as the nearest double, which must not be the bound itself. */
    bool is_exact = spell_value(bound, &digits);
    if (is_exclusive && value != 0 && fabs(value) < 0x1p53) {
        is_exact = spell(fabs(nextafter(value, direction * HUGE_VAL)), &digits);
        is_exclusive = false;
    }
    is_exclusive |= !is_exact;

    buffer_puts(&pattern, keeps == (direction > 0) ? "^" : "^-");
    write_above(digits.text, keeps != is_exclusive, &pattern);
    return buffer_status(&pattern)
               ?: (keeps ? regex_require : regex_forbid)(automaton, pattern.data, allowance, NULL);
}

/* A multiple of divisor / 10^n_places. */
struct multiple {
    uint32_t divisor, n_places;
};

/* A key is the remainder so far, and how many places have been read, or -1 before the point. */
static int expand_multiple(struct automaton_builder *builder, const void *key, size_t size,
                           void *userdata) {
    const struct multiple *multiple = userdata;
    const int64_t *state = key, after_point[] = {state[0], 0};
    int64_t scaled = state[0];

    int r = automaton_add_edge(builder, (struct character_range){'-', '-'}, state, size);
    if (r == 0 && state[1] < 0)
        r = automaton_add_edge(builder, (struct character_range){'.', '.'}, after_point, size);
    if (r == 0 && state[1] == multiple->n_places)
        r = automaton_add_edge(builder, (struct character_range){'0', '0'}, state, size);
    for (uint32_t c = '0'; c <= '9' && r == 0 && state[1] < multiple->n_places; c++) {
        const int64_t next[] = {(state[0] * 10 + (c - '0')) % multiple->divisor,
                                state[1] + (state[1] >= 0)};
        r = automaton_add_edge(builder, (struct character_range){c, c}, next, size);
    }

    for (int64_t place = MAX(state[1], 0); place < multiple->n_places; place++)
        scaled = scaled * 10 % multiple->divisor;
    return r ?: scaled == 0;
}

static int apply_multiple(struct automaton *automaton, const cJSON *step,
                          struct work_allowance *allowance) {
    _cleanup_automaton_ struct automaton multiples = {0};
    const int64_t start[] = {0, -1};
    struct decimal digits;

    if (step->valuedouble <= 0 || !spell_value(step, &digits))
        return -ERANGE;

    const char *point = strchr(digits.text, '.');
    struct multiple multiple = {.n_places = point ? (uint32_t)strlen(point + 1) : 0};
    double divisor = round(step->valuedouble * pow(10, multiple.n_places));
    if (divisor >= AUTOMATON_STATES_MAX)
        return -E2BIG;

    multiple.divisor = (uint32_t)divisor;
    /* A client reads a number with a point as a double, which keeps 15 digits. */
    return regex_forbid(automaton, "^-?(?=\\d*\\.)[\\d.]{17}", allowance, NULL)
?: automaton_build(start, sizeof(start), expand_multiple, &multiple, allowance, &multiples)
               ?: automaton_intersect(automaton, &multiples, allowance);
}

static int apply_values(struct automaton *automaton, const struct term *term,
                        struct work_allowance *allowance) {
    _cleanup_automaton_ struct automaton listed = {0};
    _cleanup_buffer_ struct buffer texts = {0};
    _cleanup_free_ const char **words = NULL;
    bool several = term->kind == TERM_SCALARS;
    size_t n_words = 0;
    struct decimal digits;

    for (const cJSON *value = several ? term->json->child : term->json; value;
         value = several ? value->next : NULL) {
        if (!cJSON_IsNumber(value))
            continue;
        if (allowance_spend(allowance, 10 * (size_t)PLACES_MAX) < 0)
            return -E2BIG;
        if (!spell_value(value, &digits))
            return -ERANGE;
        buffer_printf(&texts, "%s%s%c", value->valuedouble < 0 ? "-" : "", digits.text, '\0');
    }
    for (size_t i = 0; i < texts.size; i += strlen(texts.data + i) + 1)
        if (ARRAY_APPEND(words, n_words, texts.data + i) < 0)
            return -ENOMEM;
    return buffer_status(&texts)
               ?: automaton_of_words(words, n_words, allowance, &listed)
               ?: automaton_intersect(automaton, &listed, allowance);
}

static bool check(struct schema_compiler *compiler, const char *keyword, int r) {
    if (r == -ERANGE)
        compiler_refuse(compiler, keyword, "its number is out of the range from 1e-20 to 1e21");
    return compiler_check(compiler, keyword, r, NULL);
}

/* Returns whether the term says anything about numbers. */
static bool apply_term(struct schema_compiler *compiler, const struct term *term,
                       struct automaton *automaton) {
    static const char *const keywords[][2] = {{"minimum", "exclusiveMinimum"},
                                              {"maximum", "exclusiveMaximum"}};
    struct work_allowance *allowance = &compiler->grammar->allowance;
    const cJSON *step = term_get(term, "multipleOf");
    bool narrows = step;

    if (term->kind == TERM_VALUE || term->kind == TERM_SCALARS)
        return check(compiler, term->kind == TERM_VALUE ? "const" : "enum",
                     apply_values(automaton, term, allowance));

    for (int side = 0; side < 2; side++)
        for (int i = 0; i < 2; i++) {
            const cJSON *bound = term_get(term, keywords[side][i]);
            /* In draft 4, exclusiveMinimum is true or false, and qualifies minimum. */
            bool is_exclusive = i == 1 || cJSON_IsTrue(term_get(term, keywords[side][1]));

            if (cJSON_IsNumber(bound))
                narrows |=
                    check(compiler, keywords[side][i],
                          apply_bound(automaton, bound, 1 - 2 * side, is_exclusive, allowance));
        }
    if (step)
        (void)check(compiler, "multipleOf", apply_multiple(automaton, step, allowance));
    return narrows;
}

node_id compile_number(struct schema_compiler *compiler, const struct term_list *list) {
    _cleanup_automaton_ struct automaton automaton = {0};
    struct grammar *grammar = compiler->grammar;
    bool has_fraction = list->types & TYPE_FRACTION, is_narrowed = false;

    if (grammar_note(grammar,
                     regex_compile(has_fraction ? WHOLE_PART FRACTION_PART "$" : WHOLE_PART "$",
                                   &grammar->allowance, &automaton, NULL)) < 0)
        return NODE_FAIL;
    TERMS_FOREACH(term, list)
        is_narrowed |= grammar->status == 0 && apply_term(compiler, term, &automaton);

    /* The bounds compare digits, which an exponent would shift. */
    node_id end = NODE_RETURN;
    if (has_fraction && !is_narrowed)
        end = grammar_pattern(grammar, EXPONENT_PART, end);
    return grammar_text(grammar, grammar_keep(grammar, &automaton), LIMIT_NONE, end);
}
