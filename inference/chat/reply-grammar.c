#include "inference/chat/reply-grammar.h"

#include "common/array.h"
#include "common/text.h"
#include "inference/chat/calls/tools.h"
#include "inference/grammar/regex.h"

#define GAP "[ \\n]{0,3}"

struct reply_builder {
    struct grammar *grammar;
    const struct reply_format *format;
    const struct reply_rules *rules;
    struct error *error;
    bool is_explained, blames_tool;

    node_id calls; /* from the first call to the end of the reply */
};

static node_id compile_schema(struct reply_builder *builder, const cJSON *schema, unsigned types,
                              const struct value_syntax *syntax) {
    node_id rule = NODE_FAIL;

    if (builder->grammar->status == 0)
        builder->is_explained =
            schema_compile(builder->grammar, schema, types, syntax, &rule, builder->error) < 0;
    return rule;
}

/* Calls */

static bool is_callable(struct reply_builder *builder, const cJSON *tool) {
    const cJSON *name;

    cJSON_ArrayForEach(name, builder->rules->callable) {
        if (grammar_note(builder->grammar, allowance_spend(&builder->grammar->allowance, 1)) < 0)
            return false;
        if (streq(name->valuestring, tool_name(tool)))
            return true;
    }
    return !builder->rules->callable;
}

static node_id compile_arguments(struct reply_builder *builder, const cJSON *schema,
                                 uint32_t after_name, node_id next) {
    node_id rule = compile_schema(builder, schema, TYPE_OBJECT, &builder->format->calls->syntax);

    return grammar_text(builder->grammar, after_name, LIMIT_NONE,
                        grammar_call(builder->grammar, rule, next));
}

/* Matches a tool's name and its arguments. The tools whose schemas are not enforced share one rule,
 * which takes any object. */
static node_id compile_tools(struct reply_builder *builder, node_id next) {
    const struct reply_rules *rules = builder->rules;
    struct grammar *grammar = builder->grammar;
    uint32_t after_name = grammar_keep_pattern(grammar, builder->format->calls->after_name);
    _cleanup_automaton_ struct automaton loose_names = {0};
    _cleanup_free_ const char **names = NULL;
    size_t n_names = 0, n_checked = 0;
    node_id any = NODE_FAIL;
    const cJSON *tool;

    cJSON_ArrayForEach(tool, builder->format->tools) {
        if (grammar->status < 0 || !is_callable(builder, tool))
            continue;
        if (!tool_parameters(tool) ||
            !(tool_is_strict(tool) || rules->must_call || rules->checks_all_tools)) {
            (void)grammar_note(grammar, ARRAY_APPEND(names, n_names, tool_name(tool)));
            continue;
        }

        node_id arguments = compile_arguments(builder, tool_parameters(tool), after_name, next);
        if (builder->is_explained)
            error_format(builder->error, EINVAL, "the parameters of the tool %s: %s",
                         tool_name(tool), builder->error->message);
        if (++n_checked > SCHEMA_CHOICES_MAX)
            (void)grammar_note(grammar, -E2BIG);
        any = grammar_either(grammar, any, grammar_literal(grammar, tool_name(tool), arguments));
    }
    if (n_names == 0)
        return any;

    (void)grammar_note(grammar,
                       automaton_of_words(names, n_names, &grammar->allowance, &loose_names));
    uint32_t kept = grammar_keep(grammar, &loose_names);
    return grammar_either(grammar, any,
                          grammar_text(grammar, kept, LIMIT_NONE,
                                       compile_arguments(builder, NULL, after_name, next)));
}

static node_id compile_calls(struct reply_builder *builder) {
    const struct call_format *calls = builder->format->calls;
    struct grammar *grammar = builder->grammar;
    node_id after_call = grammar_forward(grammar), more = NODE_FAIL;
    node_id tools =
        compile_tools(builder, grammar_pattern(grammar, calls->after_arguments, after_call));
    node_id first = grammar_pattern(grammar, calls->before_name, tools);

    if (!calls->one_call && !builder->rules->single_call)
        more = calls->before_next_name ? grammar_pattern(grammar, calls->before_next_name, tools)
                                       : grammar_pattern(grammar, GAP, first);
    node_id end = grammar_pattern(grammar, calls->after_last ?: "\\n?", NODE_RETURN);
    grammar_define(grammar, after_call, grammar_either(grammar, end, more));
    return first;
}

/* Thinking and the answer */

/* Matches any text that has no `closer`, which may be NULL, and perhaps nothing that starts a call.
 */
static node_id compile_free_text(struct reply_builder *builder, const char *closer,
                                 bool ends_at_call, node_id next) {
    const struct call_format *calls = builder->format->calls;
    struct grammar *grammar = builder->grammar;
    _cleanup_automaton_ struct automaton texts = {0};
    _cleanup_buffer_ struct buffer pattern = {0};

    buffer_puts(&pattern, "[]"); /* matches nothing */
    if (closer) {
        buffer_putc(&pattern, '|');
        regex_escape(closer, &pattern);
    }
    for (const char *const *opener = calls->openers; ends_at_call && *opener; opener++) {
        buffer_putc(&pattern, '|');
        regex_escape(*opener, &pattern);
    }
    if (ends_at_call)
        buffer_printf(&pattern, "|^\\s*(%s)[^\"<]*(%s)", calls->before_name, calls->after_name);

    (void)grammar_note(grammar, buffer_status(&pattern)
                                    ?: automaton_of_length(0, &grammar->allowance, &texts)
                                    ?: regex_forbid(&texts, pattern.data, &grammar->allowance, NULL));
    return grammar_text(grammar, grammar_keep(grammar, &texts), LIMIT_NONE, next);
}

static bool is_forced(const struct reply_builder *builder) {
    return builder->rules->must_call || builder->format->is_json;
}

static node_id compile_answer(struct reply_builder *builder) {
    const struct reply_format *format = builder->format;
    const cJSON *schema = builder->rules->answer_schema;
    struct grammar *grammar = builder->grammar;
    node_id calls = format->calls->in_channels ? NODE_FAIL : builder->calls;

    if (builder->rules->must_call)
        return grammar_pattern(grammar, GAP, calls);
    if (!format->is_json)
        return compile_free_text(builder, format->thoughts->has_channels ? HARMONY_END : NULL, true,
                                 grammar_either(grammar, NODE_RETURN, calls));

    node_id rule = compile_schema(builder, schema, schema ? TYPES_ALL : TYPE_OBJECT,
                                  &(struct value_syntax){0});
    /* A call cannot follow a part of the JSON that the client wrote. */
    calls = format->start == START_IN_ANSWER ? NODE_FAIL : calls;
    return grammar_pattern(
        grammar, GAP, grammar_either(grammar, grammar_call(grammar, rule, NODE_RETURN), calls));
}

/* A reply that must give JSON or a call may not end in its thinking. */
static node_id compile_thought(struct reply_builder *builder, node_id next) {
    const struct thought_format *thoughts = builder->format->thoughts;
    struct grammar *grammar = builder->grammar;
    bool may_call = thoughts->is_loose && builder->format->tools;
    node_id end =
        grammar_either(grammar, grammar_literal(grammar, thought_format_ending(thoughts), next),
                       is_forced(builder) ? NODE_FAIL : NODE_RETURN);

    end = grammar_either(grammar, end, may_call ? builder->calls : NODE_FAIL);
    return compile_free_text(builder, thoughts->close, may_call, end);
}

static node_id compile_channels(struct reply_builder *builder, node_id answer) {
    struct grammar *grammar = builder->grammar;
    node_id message = grammar_forward(grammar);
    node_id body = compile_thought(builder, message);
    node_id any = grammar_literal(grammar, builder->format->thoughts->open, body);

    /* The model may say what it is about to do before it calls a tool. */
    if (!builder->format->is_json && builder->format->calls->in_channels)
        any = grammar_either(grammar, any,
                             grammar_literal(grammar, "<|channel|>commentary" HARMONY_BODY, body));
    if (builder->format->calls->in_channels)
        any = grammar_either(grammar, any, builder->calls);
    answer = grammar_literal(grammar, HARMONY_BODY, answer);
    answer = grammar_pattern(grammar, "<\\|channel\\|>final( ?<\\|constrain\\|>json)?", answer);
    grammar_define(grammar, message, grammar_either(grammar, any, answer));
    return message;
}

static node_id compile_reply(struct reply_builder *builder) {
    const struct reply_format *format = builder->format;
    struct grammar *grammar = builder->grammar;

    builder->calls = format->tools ? compile_calls(builder) : NODE_FAIL;
    builder->blames_tool = grammar->status < 0;

    node_id answer = compile_answer(builder);
    if (format->start == START_IN_ANSWER)
        return answer;
    if (format->thoughts->has_channels)
        return compile_channels(builder, answer);
    if (format->start == START_NO_THOUGHT)
        return answer;

    node_id thought = compile_thought(builder, answer);
    if (format->start == START_IN_THOUGHT)
        return thought;
    thought = grammar_literal(grammar, format->thoughts->open, thought);
    return grammar_either(grammar, answer, grammar_pattern(grammar, GAP, thought));
}

int reply_grammar_new(const struct reply_format *format, const struct reply_rules *rules,
                      struct grammar **ret, bool *ret_blames_tool, struct error *error) {
    _cleanup_(grammar_freep) struct grammar *grammar = NULL;

    *ret = NULL;
    if (!format->tools && !format->is_json)
        return 0;
    if (grammar_new(&grammar) < 0)
        return error_oom(error);

    struct reply_builder builder = {grammar, format, rules, error};
    int r = grammar_finish(grammar, compile_reply(&builder));
    if (r == 0) {
        *ret = TAKE_PTR(grammar);
        return 0;
    }
    if (rules->checks_all_tools) {
        struct reply_rules fewer = *rules;

        fewer.checks_all_tools = false;
        return reply_grammar_new(format, &fewer, ret, ret_blames_tool, error);
    }

    *ret_blames_tool = builder.blames_tool;
    if (builder.is_explained)
        return r;
    return r == -ENOMEM ? error_oom(error)
                        : error_set(error, r, "the schemas are too many, too large or too complex");
}
