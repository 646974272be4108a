/* The order of values, as Python has it. */
#pragma once

#include "inference/chat/jinja/value.h"

/* Negative, 0 or positive, as `a` comes before, with or after `b`. */
int value_order(struct run *run, struct value a, struct value b);

/* Sorts a list that holds keys and values in turn. Pairs with equal keys keep their order. */
void sort_pairs(struct run *run, struct list *pairs, bool reverse);
/* A copy, in order of key. */
struct list sorted_dict(struct run *run, const struct list *dict);
