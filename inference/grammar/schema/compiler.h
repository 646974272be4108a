/* What the files of the schema compiler share.
 *
 * A value often has to meet several schemas at once, through $ref, allOf, or a branch of anyOf and
 * the keywords beside it. So the unit of compilation is a list of terms, which all apply. Each
 * distinct list becomes one rule, which is what lets a schema refer to itself. */
#pragma once

#include "common/json.h"
#include "inference/grammar/grammar.h"
#include "inference/grammar/schema/value.h"

#define TERMS_MAX 64

/* Lists of terms are compared as bytes, so this has no padding. */
struct term {
    const cJSON *json;
    enum term_kind {
        TERM_SCHEMA,
        TERM_VALUE,    /* the value must equal `json` */
        TERM_SCALARS,  /* it must be an item of that list, and no array or object */
        TERM_REQUIRED, /* if it is an object, it must have the key that `json` spells */
    } kind;
    /* A rival is another branch of a oneOf. It only filters what the other terms would write, and
     * the oneOf can be enforced if nothing gets through. */
    uint16_t is_rival;
    uint16_t is_expanded; /* what its $ref, allOf and choices add is in the list already */
};

enum value_place {
    PLACE_NESTED,
    PLACE_TAGS,   /* the outermost object, written as tags */
    PLACE_IN_TAG, /* a member of that */
};

struct term_list {
    unsigned types;
    enum value_place place;
    size_t count;
    struct term terms[TERMS_MAX];
};

#define TERMS_FOREACH(item, list)                                                           \
    for (const struct term *(item) = (list)->terms; (item) < (list)->terms + (list)->count; \
         (item)++)

struct schema_compiler {
    struct grammar *grammar;
    const cJSON *root;
    struct value_syntax syntax;
    struct error *error;
    bool is_explained; /* `error` describes the grammar's failure */

    struct intern_table lists;
    node_id *rules; /* by the number of the list */
    size_t n_rules;
    node_id *overlaps; /* rules that must match nothing */
    size_t n_overlaps;

    uint32_t space; /* the automaton for JSON's white space */
    bool has_reference, has_inner_id;
};

/* Fails the compilation with a message about one keyword, unless it has failed already. */
void compiler_refuse(struct schema_compiler *compiler, const char *keyword, const char *format, ...)
    _printf_(3, 4);
/* Blames the keyword if `r` is a failure. `cause` explains -EINVAL, and may be NULL. Returns
 * whether the compilation is still sound. */
bool compiler_check(struct schema_compiler *compiler, const char *keyword, int r,
                    const struct error *cause);
/* Returns whether the compilation is still sound. */
bool compiler_spend(struct schema_compiler *compiler, size_t n_steps);

/* Adds a term for a part of the value, such as an item, which `parent` asks for. A NULL `json` adds
 * nothing. */
void term_list_add(struct schema_compiler *compiler, struct term_list *list,
                   const struct term *parent, const cJSON *json);
/* The rule for the list. Its definition is made later, if the list is new. */
node_id compiler_rule(struct schema_compiler *compiler, const struct term_list *list);

/* The keyword's value if the term is a schema that has it, or NULL. */
const cJSON *term_get(const struct term *term, const char *keyword);

struct size_bounds {
    uint32_t min, max; /* `max` may be LIMIT_NONE */
};

/* The tightest of the terms' bounds, such as those of "minItems" and "maxItems". */
struct size_bounds term_list_bounds(const struct term_list *list, const char *min_keyword,
                                    const char *max_keyword);
/* Refuses the first of the keywords that a term has. NULL ends their list. */
void term_list_refuse_any(struct schema_compiler *compiler, const struct term_list *list,
                          const char *const *keywords);

/* Optional white space, in a syntax that has any. */
node_id compiler_space(struct schema_compiler *compiler, node_id next);
