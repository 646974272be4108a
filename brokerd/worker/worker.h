/* A lease's berth-worker: started at the grant, watched, and stopped when the lease ends. */
#pragma once

#include <systemd/sd-event.h>

#include "brokerd/config/config.h"
#include "brokerd/core/core.h"
#include "brokerd/worker/spawn.h"
#include "common/model-files.h"
#include "common/random.h"

enum worker_phase {
    WORKER_PENDING, /* to be started when the lease runs */
    WORKER_LOADING,
    WORKER_READY,
    WORKER_STOPPING,
    WORKER_KILLED,
    WORKER_GONE,
};

/* What all workers share. */
struct worker_setup {
    sd_event *loop;
    struct core *core;
    const struct config *config;
    struct gpu_groups groups;
};

/* Takes over a message for the lease's client. One that is not `needed` may be dropped. */
typedef void worker_listener(void *userdata, cJSON *message, bool needed);

struct worker {
    const struct worker_setup *setup;
    struct lease *lease;
    worker_listener *tell_client;
    void *userdata;
    enum worker_phase phase;

    /* As requested. The files are kept for a second try, but do not survive a restart. */
    struct model_files files;
    bool has_files;
    char *model;
    uint64_t context, parallel;
    uint64_t cache_file_bytes; /* if it is not 0, the last of `files` is for the KV cache */
    char speculate[8], kv_cache[8];
    char alloc[16], device[16]; /* empty for the broker's default */

    char key[KEY_SIZE];
    char url[64];
    char *device_used;

    struct process_id id; /* zero while there is no process, or it has not said who it is */
    bool reaped;
    int wait_status;
    int crash_signal; /* from its `crashed` message, or 0 */
    struct wire channel;
    sd_event_source *channel_source, *exit_source, *timer;

    bool managed, retried;
    bool failed, faulted;
    enum refusal refusal;
    struct error failure;
};

struct worker *worker_new(const struct worker_setup *setup, struct lease *lease,
                          worker_listener *tell_client, void *userdata);
/* Leaves the process running. */
void worker_free(struct worker *worker);

/* Starts or stops it, as the lease's state asks. */
void worker_sync(struct worker *worker);
/* Picks up the process that a restored worker names. */
void worker_adopt(struct worker *worker);

/* For `granted`: this is the only place where the key is shown. */
void worker_describe(const struct worker *worker, cJSON *object);
