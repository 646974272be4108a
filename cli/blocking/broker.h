/* Asks the broker one thing, and waits for the answer. `socket_option` is --socket's value, or NULL
 * for the usual search. */
#pragma once

#include "client/broker/exit-status.h"
#include "client/broker/options.h"
#include "client/broker/query.h"

/* Waits for the query's next answer. Returns 0, or a failure of broker_query_process(). */
int broker_await(struct broker_query *query, cJSON **ret, struct error *error);

/* Logs why a query failed, and returns the exit status that goes with that. */
int broker_failure(int r, const struct error *error);

/* The rest return 0, or the exit status that goes with a failure, which they log. A refusal is a
 * failure. A timeout may be USEC_INFINITY. */

int broker_ask(const char *socket_option, const cJSON *request, usec_t timeout_usec, cJSON **ret);
/* Also hands over the descriptors that came with the answer. */
int broker_ask_for_fds(const char *socket_option, const cJSON *request,
                       int ret_fds[static WIRE_FDS_MAX], size_t *ret_n_fds);
/* Gives the status object itself, without the message around it. */
int broker_status(const char *socket_option, cJSON **ret);
