/* What clients ask, one function an op. berth-protocol(7) is their specification. */
#pragma once

#include "brokerd/socket/connection.h"

void requests_dispatch(struct connection *connection, const cJSON *message);

/* Reads the message's fields, or refuses it and returns false. */
bool requests_read(struct connection *connection, const cJSON *message,
                   const struct json_field *fields, void *target);
/* Refuses with the code that fits the errno. */
void requests_fail(struct connection *connection, int r, const struct error *error);
/* The lease of that id, if the client may act on it. Otherwise it refuses, and returns NULL. */
struct broker_lease *requests_find_lease(struct connection *connection, const char *id);

/* acquire.c */
void request_acquire(struct connection *connection, const cJSON *message);
void request_reattach(struct connection *connection, const cJSON *message);
void request_join(struct connection *connection, const cJSON *message);
void request_attach(struct connection *connection, const cJSON *message);

/* manage.c */
void request_release(struct connection *connection, const cJSON *message);
void request_stop(struct connection *connection, const cJSON *message);
void request_cancel(struct connection *connection, const cJSON *message);
void request_reclaim(struct connection *connection, const cJSON *message);
void request_resume(struct connection *connection, const cJSON *message);
