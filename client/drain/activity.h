/* Parses an engine's answer to the question whether it is serving a request. */
#pragma once

#include "common/buffer.h"

enum activity_state {
    ACTIVITY_IDLE,
    ACTIVITY_BUSY,
    ACTIVITY_UNKNOWN, /* which counts as busy */
};

struct activity {
    enum activity_state state;
    uint64_t serial; /* changes when a request has been served, where the engine shows that */
};

typedef struct activity activity_parser(const struct buffer *reply);

activity_parser activity_from_slots; /* llama-server's GET /slots */
activity_parser activity_from_queue; /* ComfyUI's GET /queue */

/* The URL, with `path` added if it has none of its own. NULL if out of memory. */
char *activity_url(const char *url, const char *path);
