/* A reply lists the options of its request that had no effect, so that none is ignored silently.
 * Clients send many that cannot be refused, because they have no way to leave them out. */
#pragma once

#include "common/json.h"

/* Adds the name, after its prefix, to an array unless it is there. The array holds at most 64. */
void ignored_add(cJSON *ignored, const char *prefix, const char *name);
/* Adds each member of `object`, which may be NULL, that is not null and whose key is not `known`.
 * That is a list of keys with spaces between them. */
void ignored_add_unknown(cJSON *ignored, const char *prefix, const cJSON *object,
                         const char *known);

/* Gives a reply the member `ignored_options`, if there are any. It borrows the list. */
void ignored_report(const cJSON *ignored, cJSON *reply);
