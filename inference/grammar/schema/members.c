#include "inference/grammar/schema/members.h"

#include <strings.h>

#include "common/array.h"
#include "inference/grammar/regex.h"
#include "inference/grammar/schema/expand.h"
#include "inference/grammar/schema/string.h"
#include "inference/grammar/schema/types.h"

/* Free keys are sorted by which patterns they match, so the work doubles with each pattern. */
#define KEY_PATTERNS_MAX 6

/* An entry of some term's patternProperties. */
struct key_pattern {
    const struct term *term;
    const cJSON *schema;
    struct automaton keys;
};

struct member_search {
    struct schema_compiler *compiler;
    const struct term_list *list;
    struct members *members;

    struct intern_table keys; /* numbered as members->named is */
    const cJSON **declared;   /* by key and then by term: the term's schema for it, or NULL */
    size_t declared_capacity;

    struct key_pattern patterns[KEY_PATTERNS_MAX];
    size_t n_patterns;
    struct string_set allowed_keys; /* by propertyNames; it has no states if no key is allowed */
};

void members_done(struct members *members) {
    free(members->named);
    free(members->free);
}

static void search_done(struct member_search *search) {
    intern_table_done(&search->keys);
    free((void *)search->declared);
    for (size_t i = 0; i < search->n_patterns; i++)
        automaton_done(&search->patterns[i].keys);
    string_set_done(&search->allowed_keys);
}

/* A schema that lists its properties and says nothing of others allows others too. But whoever
 * wrote it wants none, so the model is not offered any. */
static bool has_free_keys(const struct term_list *list) {
    bool lists = false, invites = false;

    TERMS_FOREACH(term, list) {
        const cJSON *others = term_get(term, "additionalProperties");

        if (term->kind == TERM_VALUE ||
            (cJSON_IsFalse(others) && !term->is_rival && !term_get(term, "patternProperties")))
            return false;
        lists |= !term->is_rival && term_get(term, "properties");
        invites |= !term->is_rival && (others || term_get(term, "patternProperties"));
    }
    return invites || !lists;
}

/* Likewise, a schema with patterns wants only keys that match one, unless it speaks of others. */
static bool has_unmatched_keys(const struct term_list *list) {
    bool has_patterns = false;

    TERMS_FOREACH(term, list) {
        if (!term->is_rival && term_get(term, "additionalProperties"))
            return true;
        has_patterns |= !term->is_rival && term_get(term, "patternProperties");
    }
    return !has_patterns;
}

/* Returns the key's number, or -1 if the key is new and may not be added. */
static int find_key(struct member_search *search, const char *key, bool may_add) {
    struct members *members = search->members;
    size_t n_terms = search->list->count, n = members->n_named;

    if (!compiler_spend(search->compiler, 4 * n_terms + strlen(key)))
        return -1;

    int id = intern(&search->keys, key, strlen(key));
    if (id >= 0 && (size_t)id == n && may_add) {
        id = ARRAY_RESERVE(search->declared, search->declared_capacity, (n + 1) * n_terms)
                 ?: ARRAY_APPEND(members->named, members->n_named, (struct named_member){key})
                 ?: id;
        if (id >= 0)
            memset((void *)&search->declared[n * n_terms], 0, n_terms * sizeof(cJSON *));
    }
    (void)grammar_note(search->compiler->grammar, id);
    return id >= 0 && (size_t)id < members->n_named ? id : -1;
}

static bool require_key(struct member_search *search, const char *key, bool may_add) {
    int id = find_key(search, key, may_add);

    if (id >= 0)
        search->members->named[id].is_required = true;
    return id >= 0;
}

/* Collects the keys that the rivals name, or those that the other terms do. Returns false if a
 * required key cannot be written. */
static bool collect_keys(struct member_search *search, bool of_rivals, bool may_add) {
    const struct term_list *list = search->list;
    const cJSON *item;
    bool fits = true;

    TERMS_FOREACH(term, list) {
        bool is_value = term->kind == TERM_VALUE;

        if (term->is_rival != of_rivals)
            continue;
        cJSON_ArrayForEach(item, (is_value ? term->json : term_get(term, "properties"))) {
            int id = find_key(search, item->string, may_add);

            if (id >= 0)
                search->declared[(size_t)id * list->count + (size_t)(term - list->terms)] = item;
            if (is_value)
                fits &= require_key(search, item->string, may_add);
        }
    }
    TERMS_FOREACH(term, list) {
        if (term->is_rival != of_rivals)
            continue;
        cJSON_ArrayForEach(item, term_get(term, "required"))
            fits &= require_key(search, item->valuestring, may_add);
        if (term->kind == TERM_REQUIRED)
            fits &= require_key(search, term->json->valuestring, may_add);
    }
    return fits;
}

static bool compile_patterns(struct member_search *search) {
    struct schema_compiler *compiler = search->compiler;
    const cJSON *item;
    struct error cause;

    TERMS_FOREACH(term, search->list)
        cJSON_ArrayForEach(item, term_get(term, "patternProperties")) {
            if (search->n_patterns == KEY_PATTERNS_MAX) {
                compiler_refuse(compiler, "patternProperties", "it has more than %d patterns",
                                KEY_PATTERNS_MAX);
                return false;
            }

            struct key_pattern *pattern = &search->patterns[search->n_patterns++];
            *pattern = (struct key_pattern){term, item};
            int r =
                regex_compile(item->string, &compiler->grammar->allowance, &pattern->keys, &cause);
            if (!compiler_check(compiler, "patternProperties", r, &cause))
                return false;
        }
    return true;
}

static void on_key_case(struct schema_compiler *compiler, const struct term_list *list,
                        void *userdata) {
    struct string_set *keys = userdata;

    if (keys->automaton.n_states > 0)
        compiler_refuse(compiler, "propertyNames", "it has several branches");
    else
        (void)string_set_of(compiler, list, keys);
}

static bool compile_allowed_keys(struct member_search *search) {
    struct term_list names = {TYPE_STRING};

    TERMS_FOREACH(term, search->list)
        term_list_add(search->compiler, &names, term, term_get(term, "propertyNames"));
    term_list_expand(search->compiler, &names, on_key_case, &search->allowed_keys);
    return search->compiler->grammar->status == 0;
}

static bool is_allowed_key(const struct string_set *keys, const char *key) {
    size_t length = 0;

    for (const char *p = key; *p; p++)
        length += (*p & 0xc0) != 0x80;
    return keys->automaton.n_states > 0 && length <= keys->max_length &&
           automaton_accepts(&keys->automaton, key);
}

/* The rule for a key that matches the patterns in the bit set `matched`. For a free key, `key` and
 * `declared` are NULL. */
static node_id value_rule(struct member_search *search, const char *key,
                          const cJSON *const *declared, unsigned matched) {
    struct schema_compiler *compiler = search->compiler;
    const struct term_list *list = search->list;
    struct term_list value = {TYPES_ALL};

    if (list->place == PLACE_TAGS) {
        value.place = PLACE_IN_TAG;
        value.types = key ? schema_member_types(compiler->root, key) : TYPE_STRING;
        (void)compiler_spend(compiler, 1000 + search->members->n_named);
    }
    TERMS_FOREACH(term, list) {
        const cJSON *own = declared ? declared[term - list->terms] : NULL;
        bool is_covered = own;

        term_list_add(compiler, &value, term, own);
        for (size_t i = 0; i < search->n_patterns; i++)
            if (search->patterns[i].term == term && matched & 1U << i) {
                term_list_add(compiler, &value, term, search->patterns[i].schema);
                is_covered = true;
            }
        if (!is_covered && term->kind == TERM_VALUE)
            return NODE_FAIL;
        if (!is_covered)
            term_list_add(compiler, &value, term, term_get(term, "additionalProperties"));
    }
    return compiler_rule(compiler, &value);
}

static node_id named_rule(struct member_search *search, size_t index) {
    const char *key = search->members->named[index].key;
    unsigned matched = 0;

    for (size_t i = 0; i < search->n_patterns; i++)
        matched |= (unsigned)automaton_accepts(&search->patterns[i].keys, key) << i;
    if (!is_allowed_key(&search->allowed_keys, key))
        return NODE_FAIL;
    return value_rule(search, key, &search->declared[index * search->list->count], matched);
}

/* Leaves in `allowed_keys` those that are not named, and that the syntax can spell. */
static int narrow_to_free_keys(struct member_search *search) {
    const struct members *members = search->members;
    struct automaton *keys = &search->allowed_keys.automaton;
    struct work_allowance *allowance = &search->compiler->grammar->allowance;
    _cleanup_automaton_ struct automaton named = {0};
    _cleanup_free_ const char **words = (const char **)calloc(members->n_named + 1, sizeof(*words));
    if (!words)
        return -ENOMEM;

    for (size_t i = 0; i < members->n_named; i++)
        words[i] = members->named[i].key;
    int r = automaton_of_words(words, members->n_named, allowance, &named)
                ?: automaton_subtract(keys, &named, allowance);
    if (r == 0 && search->list->place == PLACE_TAGS)
        r = regex_forbid(keys, "^$|[\\0\\n<>]", allowance, NULL);
    if (r == 0 && search->compiler->syntax.quote)
        r = regex_forbid(keys, "^$|^\\s|[\\0\\n<:,{}[\\]]", allowance, NULL);
    return r;
}

static int add_free_members(struct member_search *search, unsigned matched) {
    struct grammar *grammar = search->compiler->grammar;
    _cleanup_automaton_ struct automaton keys = {0};

    int r = automaton_of_length(0, &grammar->allowance, &keys)
                ?: automaton_intersect(&keys, &search->allowed_keys.automaton, &grammar->allowance);
    for (size_t i = 0; i < search->n_patterns && r == 0; i++)
        r = (matched & 1U << i ? automaton_intersect : automaton_subtract)(
            &keys, &search->patterns[i].keys, &grammar->allowance);
    if (r < 0 || keys.states[0].distance == DISTANCE_NONE)
        return r;

    const struct free_members added = {grammar_keep(grammar, &keys),
                                       search->allowed_keys.max_length,
                                       value_rule(search, NULL, NULL, matched)};
    return ARRAY_APPEND(search->members->free, search->members->n_free, added);
}

static int compare_keys(const void *a, const void *b) {
    return strcasecmp(((const struct named_member *)a)->key, ((const struct named_member *)b)->key);
}

bool members_of(struct schema_compiler *compiler, const struct term_list *list,
                struct members *members) {
    _cleanup_(search_done) struct member_search search = {compiler, list, members};
    struct grammar *grammar = compiler->grammar;
    bool is_open = has_free_keys(list);

    if (!collect_keys(&search, false, true) || !collect_keys(&search, true, is_open) ||
        !compile_patterns(&search) || !compile_allowed_keys(&search))
        return false;
    for (size_t i = 0; i < members->n_named && grammar->status == 0; i++)
        members->named[i].rule = named_rule(&search, i);

    if (is_open && search.allowed_keys.automaton.n_states > 0) {
        (void)grammar_note(grammar, narrow_to_free_keys(&search));
        for (unsigned matched = has_unmatched_keys(list) ? 0 : 1;
             matched < 1U << search.n_patterns && grammar->status == 0; matched++)
            (void)grammar_note(grammar, add_free_members(&search, matched));
    }
    if (compiler->syntax.quote && members->n_named > 1)
        qsort(members->named, members->n_named, sizeof(*members->named), compare_keys);
    return grammar->status == 0;
}
