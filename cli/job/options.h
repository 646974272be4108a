/* The options of the verbs that wrap a command. */
#pragma once

#include "client/lease/options.h"

struct engine_call {
    const char *url; /* NULL for none */
    const char *body;
};

/* Start from JOB_OPTIONS_INIT. */
struct job_options {
    struct lease_options lease;

    /* job_option_specs */
    struct option_strings containers;
    usec_t grace_usec;

    /* engine_option_specs */
    const char *slots_url, *comfyui_url;
    usec_t drain_max_usec, idle_usec, park_ttl_usec;
    struct engine_call unload, park, resume;
    bool restart;

    /* An engine that daemonises must still be drained, so berthctl stays while any member lives. */
    bool follow_members;
};

#define JOB_OPTIONS_INIT                        \
    ((struct job_options){                      \
        .lease = LEASE_OPTIONS_INIT,            \
        .grace_usec = 30 * USEC_PER_SEC,        \
        .drain_max_usec = 10 * USEC_PER_MINUTE, \
        .idle_usec = USEC_PER_MINUTE,           \
    })

void job_options_done(struct job_options *options);
#define _cleanup_job_options_ _cleanup_(job_options_done)

extern const struct option_spec job_option_specs[];
extern const struct option_spec engine_option_specs[];
