/* Hands each message to the handler of its op. */
#pragma once

#include "brokerd/requests/call.h"

void requests_init(struct requests *requests);

/* For connections.on_message. */
void requests_dispatch(void *userdata, struct connection *connection, const cJSON *message);
/* Queues the answers that have become possible in this turn. */
void requests_catch_up(struct requests *requests);
