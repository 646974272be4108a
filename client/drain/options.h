/* How one engine is drained. */
#pragma once

#include <signal.h>

#include "common/json.h"

#define ENGINE_ACTIVITY_TIMEOUT_USEC (5 * USEC_PER_SEC)

struct engine_call {
    const char *url;  /* NULL for none */
    const char *body; /* NULL for "{}" */
};

struct drain_options {
    const char *slots_url, *ollama_url, *comfyui_url; /* where to ask if it is busy, or NULL */
    const char *key;                                  /* a bearer token for all its URLs, or NULL */
    struct engine_call unload, park, resume;
    usec_t boundary_max_usec; /* how long to wait for its requests to finish */
    int stop_signal;
    usec_t grace_usec; /* from the stop signal to SIGKILL */
    usec_t idle_usec;  /* how long it must do nothing to count as idle */
};

#define DRAIN_OPTIONS_INIT                                             \
    ((struct drain_options){.boundary_max_usec = 10 * USEC_PER_MINUTE, \
                            .stop_signal = SIGTERM,                    \
                            .grace_usec = 30 * USEC_PER_SEC,           \
                            .idle_usec = USEC_PER_MINUTE})

static inline bool drain_options_show_activity(const struct drain_options *options) {
    return options->slots_url || options->ollama_url || options->comfyui_url;
}

static inline bool drain_options_need_http(const struct drain_options *options) {
    return drain_options_show_activity(options) || options->unload.url || options->park.url;
}

/* How long one POST to the engine may take. */
usec_t drain_options_call_timeout_usec(const struct drain_options *options);

/* Tells the broker, in the `acquire` message, how long a drain can take and which signal it sends.
 * The broker needs those to finish the drain if the client does not. */
void drain_options_announce(const struct drain_options *options, cJSON *request);
