/* The order of values, as Python has it. */
#pragma once

#include "inference/chat/jinja/value.h"

/* Negative, 0 or positive, as `a` comes before, with or after `b`. */
int value_order(struct jinja_run *run, struct value a, struct value b);

/* Sorts a list that holds keys and values in turn. Pairs with equal keys keep their order. */
void sort_pairs(struct jinja_run *run, struct value_list *pairs, bool reverse);
/* A copy, in order of key. */
struct value_list sorted_dict(struct jinja_run *run, const struct value_list *dict);
