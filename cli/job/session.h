/* A job together with its lease. Code that has to wait does it through here, so that signals go on
 * being passed and the broker heard, and the steps of a drain can be written one after another. */
#pragma once

#include "cli/job/activity.h"
#include "cli/job/container.h"
#include "cli/job/job.h"
#include "cli/job/options.h"
#include "common/http/client.h"

struct session {
    const struct job_options *options;
    struct client_lease *lease;
    struct job job;
    struct containers containers;
    struct http_client *http; /* NULL unless an option names a URL */
    bool told_to_end;         /* berthctl has had SIGTERM or its kin */
};

#define SESSION_INIT ((struct session){.job = JOB_INIT})
void session_done(struct session *session);

/* Returns 0, or the exit status that goes with a failure, which is logged. */
int session_init(struct session *session, const struct job_options *options,
                 struct client_lease *lease, char *const *argv);

/* Returns once anything has happened, or at the CLOCK_MONOTONIC deadline. */
void session_wait(struct session *session, usec_t deadline_usec);

/* Whether the job or another member may still be running. */
bool session_is_live(const struct session *session);
/* Whether the job has exited, and the lease has ended or a signal says not to wait for that. */
bool session_is_over(const struct session *session);
void session_signal_all(struct session *session, int signal_number);

bool session_can_see_activity(const struct session *session);
/* `error` says why the state is unknown. */
struct activity session_read_activity(struct session *session, struct error *error);
/* Fails unless the engine answers 2xx. */
int session_call(struct session *session, const struct engine_call *call, struct error *error);
