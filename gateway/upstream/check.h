/* Asks an upstream's engine whether it is ready. */
#pragma once

#include "gateway/upstream/state.h"

/* The URL of one of the engine's routes, for the caller to free, or NULL. */
char *upstream_url(const struct upstream *upstream, const char *target);
/* The key that the engine asks for, or NULL. */
const char *upstream_key(const struct upstream *upstream);

/* Returns 1 once the engine is ready, and 0 before. Call it again after the HTTP client has been
 * processed, and at the turn's `check_usec`. An error means that it never will be ready. */
int upstream_check(struct upstream *upstream, struct error *error);
void upstream_cancel_check(struct upstream *upstream);
