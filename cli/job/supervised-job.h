/* A job together with its lease. Code that has to wait does it through here, so that signals go on
 * being passed and the broker heard, and the steps of a drain can be written one after another. */
#pragma once

#include "cli/job/options.h"
#include "cli/job/signals.h"
#include "client/drain/activity.h"
#include "client/launch/containers.h"
#include "common/http/client.h"

struct supervised_job {
    const struct job_options *options;
    struct client_lease *lease;
    struct job job;
    struct containers containers;
    struct http_client *http; /* NULL unless an option names a URL */
    bool told_to_end;         /* berthctl has had SIGTERM or its kin */
};

#define SUPERVISED_JOB_INIT ((struct supervised_job){.job = JOB_INIT})
void supervised_job_done(struct supervised_job *supervised);

/* Returns 0, or the exit status that goes with a failure, which is logged. */
int supervised_job_init(struct supervised_job *supervised, const struct job_options *options,
                        struct client_lease *lease, char *const *argv);

/* Returns once anything has happened, or at the CLOCK_MONOTONIC deadline. */
void supervised_job_wait(struct supervised_job *supervised, usec_t deadline_usec);

/* Whether the job or another member may still be running. */
bool supervised_job_is_live(const struct supervised_job *supervised);
/* Whether the job has exited, and the lease has ended or a signal says not to wait for that. */
bool supervised_job_is_over(const struct supervised_job *supervised);
void supervised_job_signal_all(struct supervised_job *supervised, int signal_number);

bool supervised_job_can_see_activity(const struct supervised_job *supervised);
/* `error` says why the state is unknown. */
struct activity supervised_job_read_activity(struct supervised_job *supervised,
                                             struct error *error);
/* Fails unless the engine answers 2xx. */
int supervised_job_call(struct supervised_job *supervised, const struct engine_call *call,
                        struct error *error);
