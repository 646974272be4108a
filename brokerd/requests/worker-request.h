/* The `worker` of an `acquire`, and the model's files that come with it. */
#pragma once

#include "brokerd/requests/call.h"

/* The model that the request names or gets by default, or NULL if it has no worker or no model. */
const char *worker_request_model(const struct call *call);
/* Has the model opened during the look-up, if no descriptors came and the peer may ask for that. */
void worker_request_prepare(const struct call *call, const char *model);

/* Gives the lease a worker, if the request or the settings call for one. */
int worker_request_read(const struct call *call, struct broker_lease *lease, struct error *error);
/* Gives the worker the descriptors that came, or else those that were opened. */
int worker_request_take_files(const struct call *call, struct worker *worker, struct error *error);
