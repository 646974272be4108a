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

/* llama-server can unload its model when it is idle. GET /slots wakes it and restarts its timer,
 * and GET /props does neither. */
enum sleep_state {
    SLEEP_UNSUPPORTED,
    SLEEP_AWAKE,
    SLEEP_ASLEEP,
};

enum sleep_state sleep_state_from_props(const struct buffer *reply);
/* The URL of /props beside that of /slots. NULL if it does not end in /slots, or out of memory. */
char *activity_props_url(const char *slots_url);

/* The URL, with `path` added if it has none of its own. NULL if out of memory. */
char *activity_url(const char *url, const char *path);
