/* A grammar says which texts a reply may be. It is a graph of nodes, which is built from its end:
 * each function here is given the node that comes next, and returns the node that it added.
 *
 * A failure is remembered, and later calls then return NODE_FAIL. So a caller builds freely and
 * checks once, with grammar_finish(). */
#pragma once

#include "inference/grammar/automaton.h"

#define GRAMMAR_NODES_MAX 500000
/* How deeply rules may call each other, which is about how deeply JSON values may nest. */
#define GRAMMAR_DEPTH_MAX 48
#define LIMIT_NONE UINT32_MAX

typedef uint32_t node_id;

enum {
    NODE_FAIL,   /* matches nothing */
    NODE_RETURN, /* ends a rule, or outside any rule, the text */
};

struct grammar_node {
    enum __attribute__((packed)) node_kind {
        NODE_KIND_FAIL,
        NODE_KIND_RETURN,
        NODE_KIND_BYTE,
        NODE_KIND_SPLIT,       /* go on at both `next` and `other` */
        NODE_KIND_CALL,        /* match the rule that starts at `other` */
        NODE_KIND_COUNT,       /* may be passed `limit` times in one call of a rule */
        NODE_KIND_TEXT,        /* up to `limit` characters, which automaton `other` accepts */
        NODE_KIND_JSON_STRING, /* the same, spelled as between JSON's quotes */
    } kind;
    uint8_t byte;
    /* The least depth of calls that gets from here to NODE_RETURN. It is above GRAMMAR_DEPTH_MAX
     * if there is no way. A matcher never enters such a node, so no text leads to a dead end. */
    uint8_t depth;
    node_id next;
    uint32_t other, limit;
};

struct grammar {
    struct grammar_node *nodes;
    struct automaton *automata;
    size_t n_nodes, n_automata;
    node_id start;

    struct work_allowance allowance;
    int status;
};

int grammar_new(struct grammar **ret);
void grammar_free(struct grammar *grammar);
DEFINE_CLEANUP(struct grammar *, grammar_free);

/* Remembers `r` if it is the first failure. Returns the first failure, or 0. */
int grammar_note(struct grammar *grammar, int r);

node_id grammar_literal(struct grammar *grammar, const char *text, node_id next);
/* To chain many choices, pass the chain so far as `a`: a matcher loops over `a`. */
node_id grammar_either(struct grammar *grammar, node_id a, node_id b);
node_id grammar_call(struct grammar *grammar, node_id rule, node_id next);
/* There must be another way to the rule's end than through this node. */
node_id grammar_count(struct grammar *grammar, uint32_t limit, node_id next);

/* A node that is defined later, for loops and recursion. No loop may match an empty text. */
node_id grammar_forward(struct grammar *grammar);
void grammar_define(struct grammar *grammar, node_id forward, node_id definition);

/* Takes the automaton, and returns a number for grammar_text() and grammar_json_string(). */
uint32_t grammar_keep(struct grammar *grammar, struct automaton *automaton);
/* Keeps the strings that the pattern matches as a whole. */
uint32_t grammar_keep_pattern(struct grammar *grammar, const char *pattern);
node_id grammar_text(struct grammar *grammar, uint32_t automaton, uint32_t max_length,
                     node_id next);
node_id grammar_json_string(struct grammar *grammar, uint32_t automaton, uint32_t max_length,
                            node_id next);
/* A text that the pattern matches as a whole. */
node_id grammar_pattern(struct grammar *grammar, const char *pattern, node_id next);

/* Works out the `depth` of the nodes from `first` on, which must not lead to undefined ones. */
void grammar_measure(struct grammar *grammar, node_id first);
/* Whether any text matches from a node that has been measured. */
static inline bool grammar_can_match(const struct grammar *grammar, node_id node) {
    return grammar->nodes[node].depth < GRAMMAR_DEPTH_MAX;
}

/* Returns 0, -ENOMEM, or -E2BIG past a limit. The grammar does not change afterwards. */
int grammar_finish(struct grammar *grammar, node_id start);
