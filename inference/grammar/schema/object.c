#include "inference/grammar/schema/object.h"

#include <ctype.h>

#include "common/text.h"
#include "inference/grammar/schema/members.h"
#include "inference/grammar/schema/string.h"

struct object_builder {
    struct schema_compiler *compiler;
    struct members members;
    struct size_bounds bounds;
    bool in_tags;
    node_id close;
};

static void builder_done(struct object_builder *builder) {
    members_done(&builder->members);
}

/* Matches what comes after a key: the separator, the value, and the end of a tag. */
static node_id compile_value(const struct object_builder *builder, node_id rule, node_id next) {
    const struct value_syntax *syntax = &builder->compiler->syntax;
    struct grammar *grammar = builder->compiler->grammar;

    if (builder->in_tags) {
        next = grammar_literal(grammar, syntax->tag_close, grammar_literal(grammar, "\n", next));
        next = grammar_call(grammar, rule, grammar_literal(grammar, "\n", next));
        return grammar_literal(grammar, syntax->tag_middle, next);
    }

    next = grammar_call(grammar, rule, next);
    if (!syntax->quote)
        next = grammar_either(grammar, next, grammar_literal(grammar, " ", next));
    return grammar_literal(grammar, ":", next);
}

/* Matches what comes before a key. */
static node_id compile_lead(const struct object_builder *builder, bool is_first, node_id next) {
    struct grammar *grammar = builder->compiler->grammar;

    if (builder->in_tags)
        return grammar_literal(grammar, builder->compiler->syntax.tag_open, next);
    return grammar_literal(grammar, is_first ? "" : ",", compiler_space(builder->compiler, next));
}

static node_id compile_key(const struct object_builder *builder, const char *key, node_id next) {
    struct grammar *grammar = builder->compiler->grammar;
    const char *quote = builder->compiler->syntax.quote;

    if (builder->in_tags)
        return strpbrk(key, "\n>") ? NODE_FAIL : grammar_literal(grammar, key, next);
    if (quote && *key && !isspace((unsigned char)*key) && !strpbrk(key, "<:,{}[]"))
        return grammar_literal(grammar, key, next);
    if (quote) {
        next = strstr(key, quote) ? NODE_FAIL : grammar_literal(grammar, quote, next);
        return grammar_literal(grammar, quote, grammar_literal(grammar, key, next));
    }

    _cleanup_json_ cJSON *string = cJSON_CreateStringReference(key);
    _cleanup_free_ char *quoted = json_format(string);
    if (grammar_note(grammar, quoted ? 0 : -ENOMEM) < 0)
        return NODE_FAIL;
    return grammar_literal(grammar, quoted ?: "", next);
}

static node_id compile_free_member(const struct object_builder *builder, node_id next) {
    struct schema_compiler *compiler = builder->compiler;
    node_id any = NODE_FAIL;

    for (size_t i = 0; i < builder->members.n_free; i++) {
        const struct free_members *member = &builder->members.free[i];
        node_id value = compile_value(builder, member->rule, next);
        node_id key =
            builder->in_tags || compiler->syntax.quote
                ? grammar_text(compiler->grammar, member->keys, member->max_key_length, value)
                : compile_quoted(compiler, member->keys, member->max_key_length, value);

        any = grammar_either(compiler->grammar, any, key);
    }
    return any;
}

/* Matches the rest of an object that has `count` named members. Free keys may repeat, so only the
 * first of them counts towards minProperties. */
static node_id compile_rest(const struct object_builder *builder, uint32_t count) {
    struct grammar *grammar = builder->compiler->grammar;
    struct size_bounds bounds = builder->bounds;
    node_id close = count >= bounds.min ? builder->close : NODE_FAIL;

    if (builder->members.n_free == 0 || count >= bounds.max || count + 1 < bounds.min)
        return close;

    node_id loop = grammar_forward(grammar), member = compile_free_member(builder, loop);
    node_id more =
        grammar_count(grammar, bounds.max == LIMIT_NONE ? LIMIT_NONE : bounds.max - count - 1,
                      compile_lead(builder, false, member));
    grammar_define(grammar, loop, grammar_either(grammar, builder->close, more));
    return grammar_either(grammar, close, compile_lead(builder, count == 0, member));
}

/* Puts a member in front of `rest`, which has a node for each count of earlier members. The last
 * count stands for all higher ones too. */
static void prepend_member(const struct object_builder *builder, const struct named_member *member,
                           node_id *rest, uint32_t last_count) {
    struct grammar *grammar = builder->compiler->grammar;
    node_id written = NODE_FAIL;

    for (uint32_t count = 0; count <= last_count && compiler_spend(builder->compiler, 1); count++) {
        if (count < last_count)
            written = compile_key(builder, member->key,
                                  compile_value(builder, member->rule, rest[count + 1]));
        rest[count] = grammar_either(
            grammar, member->is_required ? NODE_FAIL : rest[count],
            count < builder->bounds.max ? compile_lead(builder, count == 0, written) : NODE_FAIL);
    }
}

static void check_limits(const struct object_builder *builder) {
    const struct members *members = &builder->members;
    size_t n_optional = 0;

    for (size_t i = 0; i < members->n_named; i++)
        n_optional += !members->named[i].is_required;
    if (n_optional > SCHEMA_CHOICES_MAX)
        compiler_refuse(builder->compiler, "properties", "more than %d of them are optional",
                        SCHEMA_CHOICES_MAX);
    if (members->n_free > 0 && builder->bounds.min > members->n_named + 1)
        compiler_refuse(builder->compiler, "minProperties",
                        "it needs more than one key that the schema does not name");
}

node_id compile_object(struct schema_compiler *compiler, const struct term_list *list) {
    static const char *const unsupported[] = {"dependencies", "dependentRequired",
                                              "dependentSchemas", "unevaluatedProperties", NULL};
    struct grammar *grammar = compiler->grammar;
    _cleanup_(builder_done) struct object_builder builder = {
        .compiler = compiler,
        .bounds = term_list_bounds(list, "minProperties", "maxProperties"),
        .in_tags = list->place == PLACE_TAGS,
        .close = NODE_RETURN,
    };

    term_list_refuse_any(compiler, list, unsupported);
    if (builder.bounds.min > builder.bounds.max || !members_of(compiler, list, &builder.members))
        return NODE_FAIL;
    check_limits(&builder);
    if (!builder.in_tags)
        builder.close = compiler_space(compiler, grammar_literal(grammar, "}", NODE_RETURN));

    /* Members are counted only as far as a bound needs. The first is always told from the others,
     * since no comma precedes it. */
    size_t bound = builder.bounds.max == LIMIT_NONE ? builder.bounds.min : builder.bounds.max;
    uint32_t last_count = (uint32_t)MAX(MIN(bound, builder.members.n_named), 1);
    _cleanup_free_ node_id *rest = calloc(last_count + 1, sizeof(*rest));
    if (!rest) {
        (void)grammar_note(grammar, -ENOMEM);
        return NODE_FAIL;
    }

    for (uint32_t count = 0; count <= last_count; count++)
        rest[count] = count <= builder.bounds.max ? compile_rest(&builder, count) : NODE_FAIL;
    for (size_t i = builder.members.n_named; i-- > 0;)
        prepend_member(&builder, &builder.members.named[i], rest, last_count);
    return grammar_literal(grammar, builder.in_tags ? "" : "{", rest[0]);
}
