/* Gateways that have registered, each on a connection of its own. They are not saved: a gateway
 * registers again after a restart. */
#pragma once

#include "brokerd/requests/call.h"

struct gateway {
    struct connection *connection;
    char *name, *url;
    char user[USER_NAME_SIZE];
    cJSON *models;
    usec_t reported_usec;
    struct list link; /* requests.gateways */
};

bool prepare_register(const struct call *call);
void handle_register(const struct call *call);
void handle_engines(const struct call *call);

/* The gateway that has registered on this connection, or NULL. */
struct gateway *gateway_of(const struct connection *connection);
/* Tells the gateway to exit, and stops its leases, whose ids are appended to `ids`. */
void gateway_stop(const struct requests *requests, const struct gateway *gateway, cJSON *ids);
/* Appends a row to the status's `engines` for each gateway. */
void gateways_describe(const struct requests *requests, cJSON *rows);
