#include "inference/grammar/grammar.h"

#include "common/array.h"
#include "common/text.h"
#include "inference/grammar/regex.h"

#define DEPTH_NONE (GRAMMAR_DEPTH_MAX + 1)

int grammar_note(struct grammar *grammar, int r) {
    if (grammar->status == 0 && r < 0)
        grammar->status = r;
    return grammar->status;
}

static node_id add(struct grammar *grammar, struct grammar_node node) {
    node.depth = DEPTH_NONE;
    if (grammar_note(grammar, grammar->n_nodes < GRAMMAR_NODES_MAX ? 0 : -E2BIG) < 0 ||
        grammar_note(grammar, ARRAY_APPEND(grammar->nodes, grammar->n_nodes, node)) < 0)
        return NODE_FAIL;
    return (node_id)grammar->n_nodes - 1;
}

/* A node that leads nowhere is not worth storing. */
static node_id add_before(struct grammar *grammar, struct grammar_node node) {
    return node.next == NODE_FAIL ? NODE_FAIL : add(grammar, node);
}

int grammar_new(struct grammar **ret) {
    _cleanup_(grammar_freep) struct grammar *grammar = calloc(1, sizeof(*grammar));
    if (!grammar)
        return -ENOMEM;

    grammar->allowance = ALLOWANCE_FULL;
    (void)add(grammar, (struct grammar_node){NODE_KIND_FAIL});
    if (add(grammar, (struct grammar_node){NODE_KIND_RETURN}) != NODE_RETURN)
        return -ENOMEM;
    grammar->nodes[NODE_RETURN].depth = 0;
    *ret = TAKE_PTR(grammar);
    return 0;
}

void grammar_free(struct grammar *grammar) {
    if (!grammar)
        return;
    for (size_t i = 0; i < grammar->n_automata; i++)
        automaton_done(&grammar->automata[i]);
    free(grammar->automata);
    free(grammar->nodes);
    free(grammar);
}

node_id grammar_literal(struct grammar *grammar, const char *text, node_id next) {
    for (size_t i = next == NODE_FAIL ? 0 : strlen(text); i > 0 && next != NODE_FAIL; i--)
        next =
            add(grammar, (struct grammar_node){NODE_KIND_BYTE, (uint8_t)text[i - 1], .next = next});
    return next;
}

node_id grammar_either(struct grammar *grammar, node_id a, node_id b) {
    if (a == NODE_FAIL || b == NODE_FAIL)
        return a == NODE_FAIL ? b : a;
    return add(grammar, (struct grammar_node){NODE_KIND_SPLIT, .next = a, .other = b});
}

node_id grammar_call(struct grammar *grammar, node_id rule, node_id next) {
    return add_before(grammar, (struct grammar_node){NODE_KIND_CALL, .next = next, .other = rule});
}

node_id grammar_count(struct grammar *grammar, uint32_t limit, node_id next) {
    if (limit == LIMIT_NONE)
        return next;
    return add_before(grammar,
                      (struct grammar_node){NODE_KIND_COUNT, .next = next, .limit = limit});
}

node_id grammar_forward(struct grammar *grammar) {
    return add(grammar, (struct grammar_node){NODE_KIND_SPLIT});
}

void grammar_define(struct grammar *grammar, node_id forward, node_id definition) {
    if (grammar->status == 0)
        grammar->nodes[forward].next = definition;
}

uint32_t grammar_keep(struct grammar *grammar, struct automaton *automaton) {
    if (grammar->status < 0 ||
        grammar_note(grammar, ARRAY_APPEND(grammar->automata, grammar->n_automata, *automaton)) < 0)
        return 0;
    *automaton = (struct automaton){0};
    return (uint32_t)grammar->n_automata - 1;
}

uint32_t grammar_keep_pattern(struct grammar *grammar, const char *pattern) {
    _cleanup_automaton_ struct automaton automaton = {0};
    _cleanup_free_ char *whole = text_format("^(%s)$", pattern);

    if (grammar->status == 0)
        (void)grammar_note(
            grammar, whole ? regex_compile(whole, &grammar->allowance, &automaton, NULL) : -ENOMEM);
    return grammar_keep(grammar, &automaton);
}

static node_id add_characters(struct grammar *grammar, enum node_kind kind, uint32_t automaton,
                              uint32_t max_length, node_id next) {
    if (grammar->status < 0)
        return NODE_FAIL;

    uint32_t min_length = grammar->automata[automaton].states[0].distance;
    if (min_length == DISTANCE_NONE || min_length > max_length)
        return NODE_FAIL;
    return add_before(grammar, (struct grammar_node){kind, .next = next, .other = automaton,
                                                     .limit = max_length});
}

node_id grammar_text(struct grammar *grammar, uint32_t automaton, uint32_t max_length,
                     node_id next) {
    return add_characters(grammar, NODE_KIND_TEXT, automaton, max_length, next);
}

node_id grammar_json_string(struct grammar *grammar, uint32_t automaton, uint32_t max_length,
                            node_id next) {
    return add_characters(grammar, NODE_KIND_JSON_STRING, automaton, max_length, next);
}

node_id grammar_pattern(struct grammar *grammar, const char *pattern, node_id next) {
    return grammar_text(grammar, grammar_keep_pattern(grammar, pattern), LIMIT_NONE, next);
}

static unsigned depth_through(const struct grammar_node *nodes, const struct grammar_node *node) {
    unsigned next = nodes[node->next].depth;

    if (node->kind == NODE_KIND_SPLIT)
        return MIN(next, nodes[node->other].depth);
    if (node->kind == NODE_KIND_CALL)
        return MAX(next, nodes[node->other].depth + 1U);
    return next;
}

/* Only a forward node points to a later one, so each level of calls takes about two passes. */
void grammar_measure(struct grammar *grammar, node_id first) {
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = MAX(first, NODE_RETURN + 1); i < grammar->n_nodes; i++) {
            unsigned depth = depth_through(grammar->nodes, &grammar->nodes[i]);

            if (depth < grammar->nodes[i].depth) {
                grammar->nodes[i].depth = (uint8_t)depth;
                changed = true;
            }
        }
    }
}

int grammar_finish(struct grammar *grammar, node_id start) {
    if (grammar->status == 0)
        grammar_measure(grammar, 0);
    grammar->start = start;
    return grammar->status;
}
