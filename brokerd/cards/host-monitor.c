#include "brokerd/cards/host-monitor.h"

struct host_job {
    struct background_job job;
    struct core *core;
    struct probe probe;
    uint64_t stamp;
    struct host_reading reading;
};

static struct host_job *host_job_of(struct background_job *job) {
    return CONTAINER_OF(job, struct host_job, job);
}

static void run_job(struct background_job *job) {
    probe_read_host(&host_job_of(job)->probe, &host_job_of(job)->reading);
}

static void finish_job(struct background_job *base) {
    const struct host_job *job = host_job_of(base);

    core_take_host_reading(job->core, job->stamp, &job->reading);
}

static void free_job(struct background_job *job) {
    free(host_job_of(job));
}

void host_monitor_sync(struct background *thread, struct core *core, const struct probe *probe) {
    static const struct background_job_type type = {run_job, finish_job, free_job};

    struct host_job *job = core->host_reading_wanted ? malloc(sizeof(*job)) : NULL;
    if (!job)
        return;

    *job = (struct host_job){.core = core, .probe = *probe, .stamp = core_begin_host_reading(core)};
    background_submit(thread, &job->job, &type);
}
