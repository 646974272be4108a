/* Frees what a loop's earlier rounds have left behind.
 *
 * Published templates look through all later messages for each message, or grow one string message
 * by message. Both allocate memory that is quadratic in the conversation's length, and keep little.
 *
 * Between two rounds, whatever the loop has allocated can be reached only through a namespace or a
 * list that the template has changed. A collection copies those values, and frees the rest. */
#pragma once

#include "inference/chat/jinja/value.h"

struct collector {
    struct jinja_run *run;
    struct chunk *chunk; /* where the loop's memory starts */
    size_t offset;
    size_t next_held_bytes;
};

/* Must be called before a list, dict or namespace that the template can see is changed. */
void collector_note_change(struct jinja_run *run, struct value_list *list);

/* Call this before a loop's first round, and collector_run() after each. */
struct collector collector_start(struct jinja_run *run);
void collector_run(struct collector *collector);
