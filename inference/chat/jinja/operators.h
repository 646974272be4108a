/* Arithmetic, comparison, indexing and slicing. */
#pragma once

#include "inference/chat/jinja/value.h"

/* Any binary operator but `and` and `or`, by its spelling. */
struct value value_operate(struct jinja_run *run, const char *name, struct value a, struct value b);

/* container[key] and container.name. Undefined if there is no such item. */
struct value value_index(struct jinja_run *run, struct value container, struct value key);
struct value value_attribute(struct jinja_run *run, struct value container, struct value name);
/* A bound that is not a whole number takes its default. */
struct value value_slice(struct jinja_run *run, struct value container, struct value start,
                         struct value stop, struct value step);

/* The items as strings, with the separator between them. */
struct value value_join(struct jinja_run *run, const struct value *items, size_t count,
                        struct value separator);
