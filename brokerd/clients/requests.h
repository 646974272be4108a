/* What clients ask, one function an op. berth-protocol(7) is their specification. */
#pragma once

#include "brokerd/clients/client.h"

void requests_dispatch(struct client *client, const cJSON *message);

/* Reads the message's fields, or refuses it and returns false. */
bool requests_read(struct client *client, const cJSON *message, const struct json_field *fields,
                   void *target);
/* Refuses with the code that fits the errno. */
void requests_fail(struct client *client, int r, const struct error *error);
/* The lease of that id, if the client may act on it. Otherwise it refuses, and returns NULL. */
struct tenant *requests_find_lease(struct client *client, const char *id);

/* acquire.c */
void request_acquire(struct client *client, const cJSON *message);
void request_reattach(struct client *client, const cJSON *message);
void request_join(struct client *client, const cJSON *message);
void request_attach(struct client *client, const cJSON *message);

/* manage.c */
void request_release(struct client *client, const cJSON *message);
void request_stop(struct client *client, const cJSON *message);
void request_cancel(struct client *client, const cJSON *message);
void request_reclaim(struct client *client, const cJSON *message);
void request_resume(struct client *client, const cJSON *message);
