#include "inference/grammar/schema/expand.h"

#include <math.h>

#include "common/array.h"
#include "common/text.h"
#include "inference/grammar/schema/types.h"

#define NO_PARENT SIZE_MAX
/* Each key of a schema is compared with about this many keywords, in each case. */
#define KEY_STEPS 8

struct choice {
    enum choice_kind {
        CHOICE_ANY_OF,
        CHOICE_ONE_OF,
        CHOICE_ENUM,
    } kind;
    size_t owner; /* the term that has it */
    const cJSON *options, *taken;
};

static const char *const choice_keywords[] = {"anyOf", "oneOf", "enum"};

struct expansion {
    struct schema_compiler *compiler;
    struct term_list list;
    size_t parents[TERMS_MAX]; /* the term that brought each term in */
    struct choice choices[ELEMENTSOF(choice_keywords) * TERMS_MAX];
    size_t n_choices;

    void (*on_case)(struct schema_compiler *, const struct term_list *, void *);
    void *userdata;
};

/* The form of each keyword */

static bool is_count(const cJSON *value) {
    return type_of_value(value) == TYPE_INTEGER && value->valuedouble >= 0;
}

static bool is_string_list(const cJSON *value) {
    const cJSON *item;

    cJSON_ArrayForEach(item, value)
        if (!cJSON_IsString(item))
            return false;
    return cJSON_IsArray(value);
}

/* Returns what the keyword's value must be if it is something else, or NULL. */
static const char *find_misuse(const cJSON *member) {
    static const char *const counts[] = {"minLength", "maxLength",     "minItems",
                                         "maxItems",  "minProperties", "maxProperties"};
    static const char *const numbers[] = {"minimum", "maximum", "multipleOf"};
    static const char *const exclusive[] = {"exclusiveMinimum", "exclusiveMaximum"};
    static const char *const strings[] = {"$ref", "pattern", "format"};
    static const char *const lists[] = {"allOf", "anyOf", "oneOf", "enum", "prefixItems"};
    static const char *const maps[] = {"properties", "patternProperties"};
    const char *key = member->string;
    bool is_number = cJSON_IsNumber(member) && isfinite(member->valuedouble);

    if (TEXT_LOOKUP(counts, key) >= 0 && !is_count(member))
        return "a whole number";
    if (!is_number && (TEXT_LOOKUP(numbers, key) >= 0 ||
                       (TEXT_LOOKUP(exclusive, key) >= 0 && !cJSON_IsBool(member))))
        return "a number";
    if (TEXT_LOOKUP(strings, key) >= 0 && !cJSON_IsString(member))
        return "a string";
    if (TEXT_LOOKUP(lists, key) >= 0 && !cJSON_IsArray(member))
        return "an array";
    if (TEXT_LOOKUP(maps, key) >= 0 && !cJSON_IsObject(member))
        return "an object";
    if (streq(key, "required") && !is_string_list(member))
        return "an array of strings";
    if (streq(key, "type") && types_named(member) == 0)
        return "null, boolean, integer, number, string, array, object, or a list of those";
    return NULL;
}

static bool check_keywords(struct schema_compiler *compiler, const cJSON *schema) {
    static const char *const unsupported[] = {"if", "$dynamicRef", "$recursiveRef"};
    const cJSON *member;

    cJSON_ArrayForEach(member, schema) {
        if (!compiler_spend(compiler, KEY_STEPS + (size_t)cJSON_GetArraySize(member)))
            return false;
        if (cJSON_IsNull(member))
            continue;

        const char *expected = find_misuse(member);
        if (expected)
            compiler_refuse(compiler, member->string, "it must be %s", expected);
        if (TEXT_LOOKUP(unsupported, member->string) >= 0)
            compiler_refuse(compiler, member->string, "this keyword is not supported");
    }
    return compiler->grammar->status == 0;
}

/* Adding terms */

static void add_term(struct expansion *expansion, struct term term, size_t parent,
                     const char *keyword);

static void add_reference(struct expansion *expansion, struct term term, size_t index) {
    struct schema_compiler *compiler = expansion->compiler;
    const char *reference = json_get_string(term.json, "$ref", NULL);

    compiler->has_inner_id |= term.json != compiler->root && json_get(term.json, "$id");
    if (!reference)
        return;

    compiler->has_reference = true;
    term.json = schema_resolve(compiler->root, reference, &compiler->grammar->allowance,
                               &compiler->has_inner_id);
    if (!compiler_spend(compiler, 1))
        return;
    if (term.json)
        add_term(expansion, term, index, "$ref");
    else
        compiler_refuse(compiler, "$ref", "%.200s is not a JSON pointer to a part of this schema",
                        reference);
}

/* zod writes {"not": {}} for a value that must be absent. Nothing else is supported. */
static void add_negation(struct expansion *expansion, const cJSON *negated) {
    if (cJSON_IsTrue(negated) || (cJSON_IsObject(negated) && !negated->child))
        expansion->list.types = 0;
    else if (negated && !cJSON_IsFalse(negated))
        compiler_refuse(expansion->compiler, "not", "this keyword is not supported");
}

static void expand_schema(struct expansion *expansion, struct term term, size_t index) {
    const cJSON *schema = term.json, *item;

    if (!check_keywords(expansion->compiler, schema))
        return;
    expansion->list.types &= types_named(json_get(schema, "type")) ?: TYPES_ALL;
    add_negation(expansion, json_get(schema, "not"));
    add_reference(expansion, term, index);
    cJSON_ArrayForEach(item, json_get(schema, "allOf"))
        add_term(expansion, (struct term){item, TERM_SCHEMA, term.is_rival}, index, "allOf");
    if ((item = cJSON_GetObjectItemCaseSensitive(schema, "const")))
        add_term(expansion, (struct term){item, TERM_VALUE, term.is_rival}, index, "const");

    for (enum choice_kind kind = 0; kind < ELEMENTSOF(choice_keywords); kind++)
        if ((item = json_get(schema, choice_keywords[kind])))
            expansion->choices[expansion->n_choices++] = (struct choice){kind, index, item};
}

static bool is_container(const cJSON *value) {
    return cJSON_IsArray(value) || cJSON_IsObject(value);
}

static unsigned scalar_types(const cJSON *values) {
    const cJSON *value;
    unsigned types = 0;

    cJSON_ArrayForEach(value, values)
        types |= is_container(value) ? 0 : type_of_value(value);
    return types;
}

/* `keyword` is the one that brought the term in. */
static void add_term(struct expansion *expansion, struct term term, size_t parent,
                     const char *keyword) {
    struct schema_compiler *compiler = expansion->compiler;
    struct term_list *list = &expansion->list;
    size_t index = list->count;

    if (!compiler_spend(compiler, 1 + index))
        return;
    if (term.kind == TERM_SCHEMA && !cJSON_IsObject(term.json)) {
        if (!cJSON_IsBool(term.json))
            compiler_refuse(compiler, keyword, "a schema must be an object, true or false");
        list->types &= cJSON_IsTrue(term.json) ? TYPES_ALL : 0;
        return;
    }
    for (size_t i = parent; i != NO_PARENT; i = expansion->parents[i])
        if (list->terms[i].json == term.json)
            compiler_refuse(compiler, "$ref", "it leads back to itself within one value");
    TERMS_FOREACH(other, list)
        if (other->json == term.json && other->kind == term.kind &&
            other->is_rival == term.is_rival)
            return;
    if (index == TERMS_MAX) {
        compiler_refuse(compiler, keyword, "more than %d schemas apply to one value", TERMS_MAX);
        return;
    }

    list->terms[list->count++] = (struct term){term.json, term.kind, term.is_rival, true};
    expansion->parents[index] = parent;
    if (term.kind == TERM_VALUE)
        list->types &= type_of_value(term.json);
    else if (term.kind == TERM_SCALARS)
        list->types &= scalar_types(term.json);
    else if (term.kind == TERM_SCHEMA && !term.is_expanded)
        expand_schema(expansion, term, index);
}

/* Taking choices */

/* A value of one branch of a oneOf must not match any other. Whether it could is known only when
 * all rules are defined, so this just notes the rules that would match such a value. */
static void note_overlaps(struct expansion *expansion, const struct choice *choice) {
    struct schema_compiler *compiler = expansion->compiler;
    const struct term rival = {.is_rival = true};
    const cJSON *option;

    cJSON_ArrayForEach(option, choice->options) {
        struct term_list both = expansion->list;

        if (option == choice->taken || compiler->grammar->status < 0)
            continue;
        term_list_add(compiler, &both, &rival, option);
        (void)grammar_note(compiler->grammar, ARRAY_APPEND(compiler->overlaps, compiler->n_overlaps,
                                                           compiler_rule(compiler, &both)));
    }
}

static void take_choices(struct expansion *expansion, size_t first);

static void take_option(struct expansion *expansion, size_t index, const cJSON *option,
                        enum term_kind kind) {
    struct term_list *list = &expansion->list;
    struct choice *choice = &expansion->choices[index];
    const struct term owner = list->terms[choice->owner];
    const cJSON *tag = json_get(json_get(owner.json, "discriminator"), "propertyName");
    size_t n_terms = list->count, n_choices = expansion->n_choices;
    unsigned types = list->types;

    choice->taken = option;
    add_term(expansion, (struct term){option, kind, owner.is_rival}, choice->owner,
             choice_keywords[choice->kind]);
    /* pydantic leaves a tag that has a default out of `required`, but cannot read a value that
     * lacks it. */
    if (cJSON_IsString(tag) && !owner.is_rival)
        add_term(expansion, (struct term){tag, TERM_REQUIRED}, choice->owner, "discriminator");
    take_choices(expansion, index + 1);

    list->count = n_terms;
    list->types = types;
    expansion->n_choices = n_choices;
}

static void finish_case(struct expansion *expansion) {
    const struct term_list *list = &expansion->list;

    for (size_t i = 0; i < expansion->n_choices; i++)
        if (expansion->choices[i].kind == CHOICE_ONE_OF &&
            !list->terms[expansion->choices[i].owner].is_rival)
            note_overlaps(expansion, &expansion->choices[i]);
    TERMS_FOREACH(term, list)
        (void)compiler_spend(expansion->compiler,
                             KEY_STEPS * (1 + (size_t)cJSON_GetArraySize(term->json)));
    if (compiler_spend(expansion->compiler, KEY_STEPS))
        expansion->on_case(expansion->compiler, list, expansion->userdata);
}

static void take_choices(struct expansion *expansion, size_t first) {
    struct schema_compiler *compiler = expansion->compiler;
    const cJSON *option;
    size_t n_taken = 0;

    if (expansion->list.types == 0 || compiler->grammar->status < 0)
        return;
    if (first == expansion->n_choices) {
        finish_case(expansion);
        return;
    }

    /* All the scalars of an enum are one option, since one automaton can hold them. */
    const struct choice *choice = &expansion->choices[first];
    bool is_enum = choice->kind == CHOICE_ENUM;
    if (is_enum)
        take_option(expansion, first, choice->options, TERM_SCALARS);
    cJSON_ArrayForEach(option, choice->options) {
        if (!compiler_spend(compiler, 1))
            return;
        if (is_enum && !is_container(option))
            continue;
        if (++n_taken > SCHEMA_CHOICES_MAX)
            compiler_refuse(compiler, choice_keywords[choice->kind], "it has more than %d branches",
                            SCHEMA_CHOICES_MAX);
        take_option(expansion, first, option, is_enum ? TERM_VALUE : TERM_SCHEMA);
    }
}

void term_list_expand(struct schema_compiler *compiler, const struct term_list *list,
                      void (*on_case)(struct schema_compiler *compiler,
                                      const struct term_list *list, void *userdata),
                      void *userdata) {
    struct expansion expansion = {
        compiler, {list->types, list->place}, .on_case = on_case, .userdata = userdata};

    TERMS_FOREACH(term, list)
        add_term(&expansion, *term, NO_PARENT, term->json->string ?: "schema");
    take_choices(&expansion, 0);
}
