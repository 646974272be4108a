/* Parses an engine's answer to the question whether it is serving a request. */
#pragma once

#include "common/buffer.h"
#include "common/json.h"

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

/* These also append to a JSON list the names of the models that are loaded. */
struct activity activity_from_router(const struct buffer *reply, cJSON *names); /* GET /models */
struct activity activity_from_ollama(const struct buffer *reply, cJSON *names); /* GET /api/ps */

/* llama-server can unload its model when it is idle. GET /slots wakes it and restarts its timer,
 * and GET /props does neither. */
enum sleep_state {
    SLEEP_UNSUPPORTED,
    SLEEP_AWAKE,
    SLEEP_ASLEEP,
    SLEEP_BY_MODEL, /* it is a router, whose list of models says which are awake */
};

enum sleep_state sleep_state_from_props(const struct buffer *reply);
/* The URL of a route beside /slots. NULL if that one does not end in /slots, or out of memory. */
char *activity_sibling_url(const char *slots_url, const char *route);
/* The URL of one of Ollama's routes. `url` may end as its clients write it: in /, /api or /v1. */
char *activity_ollama_url(const char *url, const char *route);

/* The URL, with `path` added if it has none of its own. NULL if out of memory. */
char *activity_url(const char *url, const char *path);
