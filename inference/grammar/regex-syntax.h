/* Parses a regular expression, in the ECMAScript syntax that JSON Schema uses, into a tree. */
#pragma once

#include "common/error.h"
#include "inference/grammar/automaton.h"

#define REPEAT_ENDLESS UINT32_MAX

/* Part of regex_tree.ranges, sorted and disjoint. */
struct character_set {
    uint32_t first, count;
};

struct regex_node {
    enum regex_kind {
        REGEX_EMPTY,
        REGEX_SET,
        REGEX_SEQUENCE, /* left, then right */
        REGEX_CHOICE,   /* left or right */
        REGEX_REPEAT,   /* left, from min to max times */
        REGEX_START,
        REGEX_END,
        REGEX_AHEAD,     /* (?=left) */
        REGEX_NOT_AHEAD, /* (?!left) */
    } kind;
    int left, right; /* only groups nest to the right, so a walk should loop to the left */
    uint32_t min, max;
    struct character_set set;
};

struct regex_tree {
    struct regex_node *nodes;
    struct character_range *ranges;
    size_t n_nodes, n_ranges;
};

void regex_tree_done(struct regex_tree *tree);

/* Fills a zeroed tree and returns the index of its root. Returns -EINVAL, with the cause, for a
 * pattern that is malformed or that no automaton can match, and else -E2BIG or -ENOMEM. */
int regex_parse(const char *pattern, struct work_allowance *allowance, struct regex_tree *tree,
                struct error *error);
