/* The table of the gateway's routes. */
#pragma once

#include "gateway/routes/route.h"

/* The route for the method and path. Failing that, one for the path with another method, which
 * route_takes() tells apart; else NULL. */
const struct route *route_find(const char *method, const char *path);
/* A route for GET takes HEAD too. */
bool route_takes(const struct route *route, const char *method);
