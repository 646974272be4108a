/* The last events, numbered and kept as JSON. Each reader keeps its own place among them. */
#pragma once

#include "brokerd/core/state.h"
#include "common/json.h"

#define EVENTS_KEPT 1000

struct events {
    char *lines[EVENTS_KEPT]; /* a ring of JSON objects, by number */
    uint64_t first, last;     /* the numbers kept are those over `first`, up to `last` */
    uint64_t last_restored;   /* those up to here are from before the broker started */
};

void events_done(struct events *events);

void events_add(struct events *events, const struct event *event);
/* Puts back a saved event. */
void events_restore(struct events *events, const cJSON *event);

/* Moves `*seq` to the oldest event kept that is above it, and returns that, or NULL. */
const char *events_next(const struct events *events, uint64_t *seq);
cJSON *events_parse_after(const struct events *events, uint64_t seq);
