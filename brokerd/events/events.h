/* The record of what has happened: numbered, kept for clients to ask, saved, and logged. */
#pragma once

#include "brokerd/core/core.h"
#include "common/json.h"

#define EVENTS_KEPT 1000

struct broker;

struct events {
    char *lines[EVENTS_KEPT]; /* a ring of JSON objects, by number */
    uint64_t first, last;     /* the numbers kept are those over `first`, up to `last` */
    uint64_t logged;
};

void events_done(struct events *events);

void events_add(struct broker *broker, const struct event *event);
#define EVENT(broker, ...) events_add((broker), &(struct event){__VA_ARGS__})
/* Puts back a saved event. */
void events_restore(struct events *events, const cJSON *event);

/* Moves `*seq` to the oldest event kept that is above it, and returns that, or NULL. */
const char *events_next(const struct events *events, uint64_t *seq);
cJSON *events_parse_after(const struct events *events, uint64_t seq);

/* Logs those that have not been, with their fields if the log is the journal. */
void events_log(struct events *events);
