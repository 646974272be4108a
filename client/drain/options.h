/* How one engine is drained. */
#pragma once

#include "common/units.h"

struct engine_call {
    const char *url;  /* NULL for none */
    const char *body; /* NULL for "{}" */
};

struct drain_options {
    const char *slots_url, *comfyui_url; /* where to ask whether the engine is busy; may be NULL */
    const char *key;                     /* a bearer token for all its URLs, or NULL */
    struct engine_call unload, park, resume;
    usec_t boundary_max_usec; /* how long to wait for its requests to finish */
    usec_t grace_usec;        /* from SIGTERM to SIGKILL */
    usec_t idle_usec;         /* how long it must do nothing to count as idle */
};

#define DRAIN_OPTIONS_INIT                                             \
    ((struct drain_options){.boundary_max_usec = 10 * USEC_PER_MINUTE, \
                            .grace_usec = 30 * USEC_PER_SEC,           \
                            .idle_usec = USEC_PER_MINUTE})

static inline bool drain_options_show_activity(const struct drain_options *options) {
    return options->slots_url || options->comfyui_url;
}

static inline bool drain_options_need_http(const struct drain_options *options) {
    return drain_options_show_activity(options) || options->unload.url || options->park.url;
}
