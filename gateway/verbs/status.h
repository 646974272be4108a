/* The broker's status, for the verbs that may wait for it. */
#pragma once

#include "client/broker/options.h"
#include "common/json.h"

/* The status object is the caller's to delete. */
int broker_status(const struct client_options *options, cJSON **ret, struct error *error);
