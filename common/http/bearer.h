/* Checking a key that was sent as "Authorization: Bearer KEY". */
#pragma once

#include <strings.h>

#include "common/random.h"

/* `authorization` is the header's value, or NULL if there is none. */
static inline bool http_bearer_matches(const char *authorization, const char *key) {
    static const char scheme[] = "Bearer ";
    const size_t size = sizeof(scheme) - 1;

    return authorization && strncasecmp(authorization, scheme, size) == 0 &&
           key_matches(key, authorization + size);
}
