#include "brokerd/members/signals.h"

#include <signal.h>

#include "brokerd/procfs.h"
#include "common/array.h"
#include "common/text.h"

struct signal_job {
    struct background_job job;
    char lease_id[LEASE_ID_SIZE];
    struct process_id *processes;
    size_t n_processes;

    int number; /* 0 to set the score instead */
    bool continues;
    uid_t uid, lease_uid;
    unsigned oom_score;
};

static struct signal_job *signal_job_of(struct background_job *job) {
    return CONTAINER_OF(job, struct signal_job, job);
}

/* The process may have changed its user since the last scan. */
static bool may_signal(const struct signal_job *job, struct process_id id) {
    struct procfs_identity identity;

    return job->uid == 0 || (procfs_identity(id.pid, &identity) >= 0 &&
                             (identity.uid == job->uid || identity.uid == job->lease_uid));
}

static void run_job(struct background_job *base) {
    const struct signal_job *job = signal_job_of(base);

    for (const struct process_id *id = job->processes; id < job->processes + job->n_processes;
         id++) {
        if (job->number == 0) {
            (void)procfs_set_oom_score(*id, (int)job->oom_score);
            continue;
        }

        if (!may_signal(job, *id))
            continue;

        int r = process_signal(*id, job->number);
        if (r >= 0 && job->continues)
            r = process_signal(*id, SIGCONT);
        if (r < 0 && r != -ESRCH)
            log_warning_errno(r, "cannot signal pid %d of %s: %m", id->pid, job->lease_id);
    }
}

static void free_job(struct background_job *job) {
    free(signal_job_of(job)->processes);
    free(signal_job_of(job));
}

static bool is_target(const struct member *member, const struct signal_order *order) {
    if (order->number == 0)
        return !member->exited_stamp;
    return member->targeted;
}

static void submit(struct background *thread, const struct lease *lease,
                   const struct signal_order *order, unsigned oom_score) {
    static const struct background_job_type type = {run_job, NULL, free_job};

    struct signal_job *job = malloc(sizeof(*job));
    if (!job) {
        log_oom();
        return;
    }

    *job = (struct signal_job){.number = order->number,
                               .continues = order->continues || order->top_down,
                               .uid = order->uid,
                               .lease_uid = lease->request.uid,
                               .oom_score = oom_score};
    TEXT_COPY(job->lease_id, lease->id);
    for (const struct member *m = lease->members; m < lease->members + lease->n_members; m++)
        if (is_target(m, order) && ARRAY_APPEND(job->processes, job->n_processes, m->id) < 0)
            log_oom();
    background_submit(thread, &job->job, &type);
}

void signals_send(struct background *thread, const struct lease *lease,
                  const struct signal_order *order) {
    submit(thread, lease, order, 0);
}

void signals_set_oom_score(struct background *thread, const struct lease *lease, unsigned score) {
    submit(thread, lease, &(struct signal_order){0}, score);
}
