/* The functions, methods and filters that work on lists and dicts. */
#pragma once

#include "inference/chat/jinja/call.h"

builtin builtin_range, builtin_namespace, builtin_dict;
builtin builtin_list, builtin_length, builtin_first, builtin_last, builtin_reverse;
builtin builtin_join, builtin_join_with, builtin_sum;
builtin builtin_sort, builtin_dictsort, builtin_unique, builtin_min, builtin_max;
builtin builtin_get, builtin_items, builtin_values;
builtin builtin_append, builtin_extend, builtin_pop, builtin_update;

/* The member of `item` that a filter's `attribute` names, such as "function.name". It is the item
 * itself if there is no attribute. */
struct value item_attribute(struct jinja_run *run, struct value item, struct value attribute);
