/* The terms of an `acquire`: its name, its priority, its limits and the card that it asks for. */
#pragma once

#include "brokerd/requests/call.h"

int terms_read(const struct call *call, struct request *request, struct error *error);
/* The priority of that name, if the caller may use it. The caller's name must have been looked up.
 */
int terms_read_priority(const struct call *call, const char *name, struct error *error);
