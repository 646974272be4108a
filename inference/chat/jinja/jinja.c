/* Walks a parsed template. */
#include "inference/chat/jinja/jinja.h"

#include "common/text.h"
#include "inference/chat/jinja/builtins.h"
#include "inference/chat/jinja/collect.h"
#include "inference/chat/jinja/operators.h"
#include "inference/chat/jinja/parse-statement.h"
#include "inference/chat/jinja/print.h"

/* Real templates use a small part of these. Rendering may take more for a longer conversation. Some
 * templates look at every other message for each message, so its time may grow as their square. */
#define PARSE_ALLOWANCE (16 * MIB)
#define PARSE_BYTES_MAX (16 * MIB)
#define RENDER_ALLOWANCE (32 * MIB)
#define RENDER_ALLOWANCE_PER_INPUT_BYTE 256
#define RENDER_ALLOWANCE_PER_PAIR 1024
#define RENDER_ALLOWANCE_MAX (16 * GIB)
#define RENDER_BYTES (32 * MIB)
#define RENDER_BYTES_PER_INPUT_BYTE 32
#define RENDER_BYTES_MAX (160 * MIB) /* five times the largest request */

struct jinja {
    struct jinja_run parse; /* owns the nodes */
    const struct node *statements;
};

/* A loop's body and a macro each have a scope; an `if` has none. */
struct scope {
    struct jinja_run *run;
    struct scope *outer;
    struct value_list variables; /* a dict */
    struct prompt *out;
};

enum flow {
    FLOW_ON,
    FLOW_BREAK,
    FLOW_CONTINUE,
};

static struct value evaluate(struct scope *scope, const struct node *node);
static enum flow execute(struct scope *scope, const struct node *statements);

static struct scope scope_inside(struct scope *outer) {
    return (struct scope){outer->run, outer, .out = outer->out};
}

static struct value look_up(const struct scope *scope, const char *name) {
    struct value key = value_text(name);

    for (; scope; scope = scope->outer) {
        const struct value *found = dict_find(scope->run, &scope->variables, key);
        if (found)
            return *found;
    }
    /* Templates ask whether strftime_now is defined. */
    return builtin_is_function(name) ? BUILT_IN : UNDEFINED;
}

static void define(struct scope *scope, const char *name, struct value value) {
    dict_set(scope->run, &scope->variables, value_text(name), value);
}

static struct value capture(struct scope *outer, const struct node *statements) {
    _cleanup_prompt_ struct prompt output = {0};
    struct scope scope = scope_inside(outer);

    scope.out = &output;
    (void)execute(&scope, statements);
    return value_from_prompt(scope.run, &output);
}

/* A macro sees its arguments and the top level. */
static struct value call_macro(struct scope *caller, const struct node *macro,
                               const struct jinja_call *call) {
    struct scope *top = caller;
    size_t position = 0;

    while (top->outer)
        top = top->outer;

    struct scope scope = scope_inside(top);
    for (const struct node *parameter = macro->operands[0]; parameter;
         parameter = parameter->next) {
        struct value value = call_argument(call, position++, parameter->name);
        define(&scope, parameter->name,
               value.type == VALUE_UNDEFINED ? evaluate(&scope, parameter->operands[0]) : value);
    }
    return capture(&scope, macro->operands[1]);
}

static struct value evaluate_call(struct scope *scope, const struct node *node) {
    struct jinja_call call = {scope->run, evaluate(scope, node->operands[0])};

    for (const struct node *argument = node->operands[1]; argument; argument = argument->next)
        if (argument->kind == NODE_KEYWORD)
            dict_set(scope->run, &call.keywords, value_text(argument->name),
                     evaluate(scope, argument->operands[0]));
        else
            list_append(scope->run, &call.positional, evaluate(scope, argument));

    struct value callee = node->kind == NODE_FUNCTION ? look_up(scope, node->name) : UNDEFINED;
    if (callee.type == VALUE_MACRO && callee.macro)
        return call_macro(scope, callee.macro, &call);
    return builtin_call(node->kind, node->name, &call);
}

static struct value_list evaluate_items(struct scope *scope, const struct node *items) {
    struct value_list list = {0};

    for (; items; items = items->next)
        list_append(scope->run, &list, evaluate(scope, items));
    return list;
}

static struct value evaluate_dict(struct scope *scope, const struct node *items) {
    struct value_list list = evaluate_items(scope, items), dict = {0};

    for (size_t i = 0; i + 1 < list.count; i += 2)
        dict_set(scope->run, &dict, list.items[i], list.items[i + 1]);
    return value_container(scope->run, VALUE_DICT, dict);
}

static void gather_terms(struct scope *scope, const struct node *node, const char *name,
                         struct value_list *terms) {
    if (node->kind != NODE_OPERATOR || !streq(node->name, name)) {
        list_append(scope->run, terms, evaluate(scope, node));
    } else if (run_enter(scope->run)) {
        gather_terms(scope, node->operands[0], name, terms);
        list_append(scope->run, terms, evaluate(scope, node->operands[1]));
        run_leave(scope->run);
    }
}

/* Joins a + b + c in one step, so that a long message among the terms is copied only once. */
static struct value evaluate_sum(struct scope *scope, const struct node *node) {
    struct value_list terms = {0};
    size_t n_strings = 0;

    gather_terms(scope, node, node->name, &terms);
    while (n_strings < terms.count && terms.items[n_strings].type == VALUE_STRING)
        n_strings++;
    if (n_strings == terms.count || streq(node->name, "~"))
        return value_join(scope->run, terms.items, terms.count, UNDEFINED);

    struct value sum = terms.items[0];
    for (size_t i = 1; i < terms.count; i++)
        sum = value_operate(scope->run, "+", sum, terms.items[i]);
    return sum;
}

static struct value evaluate_operator(struct scope *scope, const struct node *node) {
    if (streq(node->name, "+") || streq(node->name, "~"))
        return evaluate_sum(scope, node);

    struct value left = evaluate(scope, node->operands[0]);
    if (streq(node->name, "and") || streq(node->name, "or"))
        return value_is_true(left) == streq(node->name, "or") ? left
                                                              : evaluate(scope, node->operands[1]);
    return value_operate(scope->run, node->name, left, evaluate(scope, node->operands[1]));
}

static struct value evaluate_subscript(struct scope *scope, const struct node *node) {
    struct value values[4];

    for (size_t i = 0; i < ELEMENTSOF(values); i++)
        values[i] = evaluate(scope, node->operands[i]);
    if (node->kind == NODE_INDEX)
        return value_index(scope->run, values[0], values[1]);
    return value_slice(scope->run, values[0], values[1], values[2], values[3]);
}

static bool holds(struct scope *scope, const struct node *condition) {
    return value_is_true(evaluate(scope, condition));
}

static struct value evaluate_by_kind(struct scope *scope, const struct node *node) {
    struct node *const *operands = node->operands;

    switch (node->kind) {
    case NODE_CONSTANT:
        return node->constant;
    case NODE_VARIABLE:
        return look_up(scope, node->name);
    case NODE_LIST:
        return value_list(scope->run, evaluate_items(scope, operands[0]));
    case NODE_DICT:
        return evaluate_dict(scope, operands[0]);
    case NODE_ATTRIBUTE:
        return value_attribute(scope->run, evaluate(scope, operands[0]), node->constant);
    case NODE_INDEX:
    case NODE_SLICE:
        return evaluate_subscript(scope, node);
    case NODE_NOT:
        return value_bool(!holds(scope, operands[0]));
    case NODE_OPERATOR:
        return evaluate_operator(scope, node);
    case NODE_CONDITIONAL:
        return evaluate(scope, operands[holds(scope, operands[0]) ? 1 : 2]);
    case NODE_CAPTURE:
        return capture(scope, operands[0]);
    default:
        return evaluate_call(scope, node);
    }
}

/* A missing node is undefined. */
static struct value evaluate(struct scope *scope, const struct node *node) {
    if (!node || !run_enter(scope->run))
        return UNDEFINED;

    scope->run->line = node->line;
    struct value value = evaluate_by_kind(scope, node);
    run_leave(scope->run);
    return value;
}

static void assign_member(struct scope *scope, const struct node *target, struct value value) {
    struct value namespace = evaluate(scope, target->operands[0]);

    if (namespace.type != VALUE_NAMESPACE) {
        run_fail(scope->run, "%s is not a namespace", target->operands[0]->name);
        return;
    }
    collector_note_change(scope->run, namespace.list);
    dict_set(scope->run, namespace.list, value_text(target->name), value);
}

static void assign(struct scope *scope, const struct node *target, struct value value) {
    if (target->kind == NODE_VARIABLE) {
        define(scope, target->name, value);
    } else if (target->kind == NODE_ATTRIBUTE) {
        assign_member(scope, target, value);
    } else {
        struct value_list list = value_items(scope->run, value);
        const struct node *variable = target->operands[0];
        size_t i = 0;

        for (; variable && i < list.count; variable = variable->next)
            define(scope, variable->name, list.items[i++]);
        if (variable || i < list.count)
            run_fail(scope->run, "cannot unpack %zu values here", list.count);
    }
}

static struct value_list loop_items(struct scope *outer, const struct node *node) {
    struct value_list all = value_items(outer->run, evaluate(outer, node->operands[1])), kept = {0};
    struct scope scope = scope_inside(outer);

    if (!node->operands[2])
        return all;
    for (size_t i = 0; i < all.count; i++) {
        assign(&scope, node->operands[0], all.items[i]);
        if (holds(&scope, node->operands[2]))
            list_append(scope.run, &kept, all.items[i]);
    }
    return kept;
}

static struct value loop_new(struct jinja_run *run) {
    static const char *const names[] = {"first",    "last",   "index0",   "index",   "revindex0",
                                        "revindex", "length", "previtem", "nextitem"};
    struct value_list members = {0};

    for (size_t i = 0; i < ELEMENTSOF(names); i++)
        list_extend(run, &members, (struct value[]){value_text(names[i]), UNDEFINED}, 2);
    return value_container(run, VALUE_NAMESPACE, members);
}

/* The values are in the order of loop_new()'s names. */
static void loop_update(struct value_list *members, const struct value_list *items, int64_t i) {
    int64_t length = (int64_t)items->count;
    const struct value values[] = {
        value_bool(i == 0),
        value_bool(i == length - 1),
        value_integer(i),
        value_integer(i + 1),
        value_integer(length - i - 1),
        value_integer(length - i),
        value_integer(length),
        i > 0 ? items->items[i - 1] : UNDEFINED,
        i < length - 1 ? items->items[i + 1] : UNDEFINED,
    };

    for (size_t m = 0; m < ELEMENTSOF(values); m++)
        members->items[2 * m + 1] = values[m];
}

/* Returns whether the loop had any items. */
static bool execute_for(struct scope *outer, const struct node *node) {
    struct value_list items = loop_items(outer, node);
    struct value loop = loop_new(outer->run);
    struct collector collector = collector_start(outer->run);

    for (size_t i = 0; i < items.count && run_charge(outer->run, 1); i++) {
        struct scope scope = scope_inside(outer);

        loop_update(loop.list, &items, (int64_t)i);
        define(&scope, "loop", loop);
        assign(&scope, node->operands[0], items.items[i]);
        if (execute(&scope, node->operands[3]) == FLOW_BREAK)
            break;
        collector_run(&collector);
    }
    return items.count > 0;
}

static enum flow execute_one(struct scope *scope, const struct node *node) {
    struct node *const *operands = node->operands;

    switch (node->kind) {
    case NODE_IF:
        return execute(scope, operands[holds(scope, operands[0]) ? 1 : 2]);
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    case NODE_FOR:
        return execute_for(scope, node) ? FLOW_ON : execute(scope, operands[4]);
    case NODE_SET:
        assign(scope, operands[0], evaluate(scope, operands[1]));
        break;
    case NODE_MACRO:
        define(scope, node->name, (struct value){.type = VALUE_MACRO, .macro = node});
        break;
    default:
        value_print(scope->run, evaluate(scope, operands[0]), scope->out);
    }
    return FLOW_ON;
}

static enum flow execute(struct scope *scope, const struct node *statements) {
    enum flow flow = FLOW_ON;

    for (; statements && flow == FLOW_ON && run_enter(scope->run); statements = statements->next) {
        flow = execute_one(scope, statements);
        run_leave(scope->run);
    }
    return flow;
}

static size_t input_bytes(const cJSON *json) {
    size_t size = sizeof(*json) + (json->valuestring ? strlen(json->valuestring) : 0);

    for (const cJSON *child = json->child; child; child = child->next)
        size += input_bytes(child);
    return size;
}

int jinja_render(const struct jinja *jinja, const cJSON *variables, struct prompt *out,
                 struct error *error) {
    uint64_t size = input_bytes(variables);
    uint64_t n_messages = (uint64_t)cJSON_GetArraySize(json_get(variables, "messages"));
    uint64_t allowance = RENDER_ALLOWANCE + RENDER_ALLOWANCE_PER_INPUT_BYTE * size +
                         RENDER_ALLOWANCE_PER_PAIR * n_messages * n_messages;
    _cleanup_(run_done) struct jinja_run run = {
        .held_bytes_max = MIN(RENDER_BYTES + RENDER_BYTES_PER_INPUT_BYTE * size, RENDER_BYTES_MAX),
        .allowance = MIN(allowance, RENDER_ALLOWANCE_MAX),
        .line = 1,
        .error = error,
    };

    struct value given = value_from_json(&run, variables);
    if (given.type == VALUE_DICT)
        (void)execute(&(struct scope){&run, NULL, *given.list, out}, jinja->statements);
    return run.is_full && run.held_bytes_max == RENDER_BYTES_MAX ? -EMSGSIZE : run.status;
}

int jinja_new(const char *source, struct jinja **ret, struct error *error) {
    _cleanup_(jinja_freep) struct jinja *jinja = malloc(sizeof(*jinja));
    if (!jinja)
        return error_oom(error);

    jinja->parse = (struct jinja_run){
        .held_bytes_max = PARSE_BYTES_MAX, .allowance = PARSE_ALLOWANCE, .line = 1, .error = error};
    jinja->statements = parse_template(&jinja->parse, source);
    if (jinja->parse.status < 0)
        return jinja->parse.status;

    *ret = TAKE_PTR(jinja);
    return 0;
}

void jinja_free(struct jinja *jinja) {
    if (!jinja)
        return;
    run_done(&jinja->parse);
    free(jinja);
}
