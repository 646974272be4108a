/* Reads the broker's numbered events. */
#pragma once

#include "cli/blocking/broker.h"

/* Returns 0 to go on, or an exit status. */
typedef int event_handler(const cJSON *event, void *userdata);

/* Asks for the events numbered above `since`, and with `watch` for each new one too. */
int events_ask(struct broker_query *query, const char *socket_path, uint64_t since, bool watch,
               struct error *error);

/* Passes on each event, and keeps its number in *since. Returns 0 when the broker closes the
 * connection, or else an exit status. */
int events_read(struct broker_query *query, uint64_t *since, event_handler *handle, void *userdata);
