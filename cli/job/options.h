/* The options of the verbs that wrap a command. */
#pragma once

#include "client/drain/options.h"
#include "client/lease/options.h"

enum job_event {
    JOB_EVENT_KILLED_WAITING, /* the job's process died before it could run the command */
    JOB_EVENT_STARTED,
    JOB_EVENT_TOLD_TO_END, /* the job has exited after a signal to berthctl */
};

/* Start from JOB_OPTIONS_INIT. */
struct job_options {
    struct lease_options lease;
    struct drain_options drain;

    /* job_option_specs */
    struct option_strings containers;

    /* engine_option_specs */
    usec_t park_ttl_usec;
    bool restart;

    /* An engine that daemonises must still be drained, so berthctl stays while any member lives. */
    bool follow_members;

    void (*on_event)(enum job_event event, void *userdata); /* may be NULL */
    void *userdata;
};

#define JOB_OPTIONS_INIT \
    ((struct job_options){.lease = LEASE_OPTIONS_INIT, .drain = DRAIN_OPTIONS_INIT})

void job_options_done(struct job_options *options);
#define _cleanup_job_options_ _cleanup_(job_options_done)

extern const struct option_spec job_option_specs[];
extern const struct option_spec engine_option_specs[];
